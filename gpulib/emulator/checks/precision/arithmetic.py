"""The shadow of an operation's result.

Its error is what each operand brings, and what the operation's own rounding loses. A rule gives
both, from the result `r` and the operands. The second comes out exact, by `two_sum` and `fma`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpulib.emulator.checks.precision.shadow import (
    CANCELLER,
    Number,
    corrected,
    pack,
    size_of,
    value_of,
)
from gpulib.emulator.checks.precision.sites import Mode
from gpulib.emulator.instructions.floating import WIDE
from gpulib.emulator.instructions.rounding import FORMATS, two_sum
from gpulib.emulator.native import fma
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import F64, Value, join, resize, split

Errors = tuple[list[Value], Value]

SUMS = ("add", "sub", "fma", "mad")
CANCELS = 32  # a sum that is so many times smaller than one of its terms
DILUTES = 4  # a sum that is so many times larger than the term that had cancelled


def _add(r: Value, a: Number, b: Number) -> Errors:
    total, lost = two_sum(a.value, b.value)
    return [a.error, b.error], total - r + lost


def _multiply(r: Value, a: Number, b: Number) -> Errors:
    return [a.error * (b.value + b.error), a.value * b.error], fma(a.value, b.value, -r)


def _multiply_and_add(r: Value, a: Number, b: Number, c: Number) -> Errors:
    product = a.value * b.value
    brought, of_product = _multiply(product, a, b)
    total, of_sum = two_sum(product, c.value)
    return [*brought, c.error], total - r + (of_sum + of_product)


def _divide(r: Value, a: Number, b: Number) -> Errors:
    inverse = 1 / (b.value + b.error)
    return [a.error * inverse, -r * b.error * inverse], fma(-r, b.value, a.value) * inverse


def _reciprocal(r: Value, a: Number) -> Errors:
    inverse = 1 / (a.value + a.error)
    return [-r * a.error * inverse], fma(-r, a.value, 1) * inverse


def _root(r: Value, a: Number) -> Errors:
    exact = np.sqrt(a.value + a.error)
    return [a.error / (exact + r)], fma(-r, r, a.value) / (exact + r)


def _absolute(r: Value, a: Number) -> Errors:
    sign = np.copysign(1, a.value + a.error)
    return [sign * a.value - r + sign * a.error], r * 0


def _extreme(is_better: np.ufunc) -> Callable[..., Errors]:
    """The exact operands may have the other order, as in `max(variance, 0)`."""

    def rule(r: Value, a: Number, b: Number) -> Errors:
        first, second = (one.value - r + one.error for one in (a, b))
        wins = is_better(first, second)
        return [np.where(wins, first, 0), np.where(wins, 0, second)], r * 0

    return rule


def _of_magnitudes(extreme: Callable[..., Errors]) -> Callable[..., Errors]:
    def rule(r: Value, *operands: Number) -> Errors:
        sizes = [Number(abs(x.value), x.error * np.sign(x.value), x.blame) for x in operands]
        brought, lost = extreme(abs(r), *sizes)
        return [part * np.sign(r) for part in brought], lost

    return rule


def _in_float64(name: str) -> Callable[..., Errors]:
    def rule(r: Value, a: Number) -> Errors:
        actual = WIDE[name](a.value.astype(F64))
        exact = WIDE[name](a.value.astype(F64) + a.error)
        return [(exact - actual).astype(r.dtype)], (actual - r).astype(r.dtype)

    return rule


# The emulator gives these the nearest result. This is how far off PTX lets hardware be.
_HARDWARE_ERRORS: dict[str, Callable[[Value, Value], Value]] = {
    "sin": lambda r, a: np.maximum(2.0**-21, abs(a) * 2.0**-23),
    "cos": lambda r, a: np.maximum(2.0**-21, abs(a) * 2.0**-23),
    "lg2": lambda r, a: np.maximum(abs(r), 1) * 2.0**-22,
    "tanh": lambda r, a: r * 2.0**-11,
}
BOUNDED = tuple(_HARDWARE_ERRORS)

RULES: dict[str, Callable[..., Errors]] = {
    "add": _add,
    "sub": lambda r, a, b: _add(r, a, Number(-b.value, -b.error, b.blame)),
    "mul": _multiply,
    "fma": _multiply_and_add,
    "mad": _multiply_and_add,
    "div": _divide,
    "rcp": _reciprocal,
    "sqrt": _root,
    "abs": _absolute,
    "neg": lambda r, a: ([-a.error], r * 0),
    "copysign": lambda r, sign, a: ([r * 0, a.error * np.sign(r) * np.sign(a.value)], r * 0),
    "min": _extreme(np.less),
    "max": _extreme(np.greater),
    "cvt": lambda r, a: ([a.error], a.value - r),
    **{name: _in_float64(name) for name in ("rsqrt", "sin", "cos", "lg2", "ex2", "tanh")},
}


class Sites(NamedTuple):
    """The numbers of an instruction's own sites, each where `Number.blame` has it."""

    rounding: Value
    inputs: Value  # that lose bits before they are used: to a flush, or as TF32
    cancellation: Value


