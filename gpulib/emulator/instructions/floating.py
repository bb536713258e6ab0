"""Floating-point arithmetic. The `.approx` forms give the nearest result, as hardware may not."""

import operator
from collections.abc import Callable

import numpy as np

from gpulib.emulator.instructions.fused import fma
from gpulib.emulator.instructions.rounding import (
    as_number,
    directed,
    directed_exactly,
    flush,
    narrow,
    odd_sum,
    two_sum,
)
from gpulib.emulator.program import Action, Program, Unsupported, rule
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import DTYPES, F64, I64, Value, cast, choose, join, split, unsigned

Arithmetic = Callable[..., Value]

FLOAT_MODIFIERS = "rn rz rm rp ftz sat relu approx full NaN"


def _minimum(a: Value, b: Value) -> Value:
    a, b = choose(a != a, b, a), choose(b != b, a, b)
    return choose(a == b, cast(unsigned(a) | unsigned(b), a.dtype), np.minimum(a, b))  # -0 < +0


def _maximum(a: Value, b: Value) -> Value:
    a, b = choose(a != a, b, a), choose(b != b, a, b)
    return choose(a == b, cast(unsigned(a) & unsigned(b), a.dtype), np.maximum(a, b))


# Right as they stand in float32 and float64, when rounding to nearest.
NATIVE: dict[str, Arithmetic] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
    "abs": operator.abs,
    "neg": operator.neg,
    "min": _minimum,
    "max": _maximum,
    "copysign": lambda a, b: np.copysign(b, a),
}
# In float64, for a result that is then rounded to a narrower type.
WIDE: dict[str, Arithmetic] = NATIVE | {
    "add": odd_sum,
    "sub": lambda a, b: odd_sum(a, -b),
    "fma": lambda a, b, c: odd_sum(a * b, c),
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}
RESIDUALS: dict[str, Arithmetic] = {
    "mul": lambda result, a, b: a * b - result,
    "fma": lambda result, a, b, c: a * b + c - result,
    "div": lambda result, a, b: a / b - result,
    "rcp": lambda result, a: 1 / a - result,
    "sqrt": lambda result, a: a - result * result,
}


def _double(name: str, mode: str) -> Arithmetic:
    nearest = fma if name == "fma" else (NATIVE | {"rsqrt": WIDE["rsqrt"]})[name]
    if mode == "rn":
        return nearest

    def add(a: Value, b: Value) -> Value:
        total, lost = two_sum(a, b if name == "add" else -b)
        overflow = np.isinf(total) & np.isfinite(a) & np.isfinite(b)
        return directed(total, np.where(overflow, -total, lost), mode)

    def other(*values: Value) -> Value:
        result = nearest(*values)
        rounded = directed_exactly(result, RESIDUALS[name], mode, *values)
        return np.where(values[-1] == 0, result, rounded) if name in ("div", "rcp") else rounded

    return add if name in ("add", "sub") else other


def _operation(instruction: Instruction, kind: str) -> Arithmetic:
    """One element's operation, on numbers, giving a register of type `kind`."""
    name = "fma" if instruction.name == "mad" else instruction.name
    mode = instruction.which("rz", "rm", "rp") or "rn"
    if mode == "rm" and name in ("add", "sub", "fma"):
        # Rounding down is rounding up, mirrored. That also gives a zero sum its sign.
        upward = _operation(Instruction(f"{name}.rp", []), kind)
        return lambda *values: -upward(-values[0], *values[1:-1], -values[-1])
    if kind == "f64":
        double = _double(name, mode)
        if instruction.has("approx") and instruction.has(
            "ftz"
        ):  # these see and give the upper word only
            return lambda a: _upper_word(double(choose(a != a, a, _upper_word(a))))
        return double
    if name == "div" and instruction.has("approx"):
        return lambda a, b: choose(abs(b) > 2.0**126, a * (0 * np.sign(b)), a / b)
    if kind == "f32" and mode == "rn" and (name in NATIVE or name == "fma"):
        return NATIVE.get(name, fma)
    wide = WIDE[name]
    return lambda *values: narrow(wide(*[value.astype(F64) for value in values]), kind, mode)


def _upper_word(value: Value) -> Value:
    return cast(cast(value, I64) >> 32 << 32, F64)


def finish(instruction: Instruction, kind: str, result: Value) -> Value:
    """Apply `.ftz`, `.sat` and `.relu` to a result."""
    result = cast(result, DTYPES[kind])
    number = as_number(result, kind)
    if instruction.has("ftz") and kind != "bf16":
        result = number = flush(result, kind)
    zero = result.dtype.type(0)
    if instruction.has("sat"):
        return choose(number > 0, np.minimum(result, 1), zero)
    return choose(number <= 0, zero, result) if instruction.has("relu") else result


def per_half(function: Arithmetic, kind: str) -> Arithmetic:
    """A function on 16-bit elements, as one on registers that hold two."""

    def both(*values: Value) -> Value:
        halves = zip(*(split(value, 2) for value in values), strict=True)
        return join(*(function(*[cast(x, DTYPES[kind]) for x in half]) for half in halves))

    return both


@rule("fma rcp sqrt rsqrt sin cos lg2 ex2 tanh copysign", FLOAT_MODIFIERS)
def floating(program: Program, instruction: Instruction) -> Action:
    kind = instruction.types[0].removesuffix("x2")
    if len(instruction.types) > 1:
        raise Unsupported
    function = operation = _operation(instruction, kind)

    def modified(*values: Value) -> Value:
        numbers = [as_number(value, kind) for value in values]
        if instruction.has("ftz"):
            numbers = [flush(number, kind) for number in numbers]
        result = operation(*numbers)
        if instruction.has("NaN"):
            either = np.isnan(numbers[0]) | np.isnan(numbers[1])
            result = choose(either, narrow(np.float64("nan"), kind), result)
        return finish(instruction, kind, result)

    if kind == "bf16" or instruction.which("ftz", "sat", "relu", "NaN"):
        function = modified
    if instruction.types[0].endswith("x2"):
        function = per_half(function, kind)
    return program.compute(
        instruction, function, *[DTYPES[instruction.types[0]]] * (len(instruction.operands) - 1)
    )


@rule("testp", "finite infinite number notanumber normal subnormal")
def classify(program: Program, instruction: Instruction) -> Action:
    dtype = DTYPES[instruction.types[0]]

    def subnormal(a: Value) -> Value:
        return (a != 0) & (abs(a) < np.finfo(dtype).tiny)

    tests: dict[str, Arithmetic] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ~subnormal(a),
        "subnormal": subnormal,
    }
    return program.compute(instruction, tests[instruction.modifiers[0]], dtype)
