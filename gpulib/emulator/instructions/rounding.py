"""Exact IEEE 754 results in every format and rounding mode, from float64 arithmetic.

Narrow formats are computed in float64 and rounded to odd, which keeps enough of what was lost for
the second rounding to be right.
"""

from collections.abc import Callable
from fractions import Fraction
from math import isfinite, isinf, isnan
from typing import NamedTuple

import numpy as np

from gpulib.emulator.values import (
    DTYPES,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    SIGNED,
    Value,
    cast,
    choose,
)


class Format(NamedTuple):
    precision: int
    tiny: float  # the least normal number
    largest: float


FP8 = ("e4m3", "e5m2")
FORMATS = {
    "e4m3": Format(4, 2.0**-6, 448.0),
    "e5m2": Format(3, 2.0**-14, 57344.0),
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
    if kind == "e5m2":  # the top byte of a half
        return cast(value.astype(I16) << 8, F16).astype(F32)
    if kind == "e4m3":  # a half's bits with a shorter exponent, and only the last one is NaN
        bits = value.astype(I16)
        number = cast(bits >> 7 << 15 | (bits & 0x7F) << 7, F16).astype(F32) * np.float32(256)
        return choose(bits & 0x7F == 0x7F, np.float32("nan"), number)
    return cast(value.astype(I32) << 16, F32) if kind == "bf16" else value


def flush(value: Value, kind: str) -> Value:
    """Subnormal numbers become zeros of the same sign."""
    return value * ~(abs(value) < FORMATS[kind].tiny)


def power_of_two(exponent: Value) -> Value:
    return cast(exponent.astype(I64) + 1023 << 52, F64)


def narrow(value: Value, kind: str, mode: str = "rn") -> Value:
    """Round a float64 to the type `kind`."""
    if kind == "f64":
        return value
    if kind == "f32" and mode != "rna":
        nearest = value.astype(F32)
        return directed(nearest, value - nearest, mode)
    if mode != "rn" or kind != "f16":
        precision, tiny, largest = FORMATS[kind]
        exponent = (cast(np.maximum(abs(value), tiny), I64) >> 52 & 2047) - 1022 - precision
        rounded = TO_INTEGER[mode](value * power_of_two(-exponent)) * power_of_two(exponent)
        low = -largest if mode in ("rz", "rp") else -np.inf
        high = largest if mode in ("rz", "rm") else np.inf
        value = np.where(np.isinf(value), value, np.clip(rounded, low, high))
    if kind in ("f32", "tf32"):
        return value.astype(F32)
    if kind in FP8:  # the caller has kept it finite
        half = cast((value * (1 if kind == "e5m2" else 2.0**-8)).astype(F16), I16)
        byte = half >> 8 if kind == "e5m2" else half >> 8 & 0x80 | half >> 7 & 0x7F
        return choose(np.isnan(value), np.int8(0x7F), byte.astype(I8))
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
    """From a number rounded to nearest, and the sign of the rest, the result in another mode."""
    if mode == "rn":
        return nearest
    bits = cast(nearest, SIGNED[nearest.itemsize])
    up, down = lost > 0, lost < 0
    outwards, inwards = choose(bits < 0, down, up), choose(bits < 0, up, down)
    steps = {"rm": down, "rp": up, "rz": inwards}[mode]
    return cast(bits + (steps & outwards) - (steps & inwards), nearest.dtype)


def sign_of_rest(residual: Callable[..., Fraction], nearest: float, *operands: float) -> float:
    """For a float64 operation that loses `residual(nearest, *operands)`. It runs in Python."""
    if not all(map(isfinite, operands)) or isnan(nearest):
        return 0.0
    if isinf(nearest):
        return -nearest
    rest = residual(*map(Fraction, (nearest, *operands)))
    return float((rest > 0) - (rest < 0))
