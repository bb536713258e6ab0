"""Remembers who has touched each cell of an allocation in global memory.

A stamp packs one access as (thread, time, place in the code). A cell keeps two for each kind of
access: that of the highest thread that made one, and that of the lowest. Threads are numbered block
by block and warp by warp, so those two are enough for barriers. Say threads 3, 40 and 700 have read
a cell. A writer in another block than any of them is in another block than 3 or 700, and likewise
for a warp and for the thread itself.

Flags can order just those two and not 40, so a kernel with fences also keeps a list of recent ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpulib.emulator.checks.races.kinds import Kind
from gpulib.emulator.values import I64, Value

PLACE_BITS = 16
LISTED = 16384  # accesses to crowded cells, for each allocation and kind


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


class Stamps(NamedTuple):
    """How a launch's stamps are packed. A block is known by its place among those that run."""

    thread_bits: int  # of a thread's number in its block
    shift: int  # the bits below the thread

    @classmethod
    def for_launch(cls, blocks: int, threads: int) -> Stamps:
        thread_bits = max(5, (threads - 1).bit_length())
        return cls(thread_bits, 63 - thread_bits - (blocks - 1).bit_length())

    def of_threads(self, blocks: Value, threads: Value) -> Value:
        return blocks << self.thread_bits + self.shift | threads << self.shift

    def of_moment(self, time: int, place: int) -> int:
        if time >> self.shift - PLACE_BITS or place >> PLACE_BITS:
            raise PastLimit("it has too many barriers, fences or instructions for so many threads")
        return time << PLACE_BITS | place

    def block(self, stamps: np.ndarray) -> np.ndarray:
        return stamps >> self.thread_bits + self.shift

    def thread(self, stamps: np.ndarray) -> np.ndarray:
        return stamps >> self.shift & (1 << self.thread_bits) - 1

    def time(self, stamps: np.ndarray) -> np.ndarray:
        return (stamps & (1 << self.shift) - 1) >> PLACE_BITS

    def place(self, stamp: int) -> int:
        return stamp & (1 << PLACE_BITS) - 1

    def foreign(self, earlier: np.ndarray, mine: np.ndarray) -> np.ndarray:
        """Where there is an earlier access, and it is another thread's."""
        return (earlier != 0) & (earlier ^ mine >= 1 << self.shift)

    def may_be_foreign(self, earlier: np.ndarray, mine: np.ndarray) -> bool:
        """A quick no for the usual cases: there are none, or all are these threads' own."""
        return bool(earlier.max() and (earlier ^ mine).max() >> self.shift)

    def mirrored(self, stamps: np.ndarray) -> np.ndarray:
        """With the threads numbered backwards, so that the greatest is the lowest thread's."""
        return np.where(stamps != 0, stamps ^ (1 << 63) - (1 << self.shift), 0)


class Cells:
    """The cells of one access. Most are side by side, and a slice is far faster than an index."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers = numbers
        self.ascend = bool((numbers[1:] > numbers[:-1]).all())
        self.index: np.ndarray | slice = numbers
        if self.ascend and numbers[-1] - numbers[0] == len(numbers) - 1:
            self.index = slice(numbers[0], numbers[-1] + 1)

    def of(self, table: np.ndarray) -> np.ndarray:
        """What a table holds there. It may be a view."""
        return table[self.index] if isinstance(self.index, slice) else table.take(self.index)


class Table:
    """One kind of access to one allocation. The system supplies only the pages that are used."""

    def __init__(self, cells: int, stamps: Stamps, budget: ShadowBudget, lists: bool) -> None:
        budget.spend(8 * cells)
        self.stamps, self.budget, self.lists = stamps, budget, lists
        self.highest = np.zeros(cells, I64)
        self.lowest: np.ndarray | None = None  # mirrored; made when two threads share a cell
        self.listed = np.zeros((2, 0), I64)  # cells, and stamps

    def refine(self, factor: int) -> None:
        """Cut each cell into `factor` smaller ones."""
        sides = 1 if self.lowest is None else 2
        self.budget.spend(sides * self.highest.nbytes * (factor - 1))
        self.highest = self.highest.repeat(factor)
        if self.lowest is not None:
            self.lowest = self.lowest.repeat(factor)
        self.listed = self.listed[:, :0]

    def extremes(self, cells: Cells) -> Iterator[np.ndarray]:
        yield cells.of(self.highest)
        if self.lowest is not None:
            yield self.stamps.mirrored(cells.of(self.lowest))

    def recent(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The listed accesses to these cells: a position in `cells` for each, and its stamp."""
        if not self.listed.size:
            return self.listed[0], self.listed[1]
        order = cells.argsort()
        nearest = order[np.minimum(cells[order].searchsorted(self.listed[0]), len(cells) - 1)]
        hits = cells[nearest] == self.listed[0]
        return nearest[hits], self.listed[1, hits]

    def forget(self, cells: np.ndarray) -> None:
        self.highest[cells] = 0
        if self.lowest is not None:
            self.lowest[cells] = 0
        if self.listed.size:
            self.listed = self.listed[:, ~np.isin(self.listed[0], cells)]

    def record(
        self, where: Cells, stamps: np.ndarray, superseded: Callable[[np.ndarray], np.ndarray]
    ) -> bool:
        """Add accesses, and tell whether any of them shares its cell with another thread's.

        `superseded` tells which earlier stamps the new ones are ordered after, and so can replace.
        """
        cells, old = where.numbers, where.of(self.highest)
        if self.lowest is not None:
            lowest = self.stamps.mirrored(where.of(self.lowest))
            self.lowest[cells[superseded(lowest)]] = 0
        if self.stamps.may_be_foreign(old, stamps):
            old = old * (self.stamps.foreign(old, stamps) & ~superseded(old))
        else:
            old = old[:0]
        self.highest[where.index] = stamps
        distinct = where.ascend or (self.highest.take(cells) == stamps).all()
        if distinct and not np.count_nonzero(old):
            return False
        if self.lowest is None:
            self.budget.spend(self.highest.nbytes)
            self.lowest = np.zeros(len(self.highest), I64)
        kept = old.nonzero()[0]
        cells, stamps = np.concatenate([cells[kept], cells]), np.concatenate([old[kept], stamps])
        np.maximum.at(self.highest, cells, stamps)
        np.maximum.at(self.lowest, cells, self.stamps.mirrored(stamps))
        if self.lists:
            latest = [cells[-LISTED:], stamps[-LISTED:]]
            self.listed = np.concatenate([self.listed, latest], axis=1)[:, -LISTED:]
        return True


class Shadow:
    """An allocation's tables. A cell is as wide as the narrowest access so far."""

    def __init__(self) -> None:
        self.grain = 16
        self.tables: dict[Kind, Table] = {}

    def narrow_to(self, width: int) -> None:
        if width < self.grain:
            for table in self.tables.values():
                table.refine(self.grain // width)
            self.grain = width
