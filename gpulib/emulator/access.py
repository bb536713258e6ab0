"""Loads and stores, each checked against the allocation that its address came from."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpulib.emulator.checks import undefined
from gpulib.emulator.checks.diagnosis import bad_access
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS, Region
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import (
    I64,
    U8,
    UNSIGNED,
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
    from gpulib.emulator.batch import Batch, Group

ALL_WRITTEN = {size: ~dtype.type(0) for size, dtype in UNSIGNED.items()}
ON_CHIP = ("shared", "local", "param")


class Site(NamedTuple):
    """What is known of an access before it runs."""

    instruction: Instruction
    space: str  # "" for a generic address
    dtype: np.dtype
    elements: int = 1  # in a vector
    strength: str = "plain"  # or "volatile", or "atomic"
    used: tuple[int, ...] | None = None  # a vector's elements that are used, if not all are

    @property
    def width(self) -> int:
        return self.dtype.itemsize * self.elements


Part = tuple[Region, Value, Lanes]  # offsets are within the region in every lane, active or not


def _find(batch: Batch, address: int, space: str) -> tuple[Region | None, int]:
    """The region that an address came from, and its base in the same kind of address."""
    if space not in ON_CHIP and address >> WINDOW_BITS != ON_CHIP_WINDOW >> WINDOW_BITS:
        region = batch.heap.find(address)
        return region, region.base if region else 0
    origin = 0 if space in ON_CHIP else ON_CHIP_WINDOW
    region = batch.on_chip.get(address - origin >> ON_CHIP_BITS)
    return region, origin + region.base if region else 0


def _permits(region: Region, site: Site, writes: bool) -> bool:
    if writes and region.space in ("const", "param"):
        return False
    return site.space in ("", region.space) or (site.space, region.space) == ("global", "host")


def _fits(offsets: Value, width: int, size: int) -> bool:
    bits = int(np.bitwise_or.reduce(offsets, None) if offsets.ndim else offsets)
    if bits < 0 or bits % width:
        return False
    return bits <= size - width or offsets.item(offsets.argmax()) <= size - width


def locate(group: Group, site: Site, pointer: Value, offset: int, writes: bool) -> list[Part]:
    """Sort a group's lanes by the region that they reach, or raise the fault."""
    if pointer.ndim == 3:
        pointer = undefined.require(group, site.instruction, pointer, "an address")
    pointer = cast(pointer, I64) if pointer.itemsize == 8 else unsigned(pointer).astype(I64)
    lanes, width = group.lanes, site.width
    parts: list[Part] = []
    while True:
        first = at(pointer, lanes.first) + offset
        region, base = _find(group.batch, first, site.space)
        if region is None or not _permits(region, site, writes):
            raise bad_access(group, site, writes, region, base, pointer + offset, lanes)
        offsets = pointer + (offset - base)
        fits = (lanes.full or same_in_all_blocks(offsets)) and _fits(offsets, width, region.size)
        if not (fits or lanes.full):
            offsets = choose(lanes.mask, offsets, np.int64(first - base))
            fits = _fits(offsets, width, region.size)
        if fits and not region.skip:
            return [*parts, (region, offsets, lanes)]
        good = (offsets >= region.skip) & (offsets <= region.size - width) & (offsets % width == 0)
        if not at(good, lanes.first):
            raise bad_access(group, site, writes, region, base, pointer + offset, lanes)
        parts.append((region, choose(good, offsets, np.int64(first - base)), lanes.where(good)))
        lanes = lanes.where(~good)
        if not lanes.count:
            return parts


def flat_index(batch: Batch, region: Region, table: np.ndarray, index: Value) -> Value:
    """An index into one copy of a variable, as an index into all of them."""
    return index if len(table) == 1 else index + batch.owners[region.space] * table.shape[1]


def gather(batch: Batch, region: Region, table: np.ndarray, index: Value) -> Value:
    if len(table) > 1 and region.space == "shared" and same_in_all_blocks(index):
        return table.take(index.ravel(), axis=1, mode="wrap")
    return table.take(flat_index(batch, region, table, index), mode="wrap")


