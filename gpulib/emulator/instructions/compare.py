"""Comparison and selection."""

import operator
from collections.abc import Callable
from functools import reduce

from gpulib.emulator.code import Code, Python, Source
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.bits import LOGIC
from gpulib.emulator.instructions.rounding import FORMATS, as_number, flush, narrow
from gpulib.emulator.native import traced
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import rule
from gpulib.emulator.undefined import arbitrary, doubtful
from gpulib.emulator.values import BOOL, DTYPES, SIGNED, Value, cast, choose, join, split, unsigned

Comparison = Callable[..., Value]


TESTS: dict[str, Comparison] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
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


def _add_test(code: Code, instruction: Instruction, result: Operand, a: Source, b: Source) -> None:
    kind = instruction.types[-1].removesuffix("x2")
    dtype, test = DTYPES[kind], _test(instruction, kind)

    def blur(group: Group) -> None:
        """Four guesses are unlikely to hit the one value that is equal. Nor do they hit a narrow
        range, if not even the top bit is known.
        """
        values = [group.get(one, dtype) for one in (a, b) if isinstance(one, Operand)]
        if not instruction.which("eq", "ne", "equ", "neu"):
            values = [unsigned(value) >> 8 * dtype.itemsize - 1 for value in values]
        unknown = group.lanes.where(reduce(operator.or_, map(doubtful, values)))
        group.call((result, "test"), add)
        group.part(unknown).put(result, arbitrary(BOOL))
        group.skip_step()

    def add(on_doubt: Python | None = None) -> None:
        code.apply(test, [result], (a, dtype), (b, dtype), on_doubt=on_doubt)

    add(blur)


@rule("set setp", f"and or xor ftz {' '.join(FLOAT_TESTS)}")
def compare(code: Code, instruction: Instruction) -> None:
    dtype, packed = DTYPES[instruction.types[-1]], instruction.types[-1].endswith("x2")
    combine = LOGIC.get(instruction.which("and", "or", "xor"))
    targets, (a, b) = listed(instruction.operands[0]), instruction.operands[1:3]
    pairs = [(code.source(a, dtype), code.source(b, dtype))]
    if instruction.name == "setp" and len(targets) == 1 and not (combine or packed):
        return _add_test(code, instruction, code.target(targets[0], 1), *pairs[0])
    if packed:
        halves = [[code.temporary(2), code.temporary(2)] for _ in pairs[0]]
        for parts, whole in zip(halves, pairs[0], strict=True):
            code.apply(lambda word: split(word, 2), parts, (whole, dtype))
        pairs = list(zip(*halves, strict=True))
    tests = [code.temporary(1) for _ in pairs]
    for test, pair in zip(tests, pairs, strict=True):
        _add_test(code, instruction, test, *pair)
    others = [code.source(instruction.operands[3], BOOL)] if combine else []

    def outcomes(*values: Value) -> list[Value]:
        """One for each half, or else the outcome and its opposite."""
        pair = list(values[:2]) if packed else [values[0], ~values[0]]
        return [combine(outcome, values[-1]) for outcome in pair] if combine else pair

    def as_value(*values: Value) -> Value:
        result, (low, high) = instruction.types[0].removesuffix("x2"), outcomes(*values)
        integers = SIGNED[2 if packed else DTYPES[result].itemsize]
        true = (
            cast(narrow(traced(1.0), result), integers) if result in FORMATS else integers.type(-1)
        )
        return join(low * true, high * true) if packed else low * true

    function = outcomes if instruction.name == "setp" else as_value
    sources = [(source, BOOL) for source in (*tests, *others)]
    code.apply(function, [code.target(name) for name in targets], *sources)


@rule("selp")
def select(code: Code, instruction: Instruction) -> None:
    dtype = DTYPES[instruction.types[0]]
    code.compute(instruction, lambda a, b, condition: choose(condition, a, b), dtype, dtype, BOOL)


@rule("slct", "ftz")
def select_by_sign(code: Code, instruction: Instruction) -> None:
    def apply(a: Value, b: Value, c: Value) -> Value:
        return choose((flush(c, "f32") if instruction.has("ftz") else c) >= 0, a, b)

    dtype = DTYPES[instruction.types[0]]
    return code.compute(instruction, apply, dtype, dtype, DTYPES[instruction.types[1]])
