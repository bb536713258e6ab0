"""Exact IEEE 754 results in every format and rounding mode, from float64 arithmetic.

Narrow formats are computed in float64 and rounded to odd, which keeps enough of what was lost for
the second rounding to be right.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpulib.emulator.values import DTYPES, F32, F64, I16, I32, I64, Value, cast, choose


class Format(NamedTuple):
    precision: int
    tiny: float  # the least normal number
    largest: float


FORMATS = {
    "f16": Format(11, 2.0**-14, 65504.0),
    "bf16": Format(8, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
    "tf32": Format(11, 2.0**-126, (2 - 2.0**-10) * 2.0**127),
    "f32": Format(24, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    "f64": Format(53, 2.0**-1022, (2 - 2.0**-52) * 2.0**1023),
}
TO_INTEGER: dict[str, Callable[[Value], Value]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def as_number(value: Value, kind: str) -> Value:
    """A register of a floating-point type, as a type that NumPy computes with."""
    return cast(value.astype(I32) << 16, F32) if kind == "bf16" else value


def flush(value: Value, kind: str) -> Value:
    """Subnormal numbers become zeros of the same sign."""
    return value * ~(abs(value) < FORMATS[kind].tiny)


def narrow(value: Value, kind: str, mode: str = "rn") -> Value:
    """Round a float64 to the type `kind`."""
    if kind == "f64":
        return value
    if mode != "rn" or kind in ("bf16", "tf32"):
        precision, tiny, largest = FORMATS[kind]
        exponent = np.frexp(np.maximum(abs(value), tiny))[1] - precision
        rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(value, -exponent)), exponent)
        low = -largest if mode in ("rz", "rp") else -np.inf
        high = largest if mode in ("rz", "rm") else np.inf
        value = np.where(np.isinf(value), value, np.clip(rounded, low, high))
    if kind in ("f32", "tf32"):
        return value.astype(F32)
    if kind == "f16":
        bits = cast(value.astype(DTYPES[kind]), I16)
    else:
        bits = (cast(value.astype(F32), I32) >> 16).astype(I16)
    return choose(np.isnan(value), np.int16(0x7FFF), bits)


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Value, b: Value) -> Value:
    total, lost = two_sum(a, b)
    inexact = abs(lost) > 0
    overshot = inexact & ((lost < 0) != (total < 0))
    return cast(cast(total, I64) - overshot | inexact, F64)


def directed(nearest: Value, lost: Value, mode: str) -> Value:
    """From a float64 rounded to nearest, and the sign of the rest, the result in another mode."""
    if mode == "rn":
        return nearest
    goal = {"rm": -np.inf, "rp": np.inf, "rz": 0.0}[mode]
    step = np.where(goal > nearest, lost > 0, (goal < nearest) & (lost < 0))
    return np.where(step, np.nextafter(nearest, goal), nearest)


def _fractions(where: np.ndarray, *values: Value) -> "zip[tuple[Fraction, ...]]":
    columns = (np.broadcast_to(value, where.shape)[where].tolist() for value in values)
    return zip(*(map(Fraction, column) for column in columns), strict=True)


def directed_exactly(
    nearest: Value, residual: Callable[..., Fraction], mode: str, *operands: Value
) -> Value:
    """`directed`, for a float64 operation that loses `residual(result, *operands)`."""
    finite = np.asarray(np.all(np.broadcast_arrays(*map(np.isfinite, operands)), axis=0))
    lost = np.where(finite & np.isinf(nearest), -nearest, 0.0)
    known = np.asarray(finite & np.isfinite(nearest))
    residuals = (residual(*numbers) for numbers in _fractions(known, nearest, *operands))
    lost[known] = [(rest > 0) - (rest < 0) for rest in residuals]
    return directed(nearest, lost, mode)
