"""Remembers, for each cell of a shared variable, every warp's latest access of each kind."""

from typing import NamedTuple

import numpy as np

from gpulib.emulator.checks.background.clocks import FENCED, KNOWN, Clocks
from gpulib.emulator.memory import Region
from gpulib.emulator.values import I64, Value


class Kind(NamedTuple):
    by: str  # "thread", "atomic", "cp.async", "TMA" or "wgmma"
    writes: bool

    @property
    def is_background(self) -> bool:
        return self.by in ("TMA", "wgmma")

    def conflicts(self, earlier: "Kind") -> bool:
        both_atomic = self.by == earlier.by == "atomic"
        return (self.writes or earlier.writes) and not both_atomic

    def needs_fence(self, earlier: "Kind") -> bool:
        """Compilers put none after `cp.async`, nor before a buffer is filled again."""
        return self.is_background and not self.writes and earlier.by in ("thread", "atomic")


class Stamp(NamedTuple):
    time: Value
    agent: Value
    place: Value  # in the code

    def packed(self) -> Value:
        return np.asarray(self.time, I64) << 32 | np.asarray(self.agent, I64) << 16 | self.place

    @classmethod
    def of(cls, packed: Value) -> "Stamp":
        return cls(packed >> 32, packed >> 16 & 0xFFFF, packed & 0xFFFF)


class Conflict(NamedTuple):
    position: int  # among the cells that were asked about
    kind: Kind
    stamp: Stamp
    lacks_only_fence: bool


class Shadow:
    """Cells are numbered through the copies of all the batch's blocks."""

    def __init__(self, region: Region, clocks: Clocks, cell_bytes: int) -> None:
        self.clocks, self.pitch = clocks, region.data.shape[1] // cell_bytes
        self.shape = clocks.cluster_warps, len(region.data) * self.pitch
        self.tables: dict[Kind, np.ndarray] = {}  # [warp of the cluster, cell]
        self.used: dict[Kind, np.ndarray] = {}  # the warps that have a stamp there

    def record(self, kind: Kind, cells: np.ndarray, warps: Value, stamp: Stamp) -> None:
        if kind not in self.tables:
            self.tables[kind] = np.zeros(self.shape, I64)
            self.used[kind] = np.zeros(self.shape[0], bool)
        slots = warps % self.shape[0]
        self.tables[kind][slots, cells], self.used[kind][slots] = stamp.packed(), True

    def conflict(
        self, kind: Kind, cells: np.ndarray, clocks: np.ndarray, whose: Value
    ) -> Conflict | None:
        """An access that does not come before this one. `clocks[whose]` is each cell's clock."""
        for other, table in self.tables.items():
            among_threads = not (kind.is_background or other.is_background)
            if not kind.conflicts(other) or among_threads and self.clocks.size == 1:
                continue
            slots = self.used[other].nonzero()[0][:, None]
            stamps = Stamp.of(table[slots, cells])
            layer = FENCED if kind.needs_fence(other) else KNOWN
            is_open = stamps.time > clocks[whose, layer, stamps.agent]
            if among_threads:  # within a block, the other check is more exact
                is_open &= slots // self.clocks.warps != whose // self.clocks.warps
            if is_open.any():
                is_unordered = is_open & (stamps.time > clocks[whose, KNOWN, stamps.agent])
                slot, position = np.argwhere(is_unordered if is_unordered.any() else is_open)[0]
                stamp = Stamp(*(int(part[slot, position]) for part in stamps))
                return Conflict(int(position), other, stamp, not is_unordered.any())
        return None
