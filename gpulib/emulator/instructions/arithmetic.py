"""Arithmetic. Each rule hands floating-point types on to `floating.py`."""

import operator
from collections.abc import Callable

import numpy as np

from gpulib.emulator.code import Code
from gpulib.emulator.instructions.floating import FLOAT_MODIFIERS, floating, per_half
from gpulib.emulator.instructions.rounding import FORMATS
from gpulib.emulator.native import quotient
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.values import (
    BOOL,
    DTYPES,
    I32,
    I64,
    SIGNED,
    U32,
    UNSIGNED,
    Value,
    cast,
    choose,
    join,
    split,
    unsigned,
)


def _is_float(instruction: Instruction) -> bool:
    return instruction.types[0].removesuffix("x2") in FORMATS


def _saturate(wide: Value) -> Value:
    return np.clip(wide, -(2**31), 2**31 - 1).astype(I32)


def _double(dtype: np.dtype) -> np.dtype:
    return (SIGNED if dtype.kind == "i" else UNSIGNED)[2 * dtype.itemsize]


def _high_product(a: Value, b: Value) -> Value:
    if a.itemsize < 8:
        wide = _double(a.dtype)
        return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)
    x, y, low = unsigned(a), unsigned(b), 2**32 - 1
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
    return cast(high - y * (a < 0) - x * (b < 0), a.dtype)


def _product(instruction: Instruction) -> tuple[Callable[..., Value], np.dtype, np.dtype]:
    """How a multiplication works, the type of its factors, and that of its result."""
    dtype = DTYPES[instruction.types[0]]
    if instruction.name.endswith("24"):
        shift = 16 if instruction.has("hi") else 0

        def narrow_product(a: Value, b: Value) -> Value:
            return ((a << 8 >> 8).astype(I64) * (b << 8 >> 8).astype(I64) >> shift).astype(dtype)

        return narrow_product, dtype, dtype
    if instruction.has("wide"):
        wide = SIGNED[2 * dtype.itemsize]
        return lambda a, b: a.astype(wide) * b.astype(wide), dtype, wide
    if instruction.has("hi"):
        return _high_product, dtype, dtype
    return operator.mul, SIGNED[dtype.itemsize], SIGNED[dtype.itemsize]


def _with_carry(instruction: Instruction, a: Value, b: Value, carry: Value = None) -> Value:
    """As on hardware, subtraction adds the complement, so its flag is set if it did not borrow."""
    subtracts = np.bool_(instruction.name.startswith("sub"))
    a, b = unsigned(a), unsigned(~b if subtracts else b)
    carry = subtracts if carry is None else carry
    total = a + b + carry
    out = (total < a) | (total == a) & carry
    return (total, out) if instruction.has("cc") else total


@rule("add sub addc subc", f"cc {FLOAT_MODIFIERS}")
def add(code: Code, instruction: Instruction) -> None:
    if _is_float(instruction):
        return floating(code, instruction)
    if instruction.types[0].endswith("x2"):
        return code.compute(instruction, per_half(operator.add, "s16"), I32, I32)
    dtype = SIGNED[DTYPES[instruction.types[0]].itemsize]
    if instruction.has("cc") or instruction.name.endswith("c"):
        types = [dtype, dtype, BOOL][: len(instruction.operands) - 1]
        return code.compute(instruction, lambda *values: _with_carry(instruction, *values), *types)
    apply = getattr(operator, instruction.name)
    if instruction.has("sat"):
        return code.compute(instruction, lambda a, b: _saturate(apply(a.astype(I64), b)), I32, I32)
    return code.compute(instruction, apply, dtype, dtype)


@rule("mul mul24", f"lo hi wide {FLOAT_MODIFIERS}")
def multiply(code: Code, instruction: Instruction) -> None:
    if _is_float(instruction):
        return floating(code, instruction)
    product, dtype, _ = _product(instruction)
    return code.compute(instruction, product, dtype, dtype)


@rule("mad mad24 madc", f"lo hi wide cc {FLOAT_MODIFIERS}")
def multiply_add(code: Code, instruction: Instruction) -> None:
    if _is_float(instruction):
        return floating(code, instruction)
    product, dtype, result = _product(instruction)

    def carrying(a: Value, b: Value, *rest: Value) -> Value:
        return _with_carry(instruction, product(a, b), *rest)

    def saturating(a: Value, b: Value, c: Value) -> Value:
        return _saturate(product(a, b).astype(I64) + c)

    types = [dtype, dtype, result, BOOL][: len(instruction.operands) - 1]
    if instruction.has("cc") or instruction.name == "madc":
        return code.compute(instruction, carrying, *types)
    if instruction.has("sat"):
        return code.compute(instruction, saturating, *types)
    return code.compute(instruction, lambda a, b, c: product(a, b) + c, *types)


def _quotient(a: Value, b: Value) -> Value:
    """Rounded towards zero. The manual leaves division by zero open; hardware sets every bit."""
    return choose(b == 0, ~a.dtype.type(0), quotient(a, b))


def _remainder(a: Value, b: Value) -> Value:
    return choose(b == 0, ~a.dtype.type(0), a - quotient(a, b) * b)


_SIMPLE: dict[str, Callable[..., Value]] = {
    "div": _quotient,
    "rem": _remainder,
    "abs": np.abs,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
}


@rule(" ".join(_SIMPLE), FLOAT_MODIFIERS)
def simple(code: Code, instruction: Instruction) -> None:
    if _is_float(instruction):
        return floating(code, instruction)
    if instruction.modifiers not in ((), ("relu",)):
        raise Unsupported
    kind = instruction.types[0]

    def apply(*values: Value) -> Value:
        result = _SIMPLE[instruction.name](*values)
        return np.maximum(result, 0) if instruction.modifiers else result

    function = per_half(apply, kind.removesuffix("x2")) if kind.endswith("x2") else apply
    return code.compute(instruction, function, *[DTYPES[kind]] * (len(instruction.operands) - 1))


def _fields(word: Value, count: int, kind: str) -> list[Value]:
    return [(part if kind == "s32" else unsigned(part)).astype(I32) for part in split(word, count)]


@rule("dp4a dp2a", "lo hi")
def dot_product(code: Code, instruction: Instruction) -> None:
    count, skip = int(instruction.name[2]), 2 * instruction.has("hi")

    def dot(a: Value, b: Value, c: Value) -> Value:
        pairs = zip(
            _fields(a, count, instruction.types[0]),
            _fields(b, 4, instruction.types[1])[skip:],
            strict=False,
        )
        return sum((x * y for x, y in pairs), c)

    return code.compute(instruction, dot, U32, U32, I32)


@rule("vabsdiff2 vabsdiff4", "add")
def packed_difference(code: Code, instruction: Instruction) -> None:
    """The only video instructions that the compiler emits for the SIMD intrinsics."""
    count = int(instruction.name[-1])
    if any("." in one or isinstance(one, list) for one in instruction.operands):
        raise Unsupported  # it picks parts of a register
    code.expect(instruction.operands[:1], "b32", results=True)
    code.expect(instruction.operands[1:], "b32", results=False)

    def difference(a: Value, b: Value, c: Value) -> Value:
        pairs = zip(
            _fields(a, count, instruction.types[1]),
            _fields(b, count, instruction.types[2]),
            strict=True,
        )
        parts = [abs(x - y) for x, y in pairs]
        if instruction.has("add"):
            return sum(parts, c)
        return join(*[part.astype(SIGNED[4 // count]) for part in parts])

    return code.compute(instruction, difference, U32, U32, I32)
