"""Floating-point arithmetic. The `.approx` forms give the nearest result, as hardware may not."""

import operator
from collections.abc import Callable
from math import factorial, log

import numpy as np

from gpulib.emulator.code import Code
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.rounding import (
    as_number,
    directed,
    flush,
    narrow,
    odd_sum,
    power_of_two,
    sign_of_rest,
    two_sum,
)
from gpulib.emulator.native import fma, traced
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.values import DTYPES, F64, I64, Value, cast, choose, join, split, unsigned

Arithmetic = Callable[..., Value]

FLOAT_MODIFIERS = "rn rz rm rp ftz sat relu approx full NaN xorsign abs"


def _minimum(a: Value, b: Value) -> Value:
    a, b = choose(a != a, b, a), choose(b != b, a, b)
    return choose(a == b, cast(unsigned(a) | unsigned(b), a.dtype), np.minimum(a, b))  # -0 < +0


def _maximum(a: Value, b: Value) -> Value:
    a, b = choose(a != a, b, a), choose(b != b, a, b)
    return choose(a == b, cast(unsigned(a) & unsigned(b), a.dtype), np.maximum(a, b))


def _exp2(a: Value) -> Value:
    """By its series, which takes vectors. It is good for a result that is rounded to float32."""
    a = np.clip(a, -200, 200)
    whole, series = np.rint(a), 0.0
    for power in reversed(range(12)):
        series = fma(series, a - whole, log(2) ** power / factorial(power))
    return series * power_of_two(whole)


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
    "ex2": _exp2,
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

    return add


def _directed_double(code: Code, instruction: Instruction, name: str) -> None:
    """A product, a quotient or a root that is not rounded to nearest. Python finds what is lost."""
    sources = [code.operand(text, F64) for text in instruction.operands[1:]]
    nearest = code.result_of(_double(name, "rn"), 8, *((one, F64) for one in sources))
    rest, mode = code.temporary(8), instruction.which("rz", "rm", "rp")

    def find_rest(group: Group) -> None:
        lanes = group.lanes
        columns = (lanes.pick(group.plain(one, F64)) for one in (nearest, *sources))
        signs = [
            0.0 if name in ("div", "rcp") and not row[-1] else sign_of_rest(RESIDUALS[name], *row)
            for row in zip(*(column.tolist() for column in columns), strict=True)
        ]
        group.put(rest, lanes.place(np.array(signs)))

    def round_it(nearest: Value, rest: Value, *values: Value) -> Value:
        if mode == "rm" and name == "fma":  # a zero sum then takes the sign of any negative term
            nearest = choose(nearest == 0, -fma(-values[0], values[1], -values[2]), nearest)
        return directed(nearest, rest, mode)

    code.python(find_rest)
    operands = ((one, F64) for one in (nearest, rest, *sources))
    code.apply(round_it, [code.target(instruction.operands[0])], *operands)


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
def floating(code: Code, instruction: Instruction) -> None:
    kind = instruction.types[0].removesuffix("x2")
    if len(instruction.types) > 1:
        raise Unsupported
    name = "fma" if instruction.name == "mad" else instruction.name
    if kind == "f64" and name in RESIDUALS and instruction.which("rz", "rm", "rp"):
        return _directed_double(code, instruction, name)
    function = operation = _operation(instruction, kind)

    def modified(*values: Value) -> Value:
        numbers = [as_number(value, kind) for value in values]
        if instruction.has("ftz"):
            numbers = [flush(number, kind) for number in numbers]
        if instruction.has("xorsign"):  # `min` or `max` of the magnitudes, with the signs' product
            result = operation(*map(abs, numbers))
            signs = unsigned(values[0]) ^ unsigned(values[1])
            top = 1 << 8 * signs.dtype.itemsize - 1
            result = cast(unsigned(result) | signs & top, result.dtype)
        else:
            result = operation(*numbers)
        if instruction.has("NaN"):
            either = np.isnan(numbers[0]) | np.isnan(numbers[1])
            result = choose(either, narrow(traced(np.nan), kind), result)
        return finish(instruction, kind, result)

    if kind == "bf16" or instruction.which("ftz", "sat", "relu", "NaN", "xorsign"):
        function = modified
    if instruction.types[0].endswith("x2"):
        function = per_half(function, kind)
    return code.compute(
        instruction, function, *[DTYPES[instruction.types[0]]] * (len(instruction.operands) - 1)
    )


@rule("testp", "finite infinite number notanumber normal subnormal")
def classify(code: Code, instruction: Instruction) -> None:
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
    return code.compute(instruction, tests[instruction.modifiers[0]], dtype)
