"""Who last wrote, and who last read, each element of the arrays that a launch was given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.memory import OFF_CHIP, Region
from gpulib.emulator.observer import Observer
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import Lanes
from gpulib.faults import Line
from gpulib.runtime.launch import ArrayArgument
from gpulib.runtime.strided import c_strides
from gpulib.tracing.atomics import writing_lanes

MAX_ELEMENTS = 1 << 22  # of all mapped arrays together; each takes 14 bytes and a copy of itself
NOBODY = -1


class Touches(NamedTuple):
    """Each has the array's shape. A thread is counted through the grid, block after block."""

    writer: np.ndarray
    line: np.ndarray  # of the last write, as a position in `TracedArray.lines`
    writes: np.ndarray  # how many
    reader: np.ndarray
    contents: np.ndarray  # after the launch, with a last axis of bytes


@dataclass(frozen=True, eq=False)
class TracedArray:
    name: str
    dtype: str
    shape: tuple[int, ...]
    itemsize: int
    address: int
    strides: tuple[int, ...]
    touches: Touches | None  # None past the limit
    lines: Sequence[Line | None] = ()

    def address_of(self, index: tuple[int, ...]) -> int:
        return self.address + sum(i * stride for i, stride in zip(index, self.strides, strict=True))

    def addresses(self) -> np.ndarray:
        axes = np.indices(self.shape, sparse=True)
        return sum((i * s for i, s in zip(axes, self.strides, strict=True)), np.array(self.address))

    def numbers(self, data: np.ndarray) -> np.ndarray:
        """Elements from their bytes, which are the last axis. A struct's stay bytes."""
        data = np.ascontiguousarray(data)
        if self.dtype == "bfloat16":
            return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)[..., 0]
        is_number = self.dtype in np.sctypeDict and np.dtype(self.dtype).itemsize == self.itemsize
        return data.view(self.dtype if is_number else f"V{self.itemsize}")[..., 0]


