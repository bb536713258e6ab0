"""Where tags are kept.

A register or a cell of memory is cut into pieces of 16 bits, and a number's tag lies on its top
piece, which holds the exponent. So two halves in one register have a tag each. It also spares the
instructions that only move bits any rules: a piece of a result takes the tag of the tagged piece
of an operand that has the same bits.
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


def earlier(one: Value, other: Value) -> Value:
    """Of two tags, the one that was made first."""
    return np.where((one == 0) | (other != 0) & (abs(other) < abs(one)), other, one)


def inherited(value: Value, sources: list[Piece]) -> Tags:
    """The tags of a value that was put together from the bits of others."""
    tags: Tags = {}
    for piece in range(value.itemsize // 2 if sources else 0):
        bits, tag = piece_bits(value, piece), NO_TAG
        for source in sources:
            tag = earlier(tag, np.where(bits == source.bits, source.tag, NO_TAG))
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
            same = bits == warps(source.bits)[..., None, :]  # [block, warp, to lane, from lane]
            offered = np.where(same, warps(source.tag)[..., None, :], NO_TAG)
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
        first, count = _first_piece(access, element), access.site.dtype.itemsize // 2
        found = {piece: table[first + piece] for piece in range(count)}
        return {piece: access.lanes.place(tag) for piece, tag in found.items() if tag.any()}

    def store(self, access: MemoryAccess, element: int, tags: Tags) -> None:
        region = access.region
        if region.base not in self:
            if not any(access.lanes.pick(tag).any() for tag in tags.values()):
                return
            self[region.base] = np.zeros(region.data.size // 2, I64)
        first = _first_piece(access, element)
        for piece in range(max(access.site.dtype.itemsize // 2, 1)):
            self[region.base][first + piece] = access.lanes.pick(tags.get(piece, NO_TAG))


def _first_piece(access: MemoryAccess, element: int) -> np.ndarray:
    return (access.flat_index() + element) * access.site.dtype.itemsize // 2
