"""Where tags are kept.

A register or a cell of memory is cut into pieces of 16 bits, and a number's tag lies on its top
piece, which holds the exponent. So two halves in one register have a tag each. It also spares the
instructions that only move bits any rules: a piece of a result takes the tag of the tagged piece
of an operand that has the same bits.

An FP8 NaN is one byte, which may move to either half of a piece. So its tag has a mark, `IN_BYTE`,
and goes to any piece that has such a byte.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.instructions.rounding import as_number
from gpulib.emulator.undefined import first_guess
from gpulib.emulator.values import (
    DTYPES,
    F32,
    I64,
    U16,
    Lanes,
    Value,
    by_thread,
    by_warp,
    cast,
    resize,
    split,
    spread,
    unsigned,
)

NO_TAG = np.int64(0)  # a NaN's tag is positive, and an infinity's negative
IN_BYTE = 1 << 23  # above any position of a lane (see `origins.py`)

Tags = dict[int, Value]  # of one register, by piece; a piece with none in any lane is left out


class Tagged(NamedTuple):
    """An operand or a result."""

    value: Value
    tags: Tags


class Piece(NamedTuple):
    bits: Value  # without the sign, which `abs`, `neg` and `copysign` change by bit operations
    tag: Value


class Number(NamedTuple):
    value: Value
    tag: Value


def piece_bits(value: Value, piece: int) -> Value:
    return (unsigned(first_guess(value)) >> 16 * piece).astype(U16) & 0x7FFF


def is_in_byte(tag: Value) -> Value:
    return (tag > 0) & (tag & IN_BYTE != 0)


def _takes(bits: Value, source: Piece) -> Value:
    has_nan_byte = (bits & 0x7F == 0x7F) | (bits >> 8 == 0x7F)
    return np.where(is_in_byte(source.tag), has_nan_byte, bits == source.bits)


def pieces_of(operands: Iterable[Tagged]) -> list[Piece]:
    return [
        Piece(piece_bits(value, piece), tag)
        for value, tags in operands
        for piece, tag in tags.items()
    ]


def numbers_in(operand: Tagged, kind: str) -> dict[int, Number]:
    """The one or two numbers of the PTX type `kind` that an operand holds, by their top pieces."""
    value, element = first_guess(operand.value), kind.removesuffix("x2")
    dtype = F32 if element == "tf32" else DTYPES[element]
    if kind.endswith("x2"):
        parts = dict(enumerate(split(value, 2)))
    else:
        parts = {dtype.itemsize // 2 - 1: resize(value, dtype.itemsize)}
    return {
        piece: Number(as_number(cast(part, dtype), element), operand.tags.get(piece, NO_TAG))
        for piece, part in parts.items()
    }


def bytes_in(operand: Tagged, kind: str) -> list[Number]:
    """The numbers of an FP8 type that an operand holds, the lowest first."""
    value = first_guess(operand.value)
    numbers = [as_number(part, kind) for part in split(value, value.itemsize)]
    tags = (operand.tags.get(position // 2, NO_TAG) for position in range(len(numbers)))
    return [
        Number(number, np.where(np.isnan(number) & (tag > 0), tag & ~IN_BYTE, NO_TAG))
        for number, tag in zip(numbers, tags, strict=True)
    ]


def earlier(one: Value, other: Value) -> Value:
    """Of two tags, the one that was made first."""
    return np.where((one == 0) | (other != 0) & (abs(other) < abs(one)), other, one)


def inherited(value: Value, sources: list[Piece]) -> Tags:
    """The tags of a value that was put together from the bits of others."""
    tags: Tags = {}
    for piece in range(max(value.itemsize // 2, 1) if sources else 0):
        bits, tag = piece_bits(value, piece), NO_TAG
        for source in sources:
            tag = earlier(tag, np.where(_takes(bits, source), source.tag, NO_TAG))
        tags[piece] = tag
    return tags


def inherited_in_warp(value: Value, sources: list[Piece], lanes: Lanes) -> Tags:
    """The same, where the bits may come from any lane of the warp."""

    def warps(value: Value) -> np.ndarray:
        return by_warp(spread(value, lanes.shape), lanes.shape[1])

    tags: Tags = {}
    for piece in range(value.itemsize // 2 if sources else 0):
        bits, tag = warps(piece_bits(value, piece))[..., None], NO_TAG
        for source in sources:
            theirs = Piece(*(warps(part)[..., None, :] for part in source))
            offered = np.where(
                _takes(bits, theirs), theirs.tag, NO_TAG
            )  # [..., to lane, from lane]
            chosen = np.take_along_axis(offered, abs(offered).argmax(-1, keepdims=True), -1)
            tag = earlier(tag, by_thread(chosen[..., 0], lanes.shape[1]))
        tags[piece] = tag
    return tags


class RegisterTags(dict[object, Tags]):
    """For all lanes of a batch. Each lane is in one group, so groups need no merging here."""

    def assign(self, register: object, tags: Tags, lanes: Lanes) -> None:
        old = self.pop(register, {})
        if not lanes.full:
            tags = {
                piece: np.where(lanes.mask, tags.get(piece, NO_TAG), old.get(piece, NO_TAG))
                for piece in tags.keys() | old.keys()
            }
        if tags := {piece: tag for piece, tag in tags.items() if tag.any()}:
            self[register] = tags

    def in_use(self) -> Iterator[Value]:
        for tags in self.values():
            yield from tags.values()


class MemoryTags(dict[int, np.ndarray]):
    """A tag for each piece of a region, by its address. Most regions never get any."""

    def load(self, access: MemoryAccess, element: int) -> Tags:
        table = self.get(access.region.base)
        if table is None:
            return {}
        first, count = _first_piece(access, element), max(access.site.dtype.itemsize // 2, 1)
        found = {piece: table[first + piece] for piece in range(count)}
        return {piece: access.lanes.place(tag) for piece, tag in found.items() if tag.any()}

    def store(self, access: MemoryAccess, element: int, tags: Tags) -> None:
        region = access.region
        if region.base not in self:
            if not any(access.lanes.pick(tag).any() for tag in tags.values()):
                return
            self[region.base] = np.zeros(region.data.size // 2, I64)
        first = _first_piece(access, element)
        table = self[region.base]
        if access.site.dtype.itemsize == 1:  # the piece's other byte may be an FP8 NaN
            table[first] *= is_in_byte(table[first])
            np.maximum.at(table, first, access.lanes.pick(tags.get(0, NO_TAG)))
        for piece in range(access.site.dtype.itemsize // 2):
            table[first + piece] = access.lanes.pick(tags.get(piece, NO_TAG))


def _first_piece(access: MemoryAccess, element: int) -> np.ndarray:
    return (access.flat_index() + element) * access.site.dtype.itemsize // 2
