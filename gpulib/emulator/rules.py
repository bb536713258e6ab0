"""The table of instructions, and the words for one that is not in it."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from gpulib.emulator.gpus import Gpu, which_would
from gpulib.emulator.ptx.forms import check_operands, has_form
from gpulib.emulator.ptx.parse import Instruction
from gpulib.faults import EmulatorRefusal, Line

Rule = Callable[[Any, Instruction], None]  # it takes the `Code` to add to


class KnownRule(NamedTuple):
    emit: Rule
    modifiers: re.Pattern[str]


RULES: dict[str, KnownRule] = {}

# The least compute capability for an instruction, by a word of its opcode.
_NEEDS = {
    **dict.fromkeys(("e4m3", "e5m2", "e4m3x2", "e5m2x2"), 89),
    "xorsign": 86,
    **dict.fromkeys(("wgmma", "stmatrix", "setmaxnreg", "elect", "griddepcontrol"), 90),
    **dict.fromkeys(("cluster", "shared::cluster", "mapa", "getctarank"), 90),
    **dict.fromkeys(("bulk", "tensormap", "expect_tx", "complete_tx", "try_wait"), 90),
}
_BLACKWELL = re.compile(
    r"tcgen05|clusterlaunchcontrol|block_scale|kind::\w+|cta_group::\d|tile::\w+4"
    r"|(e2m1|e2m3|e3m2|ue8m0|f32)x[24]|e2m1|e2m3|e3m2"
)


class Unsupported(Exception):
    """A rule does not cover this form of its instruction."""


def refusal(what: str, line: Line | None, reason: str = "") -> EmulatorRefusal:
    reason = reason or "is not one that the emulator has. Run this kernel on a GPU"
    error = EmulatorRefusal(f"{what}{f' ({line})' if line else ''} {reason}.")
    error.line = line
    return error


def refuse(instruction: Instruction, reason: str = "") -> EmulatorRefusal:
    if any(map(_BLACKWELL.fullmatch, instruction.opcode.split("."))):
        reason = "is Blackwell's, which the emulator does not model. Run this kernel on such a GPU"
    return refusal(f"the instruction `{instruction.opcode}`", instruction.line, reason)


@cache
def _needs(opcode: str) -> int:
    return max(_NEEDS.get(word, 0) for word in opcode.split("."))


def check_gpu(instructions: Iterable[Instruction], gpu: Gpu) -> None:
    """Refuse what came after this GPU. ptxas knows the rest of that, where it is installed."""
    newest = max(instructions, key=lambda one: _needs(one.opcode))
    if (least := _needs(newest.opcode)) > gpu.capability:
        others = which_would("take it", lambda other: other.capability >= least)
        needs = "is Hopper-only" if least == 90 else f"needs compute capability {least / 10}"
        raise refuse(newest, f"{needs}, and the emulator is {gpu.title}. {others}")


def rule(names: str, modifiers: str = "") -> Callable[[Rule], Rule]:
    """Register what adds some instructions to the code, with a pattern for each known modifier."""

    def register(emit: Rule) -> Rule:
        known = re.compile("|".join(modifiers.split()))
        RULES.update(dict.fromkeys(names.split(), KnownRule(emit, known)))
        return emit

    return register


def check_known(instruction: Instruction, registers: dict[str, str]) -> None:
    """Refuse what the emulator lacks, and operands that no GPU would take either."""
    known = RULES[instruction.name].modifiers if instruction.name in RULES else None
    if not (known and all(map(known.fullmatch, instruction.modifiers)) and has_form(instruction)):
        raise refuse(instruction)
    check_operands(instruction, registers)
