"""Comparison and selection."""

import operator
from collections.abc import Callable

import numpy as np

from gpulib.emulator.instructions.bits import LOGIC
from gpulib.emulator.instructions.rounding import FORMATS, as_number, flush, narrow
from gpulib.emulator.program import Action, Program, rule
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import arbitrary, doubtful
from gpulib.emulator.values import BOOL, DTYPES, SIGNED, Value, cast, choose, join, split, unsigned

Comparison = Callable[..., Value]


def _equal(a: Value, b: Value) -> Value:
    result = a == b
    if result.ndim == 3:  # four guesses are unlikely to hit the one value that is equal
        return np.where(doubtful(a) | doubtful(b), arbitrary(BOOL), result)
    return result


def _ordering(test: Comparison) -> Comparison:
    def apply(a: Value, b: Value) -> Value:
        result = test(a, b)
        if result.ndim == 3:  # nor a narrow range, if not even the top bit is known
            top = 8 * a.itemsize - 1
            unknown = doubtful(unsigned(a) >> top) | doubtful(unsigned(b) >> top)
            return np.where(unknown, arbitrary(BOOL), result)
        return result

    return apply


TESTS: dict[str, Comparison] = {
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),
    **{name: _ordering(getattr(operator, name)) for name in ("lt", "le", "gt", "ge")},
}
TESTS |= {"lo": TESTS["lt"], "ls": TESTS["le"], "hi": TESTS["gt"], "hs": TESTS["ge"]}
FLOAT_TESTS: dict[str, Comparison] = TESTS | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": TESTS["ne"],
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


def _test(instruction: Instruction, kind: str) -> Comparison:
    test = (FLOAT_TESTS if kind in FORMATS else TESTS)[instruction.which(*FLOAT_TESTS)]
    if instruction.has("ftz"):
        return lambda a, b: test(flush(a, kind), flush(b, kind))
    if kind == "bf16":
        return lambda a, b: test(as_number(a, kind), as_number(b, kind))
    return test


@rule("set setp", f"and or xor ftz {' '.join(FLOAT_TESTS)}")
def compare(program: Program, instruction: Instruction) -> Action:
    source = instruction.types[-1]
    kind, packed = source.removesuffix("x2"), source.endswith("x2")
    test, combine = _test(instruction, kind), LOGIC.get(instruction.which("and", "or", "xor"))
    types = [DTYPES[source]] * 2 + [BOOL] * bool(combine)
    single = isinstance(instruction.operands[0], str)
    if instruction.name == "setp" and single and not combine:
        return program.compute(instruction, test, *types)

    def outcomes(a: Value, b: Value, *other: Value) -> list[Value]:
        """One for each half, or else the outcome and its opposite."""
        if packed:
            halves = zip(split(a, 2), split(b, 2), strict=True)
            pair = [test(cast(x, DTYPES[kind]), cast(y, DTYPES[kind])) for x, y in halves]
        else:
            pair = [test(a, b), ~test(a, b)]
        return [combine(outcome, *other) for outcome in pair] if combine else pair

    if instruction.name == "setp":
        return program.compute(
            instruction, (lambda *v: outcomes(*v)[0]) if single else outcomes, *types
        )
    result = instruction.types[0].removesuffix("x2")
    integers = SIGNED[2 if packed else DTYPES[result].itemsize]
    true = cast(narrow(np.float64(1), result), integers) if result in FORMATS else integers.type(-1)

    def as_value(*values: Value) -> Value:
        low, high = outcomes(*values)
        return join(low * true, high * true) if packed else low * true

    return program.compute(instruction, as_value, *types)


@rule("selp")
def select(program: Program, instruction: Instruction) -> Action:
    def apply(a: Value, b: Value, condition: Value) -> Value:
        result = choose(condition, a, b)
        return result[0] if result.ndim == 3 and not doubtful(result).any() else result

    dtype = DTYPES[instruction.types[0]]
    return program.compute(instruction, apply, dtype, dtype, BOOL)


@rule("slct", "ftz")
def select_by_sign(program: Program, instruction: Instruction) -> Action:
    def apply(a: Value, b: Value, c: Value) -> Value:
        return choose((flush(c, "f32") if instruction.has("ftz") else c) >= 0, a, b)

    dtype = DTYPES[instruction.types[0]]
    return program.compute(instruction, apply, dtype, dtype, DTYPES[instruction.types[1]])