class _Cells:
    """The part of a region that arguments cover, cut into cells of at most an element.

    An element has several where a narrower argument overlaps it, or in a struct of 12 bytes.
    """

    def __init__(self, region: Region, arrays: list[TracedArray]) -> None:
        self.region = region
        extents = [extent_of(array) for array in arrays]
        self.start = max(min(low for low, _ in extents), region.base)
        end = min(max(high for _, high in extents), region.base + region.size)
        steps = [step for array in arrays for step in (array.itemsize, *array.strides)]
        common = gcd(self.start, *steps, *(array.address for array in arrays))
        self.size = common & -common  # a power of two, so that no access ends halfway into another
        self.splits_elements = any(array.itemsize > self.size for array in arrays)
        self.accesses = 0
        self.count = -(-(end - self.start) // self.size)

    def allocate(self) -> None:
        # One more cell at each end takes the accesses outside the arguments.
        self.writer, self.reader = np.full((2, self.count + 2), NOBODY, np.int32)
        self.line = np.zeros(self.count + 2, np.uint16)
        self.bytes_written = np.zeros(self.count + 2, np.uint32)
        if self.splits_elements:  # the numbers of the accesses tell which of its cells came last
            self.written_at, self.read_at = np.zeros((2, self.count + 2), np.uint32)

    def cells_at(self, addresses: np.ndarray) -> np.ndarray:
        cells = addresses - (self.start - self.size) >> self.size.bit_length() - 1
        return np.minimum(np.maximum(cells, 0), self.count + 1)

    def reached_by(self, access: MemoryAccess, lanes: Lanes) -> Iterator[np.ndarray]:
        first = lanes.pick(access.offsets) + self.region.base
        for byte in range(0, access.site.width, self.size):
            yield self.cells_at(first + byte)

    def note_read(self, access: MemoryAccess) -> None:
        threads = access.lanes.pick(access.batch.state(_thread_numbers))
        self.accesses += 1
        for reached in self.reached_by(access, access.lanes):
            self.reader[reached] = threads
            if self.splits_elements:
                self.read_at[reached] = self.accesses

    def note_write(self, access: MemoryAccess, lanes: Lanes, line: int) -> None:
        threads = lanes.pick(access.batch.state(_thread_numbers))
        self.accesses += 1
        for reached in self.reached_by(access, lanes):
            self.writer[reached], self.line[reached] = threads, line
            np.add.at(self.bytes_written, reached, np.uint32(min(access.site.width, self.size)))
            if self.splits_elements:
                self.written_at[reached] = self.accesses

    def touches_of(self, array: TracedArray) -> Touches:
        addresses = array.addresses()
        written = read = self.cells_at(addresses)  # of an element's cells, the last to be so
        most_bytes = self.bytes_written[written]
        for byte in range(self.size, array.itemsize, self.size):
            cells = self.cells_at(addresses + byte)
            written = np.where(self.written_at[cells] >= self.written_at[written], cells, written)
            read = np.where(self.read_at[cells] >= self.read_at[read], cells, read)
            most_bytes = np.maximum(most_bytes, self.bytes_written[cells])
        memory = self.region.data[0]
        elements = np.lib.stride_tricks.sliding_window_view(memory, array.itemsize)
        contents = elements[np.clip(addresses - self.region.base, 0, len(elements) - 1)]
        writes = (-(-most_bytes.astype(np.int64) // self.size)).astype(np.uint32)
        parts = self.writer[written], self.line[written], writes, self.reader[read]
        return Touches._make(map(np.asarray, (*parts, contents.copy())))


def extent_of(array: TracedArray | ArrayArgument) -> tuple[int, int]:
    """The address of its first byte in memory, and the one after its last."""
    strides = array.strides or c_strides(array.shape, array.itemsize)
    reaches = [(length - 1) * step for length, step in zip(array.shape, strides, strict=True)]
    low = array.address + sum(reach for reach in reaches if reach < 0)
    return low, array.address + sum(reach for reach in reaches if reach > 0) + array.itemsize


class TouchRecorder(Observer):
    spaces = OFF_CHIP

    def __init__(self, arguments: Sequence[ArrayArgument]) -> None:
        self.arguments = arguments
        self.arrays: dict[TracedArray, Region] = {}
        self.cells: dict[Region, _Cells] = {}
        self.lines: dict[Line | None, int] = {}

    def start_launch(self, run: KernelRun) -> None:
        for argument in self.arguments:
            region = run.module.heap.find(argument.address)
            if region is not None and (array := _described(argument, region)):
                self.arrays[array] = region
        room = MAX_ELEMENTS
        for region in sorted(dict.fromkeys(self.arrays.values()), key=lambda each: each.size):
            inside = [array for array, its_region in self.arrays.items() if its_region is region]
            cells = _Cells(region, inside)
            needed = max(cells.count, sum(prod(array.shape) for array in inside))
            if needed <= room:
                cells.allocate()
                self.cells[region], room = cells, room - needed

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        cells = self.cells.get(access.region)
        if cells is None:
            return
        if access.reads:
            cells.note_read(access)
        if access.writes and (lanes := writing_lanes(access)).count:
            line = self.line_of(group, access)
            cells.note_write(access, lanes, self.lines.setdefault(line, len(self.lines)))

    def line_of(self, group: Group, access: MemoryAccess) -> Line | None:
        return group.line(access.site.instruction)

    def results(self) -> list[TracedArray]:
        found = []
        for array, region in self.arrays.items():
            if cells := self.cells.get(region):
                array = replace(array, touches=cells.touches_of(array))
            found.append(array)
        return found


def _thread_numbers(batch: Batch) -> np.ndarray:
    threads = batch.shape[1]
    return (batch.blocks[:, None] * threads + np.arange(threads)).astype(np.int32)


def _described(argument: ArrayArgument, region: Region) -> TracedArray | None:
    """A bare pointer stands for the bytes from there to the end of its allocation."""
    name, address, dtype, shape, itemsize, strides = argument[:6]
    if not dtype:
        dtype, shape, itemsize = "uint8", (region.base + region.size - address,), 1
    if min(shape, default=1) <= 0:
        return None
    strides = tuple(strides or c_strides(shape, itemsize))
    return TracedArray(name, dtype, tuple(shape), itemsize, address, strides, None)
