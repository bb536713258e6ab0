"""A shadow is three planes, each laid out like the register or the memory that it belongs to.

So whatever only moves bits, such as a shuffle or `ldmatrix`, moves a shadow by doing the same to
each plane, and need not know what type they are. Zeros mean an exact number.

    error   exact minus actual, in the number's own type. A 16-bit number's is a float32: this
    rest    plane has its top half, and that one the other
    blame   in the top 16 bits, the number's format and the site that made most of its error; in
            the next 16, if it has them, the site whose cancellation made that error matter
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.instructions.rounding import as_number, narrow
from gpulib.emulator.native import load, store, when
from gpulib.emulator.values import (
    DTYPES,
    F32,
    F64,
    I16,
    I32,
    I64,
    SIGNED,
    U16,
    Value,
    cast,
    join,
    resize,
    split,
)

PLANES = ("error", "blame", "rest")  # a kernel with no 16-bit arithmetic does without the last
SITE_BITS = 13
SITE = (1 << SITE_BITS) - 1
FORMAT_CODES = {"f16": 1, "bf16": 2, "f32": 3, "f64": 4, "tf32": 3}
HALVES = ("f16", "bf16")
CANCELLER = 0xFFFF  # the bits of `Number.blame` that are not the origin

Word = Sequence[Value]  # a register's bits, and then its planes


class Number(NamedTuple):
    """In float32, unless it is a float64. `blame` has 32 bits."""

    value: Value
    error: Value
    blame: Value


def size_of(kind: str) -> int:
    return DTYPES[kind].itemsize


def value_of(kind: str, bits: Value) -> Value:
    if kind in HALVES:
        return as_number(cast(resize(bits, 2), DTYPES[kind]), kind).astype(F32)
    return cast(bits, F64 if kind == "f64" else F32)


def unpack(kind: str, word: Word) -> list[Number]:
    """The numbers of a PTX type in a register, the lowest first."""
    if kind.endswith("x2"):
        halves = zip(*(split(plane, 2) for plane in word), strict=True)
        return [unpack(kind[:-2], half)[0] for half in halves]
    bits, error, blame, *rest = (cast(plane, SIGNED[plane.itemsize]) for plane in word)
    if kind in HALVES:
        error, blame = join(rest[0], error), blame.astype(I32) << 16
    elif kind == "f64":
        blame = (blame >> 32).astype(I32)
    elif rest:  # a bfloat16 becomes a float32 by a shift, which leaves half of its error there
        error = error | rest[0] >> 16 & 0xFFFF
    return [Number(value_of(kind, bits), cast(error, F64 if kind == "f64" else F32), blame)]


def pack(kind: str, numbers: Sequence[Number]) -> list[Value]:
    """A register's planes. An infinity or a NaN has no error to speak of."""
    if kind.endswith("x2"):
        low, high = (pack(kind[:-2], [number]) for number in numbers)
        return [join(*halves) for halves in zip(low, high, strict=True)]
    _, error, blame = numbers[0]
    error = error.astype(F64 if kind == "f64" else F32)
    error = cast(np.where(np.isfinite(error), error, 0), SIGNED[error.itemsize])
    if kind in HALVES:  # there is room for one site
        blame = np.where(blame & CANCELLER != 0, blame << 16, blame)
    blame = blame & (1 << 16 + SITE_BITS) - 1 | np.uint32(FORMAT_CODES[kind] << 29).view(I32)
    if kind in HALVES:
        rest, top = split(error, 2)
        return [top, (blame >> 16).astype(I16), rest]
    return [error, blame.astype(I64) << 32 if kind == "f64" else blame, error & 0]


def corrected(kind: str, bits: Value, number: Number) -> tuple[Value, Number]:
    """The bits of the number of this format that is nearest to the exact one, and its shadow."""
    value, error = number.value.astype(F64), number.error.astype(F64)
    is_off = (error != 0) & np.isfinite(error)
    nearest = cast(narrow(value + error, kind), bits.dtype)
    bits = np.where(is_off, nearest, bits)
    new = value_of(kind, bits)
    return bits, Number(new, value - new + error, number.blame)


class Cell(NamedTuple):
    """For machine code: the address of some bytes, and then their address in each plane."""

    addresses: Sequence[Any]

    def at(self, offset: Any) -> "Cell":
        return Cell([address + offset for address in self.addresses])

    def word(self, size: int) -> list[Value]:
        return [load(address, SIGNED[size]) for address in self.addresses]

    def read(self, kind: str) -> Number:
        return unpack(kind, self.word(size_of(kind)))[0]

    def set_planes(self, planes: Sequence[Value]) -> None:
        for address, plane in zip(self.addresses[1:], planes, strict=False):
            store(address, plane)

    def numbers(self, size: int) -> Iterator[tuple[str, int]]:
        """Branches on the format and the offset of each float that a kernel has computed here."""
        kinds = ("f32", "f64", *HALVES) if len(self.addresses) > len(PLANES) else ("f32", "f64")
        for kind in kinds:
            width = size_of(kind)
            for offset in range(0, size - width + 1, width):
                top = load(self.addresses[2] + offset + width - 2, U16)
                with when(top >> SITE_BITS == FORMAT_CODES[kind]):
                    yield kind, offset