def load(group: Group, site: Site, pointer: Value, offset: int = 0) -> list[Value]:
    results: list[Value] = []
    for region, offsets, lanes in locate(group, site, pointer, offset, False):
        if region.history is not None and site.used is None:
            region.history.note(group, site, False, offsets, lanes)
        elif region.history is not None:  # the compiler widened it, and the rest cannot race
            one = site._replace(elements=1)
            for element in site.used or ():
                region.history.note(group, one, False, offsets + element * one.width, lanes)
        values = read(group, site, region, offsets, lanes)
        if results:
            values = [choose(lanes.mask, a, b) for a, b in zip(values, results, strict=True)]
        results = values
    return results


def read(group: Group, site: Site, region: Region, offsets: Value, lanes: Lanes) -> list[Value]:
    batch, size = group.batch, site.dtype.itemsize
    indices = [offsets >> size.bit_length() - 1]
    indices += [indices[0] + element for element in range(1, site.elements)]
    table = region.data.view(site.dtype)
    values = [gather(batch, region, table, index) for index in indices]
    region.settle()
    if region.written is None:
        return values
    table = region.written.view(UNSIGNED[size])
    gaps = [~gather(batch, region, table, index) for index in indices]
    if not lanes.full:
        gaps = [gap * lanes.mask for gap in gaps]
    if not any(map(np.count_nonzero, gaps)):
        return values
    # Padding always has a member of its struct within the same 16 bytes.
    table = region.written.view(I64)
    halves = [gather(batch, region, table, offsets >> 4 << 1 | half) for half in (0, 1)]
    return undefined.loaded(group, site, region, offsets, values, gaps, halves[0] | halves[1] != 0)


def store(group: Group, site: Site, pointer: Value, offset: int, values: list[Value]) -> None:
    size = site.dtype.itemsize
    for region, offsets, lanes in locate(group, site, pointer, offset, True):
        known, marks = values, [ALL_WRITTEN[size]] * site.elements
        if any(value.ndim == 3 for value in values):
            known, marks = undefined.stored(group, site.instruction, region, lanes, values)
        if region.history is not None:
            region.history.note(group, site, True, offsets, lanes, known)
        index = offsets >> size.bit_length() - 1
        alike = region.space == "shared" and all(map(same_in_all_blocks, (index, lanes.mask)))
        column = region.space == "local" and lanes.full and not index.ndim
        if any(mark.ndim for mark in marks) or not (region.written is None or alike or column):
            region.shadow(len(region.data))
        tables = [(region.data.view(site.dtype), known)]
        if region.written is not None:
            tables.append((region.written.view(UNSIGNED[size]), marks))
            region.stored += lanes.count * site.width * len(region.written) // len(region.data)
        if alike:
            _scatter_columns(tables, index, lanes)
        elif column:
            for table, elements in tables:
                for element, value in enumerate(elements):
                    table[:, index + element] = lanes.pick(value) if value.ndim else value
        else:
            index = lanes.pick(flat_index(group.batch, region, tables[0][0], index))
            for table, elements in tables:
                for element, value in enumerate(elements):
                    table.ravel()[element:][index] = lanes.pick(value) if value.ndim else value


def _scatter_columns(
    tables: list[tuple[np.ndarray, list[Value]]], index: Value, lanes: Lanes
) -> None:
    """A store to shared memory that is at the same addresses in every block."""
    threads = lanes.threads
    columns = spread(index, (1, lanes.shape[1]))[0, threads]
    for table, elements in tables:
        for element, value in enumerate(elements):
            if value.ndim and value.shape[1] > len(threads):
                value = value.take(threads, axis=1)
            table[:, columns + element] = value


def read_string(group: Group, instruction: Instruction, address: int) -> str:
    """The C string at `address`, as the group's first lane sees it."""
    site = Site(instruction, "", U8)
    ((region, offset, lanes),) = locate(group, site, np.int64(address), 0, False)
    row = at(group.batch.owners[region.space], lanes.first) if len(region.data) > 1 else 0
    text = region.data[row, int(offset) : region.size][: 1 << 20].tobytes().partition(b"\0")[0]
    locate(group, site, np.int64(address), len(text), False)
    return text.decode(errors="replace")
