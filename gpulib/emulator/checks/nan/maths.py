"""CUDA's maths functions, such as `logf` and `powf`, as they look in PTX.

An optimised build inlines them, under the line of their call. A debug build calls them, so there a
NaN can be put down to `logf(-1)` and not to an instruction inside it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpulib.emulator.group import Group
from gpulib.emulator.instructions.rounding import FORMATS
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.lower import words
from gpulib.emulator.ptx.parse import Instruction

# Outside its domain, a function such as `powf` or `fmodf` gives one of these, with no arithmetic.
LIBRARY_NANS = ("0f7FFFFFFF", "0dFFF8000000000000")
# The shortest of those is about twice this long. A user's own line is seldom as long.
LEAST_INSTRUCTIONS = 12
# The mangled name of a function of halves: `hexp(__half)`, or `operator/(const __half&, ...)`.
OF_HALVES = re.compile(
    r"_Z(\d+(?P<name>\w+?)|(?P<operator>pl|mi|ml|dv)RK)(?P<type>6__half|13__nv_bfloat16)(S1?_)*"
)
HALF_OPERATORS = {"pl": "add", "mi": "sub", "ml": "mul", "dv": "div"}


class MathsArgument(NamedTuple):
    register: str  # the caller's
    kind: str
    by_reference: bool = False


class MathsCall(NamedTuple):
    name: str
    depth: int  # of the caller
    arguments: list[MathsArgument]


@lru_cache(1024)
def is_library_nan(program: Program, instruction: Instruction, operand: str) -> bool:
    """Whether a constant NaN is a maths function's answer, and not one that the user wrote."""
    if operand not in LIBRARY_NANS:
        return False
    if instruction.line is None:
        return _is_maths_function(program)
    on_line = (other for other in program.effects if other.line == instruction.line)
    return sum(map(_is_floating, on_line)) >= LEAST_INSTRUCTIONS


def _is_floating(instruction: Instruction) -> bool:
    return instruction.name not in ("ld", "st") and any(t in FORMATS for t in instruction.types)


@lru_cache(256)
def _is_maths_function(program: Program) -> bool:
    """They have no lines, and C names unless they take halves. The atomics look the same."""
    function = program.function
    is_mangled = function.name.startswith("_Z")
    if function.is_kernel or (is_mangled and not OF_HALVES.fullmatch(function.name)):
        return False
    return not any(each.line or each.name in ("atom", "red") for each in program.effects)


def call_under_way(group: Group) -> MathsCall | None:
    """The outermost call of a maths function that a group is in."""
    callees = [*(frame.program for frame in group.callers[1:]), group.program]
    for depth, (frame, callee) in enumerate(zip(group.callers, callees, strict=False)):
        if _is_maths_function(callee):
            passed = frame.instruction.operands[2]
            if found := OF_HALVES.fullmatch(callee.function.name):
                kind = "f16" if found["type"] == "6__half" else "bf16"
                name = found["name"] or HALF_OPERATORS[found["operator"]]
                by_reference = bool(found["operator"])
                return MathsCall(
                    name, depth, [MathsArgument(each, kind, by_reference) for each in passed]
                )
            arguments = list(map(MathsArgument, passed, _parameter_types(callee)))
            return MathsCall(callee.function.name.removeprefix("__nv_"), depth, arguments)
    return None


def _parameter_types(program: Program) -> Iterator[str]:
    """PTX declares them as plain bits. The instruction that fetches each one tells more."""
    fetched = {
        each.operands[1]: each.types[0] for each in program.effects if each.name == "getparam"
    }
    for variable in program.function.parameters:
        for word in words(variable.name, variable):
            yield fetched.get(word, variable.type).replace("u", "s")
