"""Remembers who has touched each cell of a shared variable, or of an allocation.

A stamp packs one access as (thread, time, place in the code). A cell keeps two for each kind of
access: that of the highest thread that made one, and that of the lowest. Threads are numbered block
by block and warp by warp, so those two are enough for barriers. Say threads 3, 40 and 700 have read
a cell. A writer in another block than any of them is in another block than 3 or 700, and likewise
for a warp and for the thread itself.

Flags can order just those two and not 40, so a kernel with fences also keeps a list of recent ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.checks.races.kinds import KINDS
from gpulib.emulator.engine.machine import untouched
from gpulib.emulator.engine.transfer import Shape, distances_of, each_lane, has_shape
from gpulib.emulator.memory import Region
from gpulib.emulator.native import Record, as_bits, count, record, skip_if, take, traced
from gpulib.emulator.values import I32, I64, LANE

PLACE_BITS = 16
CROWDED = 1 << 62  # in the highest stamp of a cell that also has a lowest
LISTED = 16384  # accesses to crowded cells, for each allocation and kind

# In place of a span's shadow. It is 0 until the check has been asked.
NOT_NEEDED, NEVER = 1, 2  # the first, unless a store comes that the check did not foresee


class PastLimit(Exception):
    """The launch is too large for the check. The message completes "because ..."."""


class ShadowBudget:
    """The memory that a launch's check for races in global memory may take."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0

    def spend(self, nbytes: int) -> None:
        self.used += nbytes
        if self.used > self.limit:
            raise PastLimit(
                f"that would take more than {self.limit / 2**30:g} GiB of shadow memory"
            )


class Stamp(NamedTuple):
    """Unpacked. Threads are counted in whole warps, through the blocks in the order they start."""

    block: Any
    thread: Any
    time: Any
    place: Any

    @classmethod
    def of(cls, stamps: Any, shift: int, block_warps: int) -> Stamp:
        block, thread = divmod(stamps >> shift, 32 * block_warps)
        return cls(block, thread, *divmod(stamps & (1 << shift) - 1, 1 << PLACE_BITS))


@record
class Table(Record):
    """One kind of access to one region. The system supplies only the pages that are used."""

    highest: int
    lowest: int  # made when two threads share a cell
    listed: int  # a ring of cells and stamps
    listed_count: int

    def recent(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The listed accesses to these cells: a position in `cells` for each, and its stamp."""
        if not self.listed_count:
            return cells[:0], cells[:0]
        listed, order = self.array("listed")[: self.listed_count], cells.argsort()
        nearest = order[np.minimum(cells[order].searchsorted(listed[:, 0]), len(cells) - 1)]
        hits = cells[nearest] == listed[:, 0]
        return nearest[hits], listed[hits, 1]

    def forget(self, cells: np.ndarray) -> None:
        self.array("highest")[cells] = 0
        if self.listed_count:
            listed = self.array("listed")[: self.listed_count]
            listed[np.isin(listed[:, 0], cells), 0] = -1


@record
class Shadow(Record):
    """A region's tables. A cell is as wide as the narrowest access so far."""

    grain_bits: int
    cells: int
    kinds: int  # a bit for each of `KINDS` that has a table
    tables: int  # their addresses
    # Of a shared variable.
    is_used: int  # its tables must be cleared for the next batch
    words: int  # see `screening.py`
    suspected: int  # for each block: 1 more than the time of the barrier since which it is

    made: dict[int, Table]
    is_sparse: bool  # the launch is sure to touch few of the cells

    @classmethod
    def of(cls, region: Region, is_sparse: bool) -> Shadow:
        shadow = cls(4, region.data.size >> 4)
        shadow.point("tables", np.zeros(len(KINDS), I64))
        if region.space == "shared":
            shadow.point("words", np.zeros(shadow.cells, I32))
            shadow.point("suspected", np.zeros(len(region.data), I64))
        shadow.made, shadow.is_sparse = {}, is_sparse
        return shadow

    def reuse(self, nbytes: int) -> bool:
        """Forget every access, if it is large enough for an allocation of this size."""
        fits = nbytes <= self.cells << self.grain_bits
        if fits:
            for table in self.made.values():
                table.array("highest").fill(0)
        return fits

    def narrow_to(self, width: int, budget: ShadowBudget) -> None:
        factor = (1 << self.grain_bits) // width
        if factor <= 1:
            return
        for table in self.made.values():
            for side in ("highest", "lowest")[: 1 + bool(table.lowest)]:
                budget.spend(8 * self.cells * (factor - 1))
                table.point(side, table.array(side).repeat(factor))
            table.listed_count = 0
        if self.words:
            self.point("words", self.array("words").repeat(factor))
        self.grain_bits, self.cells = width.bit_length() - 1, self.cells * factor

    def add_table(self, kind: int, budget: ShadowBudget) -> None:
        budget.spend(8 * self.cells)
        table = self.made[kind] = Table()
        table.point("highest", untouched(self.cells, I64, not self.is_sparse))
        self.array("tables")[kind], self.kinds = table.address, self.kinds | 1 << kind

    def add_lowest(self, kind: int, budget: ShadowBudget, lists: bool) -> None:
        budget.spend(8 * self.cells)
        self.made[kind].point("lowest", untouched(self.cells, I64, not self.is_sparse))
        if lists:
            self.made[kind].point("listed", np.zeros((LISTED, 2), I64))


# In machine code. `site` is a `Site` of `comparing.py`.


def each_byte(site: Any, shadow: Any) -> Iterator[Any]:
    """The first of each cell that a lane's access counts for."""
    for byte in count(site.width, 0, 1 << (shadow.grain_bits & 7)):
        skip_if(traced(site.used) >> (byte & 63) & 1 == 0)
        yield byte


def each_cell(part: Any, shadow: Any, byte: Any, lanes: Any) -> Iterator[tuple[Any, Any]]:
    """With its lane."""
    grain_bits = shadow.grain_bits & 7
    for lane, offset in each_lane(part, lanes):
        yield lane, offset + byte >> grain_bits


def is_row_of_cells(part: Any, site: Any, shadow: Any) -> Any:
    return has_shape(part, Shape.RUN) & (site.width == 1 << shadow.grain_bits)


def outer_lanes(part: Any) -> Any:
    """Its lanes. Where neighbours have one address, the first and the last stand for them."""
    distances, mask = distances_of(part), part.mask
    follows = as_bits(distances == take(distances, LANE - 1 & 31)) & mask & mask << 1
    return mask & ~(follows & follows >> 1)
