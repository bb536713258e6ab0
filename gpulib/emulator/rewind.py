"""Keeps what a launch overwrites in global memory, so that it can run again from the same state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import ON_CHIP, MemoryAccess
from gpulib.emulator.group import Group
from gpulib.emulator.memory import Region
from gpulib.emulator.observer import Observer
from gpulib.emulator.run import KernelRun

# Memory is copied in chunks, so that a small launch on a large array stays cheap.
CHUNK = 256 << 10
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

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        region = access.region
        if not access.writes or region.space in ON_CHIP or not self.is_complete:
            return
        first = last = 0
        if region.size > CHUNK:
            first, last = int(access.offsets.min()), int(access.offsets.max())
        for start in range(first - first % CHUNK, last + 1, CHUNK):
            if (region, start) not in self.saved:
                chunk = self.saved[region, start] = _copy(region, start)
                self.room -= chunk.data.size
            if not self.is_complete:
                self.saved.clear()
                return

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


def _span(region: Region, start: int) -> slice:
    """Around registered host memory lie bytes that are not the region's."""
    return slice(max(start, region.skip), min(start + CHUNK, region.size))


def _copy(region: Region, start: int) -> Chunk:
    span = _span(region, start)
    written = None if region.written is None else region.written[0, span].copy()
    return Chunk(region.data[0, span].copy(), written)
