"""What TMA and `wgmma` do behind the threads' backs, as observers hear of it.

Both are carried out at once, in Python. So a result never shows that a wait is missing: it is
`checks/background/` that knows how long each could have taken.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import AccessSite, StrayAccess, find_region
from gpulib.emulator.group import Group
from gpulib.emulator.memory import Region
from gpulib.emulator.values import UNSIGNED, Lane, lazy


@dataclass(eq=False)
class Extent:
    """Some elements of an allocation, or of one block's copy of a shared variable."""

    region: Region
    row: int
    offsets: np.ndarray  # in bytes
    itemsize: int

    @lazy
    def index(self) -> np.ndarray:
        return self.offsets >> self.itemsize.bit_length() - 1

    def cells(self, size: int) -> np.ndarray:
        """The pieces of `size` bytes that it covers. In shared memory it is always whole 16s."""
        starts = self.offsets[self.offsets & 15 == 0]
        return (starts[:, None] + np.arange(0, 16, size)).ravel() // size

    def of(self, table: np.ndarray) -> np.ndarray:
        """Its row of the region's data, or of a table like it, as `index` counts it."""
        return table[self.row].view(UNSIGNED[self.itemsize])

    def read(self) -> np.ndarray:
        return self.of(self.region.data)[self.index]

    def gaps(self) -> np.ndarray | None:
        """Each element's bits that nothing wrote, or None if there are none."""
        if self.region.written is None:
            return None
        gaps = ~self.of(self.region.written)[self.index]
        return gaps if gaps.any() else None

    def part(self, chosen: np.ndarray) -> Extent:
        return Extent(self.region, self.row, self.offsets[chosen], self.itemsize)


class BulkCopy(NamedTuple):
    """`source` and `target` pair up the elements that move. Each may be in global memory."""

    lane: Lane  # that starts it
    source: Extent
    target: Extent
    reads: Extent | None  # in shared memory: the whole box, even where that is outside the array
    writes: Extent | None
    barrier: Extent | None  # the mbarrier that counts its bytes, or else it joins a bulk group


class WarpgroupProduct(NamedTuple):
    """The operands are [64, k] and [n, k]. The left one has no extent if it is in registers."""

    lane: Lane  # the first of the warpgroup
    left: np.ndarray
    right: np.ndarray
    left_extent: Extent | None
    right_extent: Extent


def find_extent(
    group: Group, space: str, start: int, distances: np.ndarray | range, itemsize: int, writes: bool
) -> Extent:
    """The elements so far from an address, for a group of one thread. Outside is a fault.

    A fault tells of a range as one access, and otherwise of the first element that is outside.
    """
    site, whole = AccessSite(group.place.instruction, space, UNSIGNED[itemsize]), 0
    if isinstance(distances, range):
        whole = len(distances)
        distances = itemsize * np.arange(min(whole, 1 << 20))  # more than any shared memory
    region, base = find_region(group.batch, start, space)
    offsets, spaces = (
        start - base + distances,
        ("global", "host") if space == "global" else (space,),
    )
    if region and region.space in spaces:
        is_outside = (offsets < region.skip) | (offsets > region.size - itemsize)
        if not is_outside.any():
            region, rank = region.view_of or (region, group.lanes.first[0] * (space == "shared"))
            return Extent(region, rank, offsets, itemsize)
        if whole:
            site = site._replace(elements=whole)
        else:
            offsets = offsets[is_outside]
    address = np.int64(base + offsets.flat[0] if offsets.size else start)
    stray = StrayAccess(site, writes, region, base, address, group.lanes)
    group.batch.observers.stray_access(group, stray)
    raise AssertionError("no observer stopped a stray access")


def alone(group: Group, lane: Lane) -> Group:
    batch = group.batch
    return group.part(group.lanes.where(batch.lane_numbers == batch.lane_numbers[lane]))
