"""Loads and stores. Each is held to the allocation that its address came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS, Region
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import (
    I64,
    U8,
    Lanes,
    Value,
    at,
    cast,
    choose,
    same_in_all_blocks,
    spread,
    unsigned,
)

if TYPE_CHECKING:
    from gpulib.emulator.batch import Batch
    from gpulib.emulator.group import Group

ON_CHIP = ("shared", "local", "param")


class AccessSite(NamedTuple):
    """What is known of an access before it runs."""

    instruction: Instruction
    space: str  # "" for a generic address
    dtype: np.dtype
    elements: int = 1  # in a vector
    strength: str = "plain"  # or "volatile", or "atomic"
    used: tuple[int, ...] | None = None  # a vector's elements that are used, if not all are
    scope: str = "gpu"  # the threads for which it is atomic: "cta", "gpu" or "sys"
    acquires: bool = False
    releases: bool = False

    @property
    def width(self) -> int:
        return self.dtype.itemsize * self.elements


@dataclass(slots=True, eq=False)
class MemoryAccess:
    """The lanes of one instruction that reach one region. An atomic both reads and writes."""

    batch: Batch
    site: AccessSite
    region: Region
    offsets: Value  # in bytes; within the region in every lane, active or not
    lanes: Lanes
    reads: bool
    writes: bool
    values: list[Value]  # a store's or a load's, one for each element; an atomic's operands
    guesses: list[Value] | None = None  # a store's values with their guesses, if any has some
    found: Value = None  # what an atomic found, if its result is used
    _picked: np.ndarray | None = None

    def index(self) -> Value:
        """The offsets, in elements."""
        return self.offsets >> self.site.dtype.itemsize.bit_length() - 1

    def flat_index(self) -> np.ndarray:
        """For each active lane, its first element among all copies of the region."""
        if self._picked is None:
            table = self.region.data.view(self.site.dtype)
            self._picked = self.lanes.pick(_flat(self.batch, self.region, table, self.index()))
        return self._picked

    def peek(self, table: np.ndarray | None = None) -> list[Value]:
        """What these addresses hold now: in memory, or in a shadow table of the same layout."""
        if table is None:
            table = self.region.data.view(self.site.dtype)
        first = self.index()
        values = [gather(self.batch, self.region, table, first)]
        for element in range(1, self.site.elements):
            values.append(gather(self.batch, self.region, table, first + element))
        return values

    def is_alike_in_all_copies(self) -> bool:
        """Whether every copy of a shared or local variable is touched in the same places."""
        if self.region.space == "shared":
            return same_in_all_blocks(self.offsets) and same_in_all_blocks(self.lanes.mask)
        return self.region.space == "local" and self.lanes.full and not self.offsets.ndim

    def scatter(self, table: np.ndarray, values: list[Value]) -> None:
        """Store into memory, or into a shadow table of the same layout."""
        lanes = self.lanes
        if not self.is_alike_in_all_copies():
            index = self.flat_index()
            for element, value in enumerate(values):
                table.ravel()[element:][index] = lanes.pick(value) if value.ndim else value
        elif self.region.space == "local":
            for element, value in enumerate(values):
                table[:, self.index() + element] = lanes.pick(value) if value.ndim else value
        else:
            threads = lanes.threads
            columns = spread(self.index(), (1, lanes.shape[1]))[0, threads]
            for element, value in enumerate(values):
                if value.ndim and value.shape[1] > len(threads):
                    value = value.take(threads, axis=1)
                table[:, columns + element] = value


class StrayAccess(NamedTuple):
    """An access that is out of bounds, misaligned or forbidden in the first of `lanes`."""

    site: AccessSite
    writes: bool
    region: Region | None  # that its address came from
    base: int  # the region's, in the same kind of address
    addresses: Value
    lanes: Lanes


class RegionAccess(NamedTuple):
    region: Region
    offsets: Value
    lanes: Lanes


def _find(batch: Batch, address: int, space: str) -> tuple[Region | None, int]:
    """The region that an address came from, and its base in the same kind of address."""
    if space not in ON_CHIP and address >> WINDOW_BITS != ON_CHIP_WINDOW >> WINDOW_BITS:
        region = batch.heap.find(address)
        return region, region.base if region else 0
    origin = 0 if space in ON_CHIP else ON_CHIP_WINDOW
    region = batch.on_chip.get(address - origin >> ON_CHIP_BITS)
    return region, origin + region.base if region else 0


def _permits(region: Region, site: AccessSite, writes: bool) -> bool:
    if writes and region.space in ("const", "param"):
        return False
    return site.space in ("", region.space) or (site.space, region.space) == ("global", "host")


def _fits(offsets: Value, width: int, size: int) -> bool:
    """Whether all are aligned and within bounds. Their bitwise or often settles both at once."""
    bits = int(np.bitwise_or.reduce(offsets, None) if offsets.ndim else offsets)
    if bits < 0 or bits % width:
        return False
    return bits <= size - width or offsets.item(offsets.argmax()) <= size - width


def locate(
    group: Group, site: AccessSite, pointer: Value, offset: int, writes: bool
) -> list[RegionAccess]:
    """Sort a group's lanes by the region that they reach."""
    if pointer.ndim == 3:
        pointer = undefined.require(group, site.instruction, pointer, "an address")
    pointer = cast(pointer, I64) if pointer.itemsize == 8 else unsigned(pointer).astype(I64)
    lanes, width = group.lanes, site.width
    parts: list[RegionAccess] = []
    while True:
        first = at(pointer, lanes.first) + offset
        region, base = _find(group.batch, first, site.space)
        if region is None or not _permits(region, site, writes):
            break
        offsets = pointer + (offset - base)
        fits = (lanes.full or same_in_all_blocks(offsets)) and _fits(offsets, width, region.size)
        if not (fits or lanes.full):  # idle lanes hold any address, so give them a good one
            offsets = choose(lanes.mask, offsets, np.int64(first - base))
            fits = _fits(offsets, width, region.size)
        if fits and not region.skip:
            return [*parts, RegionAccess(region, offsets, lanes)]
        good = (offsets >= region.skip) & (offsets <= region.size - width) & (offsets % width == 0)
        if not at(good, lanes.first):
            break
        parts.append(
            RegionAccess(region, choose(good, offsets, np.int64(first - base)), lanes.where(good))
        )
        lanes = lanes.where(~good)
        if not lanes.count:
            return parts
    stray = StrayAccess(site, writes, region, base, pointer + offset, lanes)
    group.batch.observers.stray_access(group, stray)
    raise AssertionError("no observer stopped a stray access")