def follow(
    instruction: Instruction, result: Value, operands: Sequence[Number], sites: Sites, mode: Mode
) -> Number:
    name, kind = instruction.name, instruction.types[0].removesuffix("x2")
    rule = _of_magnitudes(RULES[name]) if instruction.has("xorsign") else RULES[name]
    brought, lost = rule(result, *operands)
    if name in BOUNDED and kind == "f32" and mode is Mode.BOUND:
        lost = _HARDWARE_ERRORS[name](result, operands[0].value)
    inherited = sum(brought[1:], brought[0])
    error = inherited if mode is Mode.ROUNDS else inherited + lost
    if instruction.which("sat", "relu"):
        error = np.where((result == 0) | (result == 1) & instruction.has("sat"), 0, error)

    own = sites.rounding
    if kind == "f16" or instruction.has("ftz"):
        is_flushed = abs(result) < FORMATS[kind].tiny
        for one in operands if instruction.has("ftz") else ():
            is_flushed |= (abs(one.value) < FORMATS[kind].tiny) & (one.value != 0)
        own = np.where(is_flushed, sites.inputs, own)

    terms = [abs(one.value) for one in operands]
    if len(operands) == 3:
        terms[0] = terms[1] = abs(operands[0].value * operands[1].value)
    most, blame, term = abs(brought[0]), operands[0].blame, terms[0]
    for part, operand, its_term in zip(brought[1:], operands[1:], terms[1:], strict=True):
        is_more = abs(part) > most
        most, blame = np.where(is_more, abs(part), most), np.where(is_more, operand.blame, blame)
        term = np.where(is_more, its_term, term)
    if name in SUMS:
        # A running sum comes near zero now and then. That is forgotten at its next term.
        size, origin = abs(result + error), blame & ~CANCELLER
        blame = np.where(size > DILUTES * term, origin, blame)
        blame = np.where(CANCELS * size < term, origin | sites.cancellation, blame)
    elif name in ("ex2", "cos"):  # of a small number, these take only the absolute error
        blame = blame & ~CANCELLER
    return Number(result, error, np.where(abs(lost) > abs(inherited), own, blame))


def values_in(kind: str, bits: Value) -> list[Value]:
    if kind.endswith("x2"):
        return [value_of(kind[:-2], half) for half in split(bits, 2)]
    return [value_of(kind, bits)]


def finish(kind: str, bits: Value, numbers: Sequence[Number], mode: Mode) -> list[Value]:
    """A result's register, and then its planes."""
    if not mode.corrects:
        return [bits, *pack(kind, numbers)]
    element = kind.removesuffix("x2")
    parts = split(bits, 2) if element != kind else [resize(bits, size_of(kind))]
    pairs = [corrected(element, *pair) for pair in zip(parts, numbers, strict=True)]
    parts, numbers = [part for part, _ in pairs], [number for _, number in pairs]
    if mode is Mode.ROUNDS:
        numbers = [number._replace(error=number.error * 0) for number in numbers]
    return [join(*parts) if element != kind else parts[0], *pack(kind, numbers)]
