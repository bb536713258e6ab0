"""Keeps what a launch overwrites in global memory, so that it can run again from the same state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import Transfer
from gpulib.emulator.background import BulkCopy
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import SPACE_BITS, Request
from gpulib.emulator.engine.reach import Reach, for_each_reach
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP, Region
from gpulib.emulator.native import load, when
from gpulib.emulator.observer import Observer
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import U8

# Memory is copied in chunks, so that a small launch on a large array stays cheap.
CHUNK_BITS = 17
CHUNK = 1 << CHUNK_BITS
READ_AHEAD = 8  # chunks
LIMIT = 256 << 20  # bytes of a launch's output, past which a fault has no variables


class Chunk(NamedTuple):
    data: np.ndarray
    written: np.ndarray | None


class Rewind(Observer):
    run: KernelRun | None = None

    def __init__(self, is_limited: bool = True) -> None:
        self.room = LIMIT if is_limited else inf
        self.saved: dict[tuple[Region, int], Chunk] = {}  # by the chunk's first byte

    @property
    def is_complete(self) -> bool:
        return self.room >= 0

    def start_launch(self, run: KernelRun) -> None:
        self.run = run

    @classmethod
    def steps_before_access(cls, code: Code, transfer: Transfer) -> None:
        if transfer.writes and transfer.site.space not in ON_CHIP:
            code.add(_find_unkept, setup=_keep_chunk, width=transfer.site.width)

    def before_copy(self, group: Group, copy: BulkCopy) -> None:
        if copy.target.region.space not in ON_CHIP:
            for number in np.unique(copy.target.offsets >> CHUNK_BITS).tolist():
                self.keep(copy.target.region, number << CHUNK_BITS)

    def keep(self, region: Region, start: int) -> None:
        if self.is_complete and (region, start) not in self.saved:
            chunk = self.saved[region, start] = _copy(region, start)
            self.room -= chunk.data.size
        if not self.is_complete:
            self.saved.clear()

    def swap(self) -> None:
        """Exchange memory as it is now with what was kept."""
        for (region, start), chunk in list(self.saved.items()):
            self.saved[region, start] = _copy(region, start)
            span = _span(region, start)
            region.data[0, span] = chunk.data
            if chunk.written is not None:
                region.shadow()[0, span] = chunk.written
            elif region.written is not None:
                region.written[0, span] = 255

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Inside the `with`, memory is as it was before the launch."""
        self.swap()
        try:
            yield
        finally:
            self.swap()


@for_each_reach
def _find_unkept(reach: Reach, *, width: int) -> None:
    """`span.kept` has a byte for each chunk, which is 1 once that has been kept."""
    span = reach.span
    with when(span.space <= SPACE_BITS["host"]):
        for first, nbytes in reach.stretches(width):
            reach.ask_if(span.kept == 0, Request.SETUP, first)
            # Only a whole warp's can cross into the next chunk.
            for offset in (first, first + nbytes - 1) if nbytes > width else (first,):
                is_kept = load(span.kept + (offset >> CHUNK_BITS), U8) != 0
                reach.ask_if(~is_kept, Request.SETUP, offset)


def _keep_chunk(run: KernelRun) -> None:
    span, number = run.span_at(run.machine.missed), run.machine.missed_address >> CHUNK_BITS
    kept = span.array("kept") or span.point("kept", bytearray((span.size >> CHUNK_BITS) + 1))
    end = number + 1
    if number:  # stores mostly go on, so keep as many more as have been kept just before this one
        end = min(end + kept.count(1, max(number - READ_AHEAD, 0), number), len(kept))
    for chunk in range(number, end):
        kept[chunk] = 1
        for rewind in run.observers.of(Rewind):
            rewind.keep(span.region, chunk << CHUNK_BITS)


def _span(region: Region, start: int) -> slice:
    """Around registered host memory lie bytes that are not the region's."""
    return slice(start or region.skip, min(start + CHUNK, region.size))


def _copy(region: Region, start: int) -> Chunk:
    span = _span(region, start)
    written = None if region.written is None else region.written[0, span].copy()
    return Chunk(region.data[0, span].copy(), written)