def _flat(batch: Batch, region: Region, table: np.ndarray, index: Value) -> Value:
    """An index into one copy of a variable, as an index into all of them."""
    return index if len(table) == 1 else index + batch.copy_seen(region) * table.shape[1]


def gather(batch: Batch, region: Region, table: np.ndarray, index: Value) -> Value:
    """Every index is known to be in range, and "clip" is the fastest of NumPy's modes."""
    if len(table) > 1 and region.space == "shared" and same_in_all_blocks(index):
        return table.take(index.ravel(), axis=1, mode="clip")
    return table.take(_flat(batch, region, table, index), mode="clip")


def load(group: Group, site: AccessSite, pointer: Value, offset: int = 0) -> list[Value]:
    batch = group.batch
    results: list[Value] = []
    for region, offsets, lanes in locate(group, site, pointer, offset, False):
        access = MemoryAccess(batch, site, region, offsets, lanes, True, False, [])
        batch.observers.before_access(group, access)
        access.values = access.peek()
        batch.observers.after_access(group, access)
        if results:
            pairs = zip(access.values, results, strict=True)
            results = [choose(lanes.mask, here, elsewhere) for here, elsewhere in pairs]
        else:
            results = access.values
    return results


def store(group: Group, site: AccessSite, pointer: Value, offset: int, values: list[Value]) -> None:
    batch, guesses = group.batch, None
    if any(value.ndim == 3 for value in values):
        guesses, values = values, [undefined.first_guess(value) for value in values]
    for region, offsets, lanes in locate(group, site, pointer, offset, True):
        access = MemoryAccess(batch, site, region, offsets, lanes, False, True, values, guesses)
        batch.observers.before_access(group, access)
        access.scatter(region.data.view(site.dtype), access.values)
        batch.observers.after_access(group, access)


def read_string(group: Group, instruction: Instruction, address: int) -> str:
    """The C string at `address`, as the group's first lane sees it."""
    site = AccessSite(instruction, "", U8)
    ((region, offset, lanes),) = locate(group, site, np.int64(address), 0, False)
    row = at(group.batch.copy_seen(region), lanes.first) if len(region.data) > 1 else 0
    text = region.data[row, int(offset) : region.size][: 1 << 20].tobytes().partition(b"\0")[0]
    locate(group, site, np.int64(address), len(text), False)
    return text.decode(errors="replace")
