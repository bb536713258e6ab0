"""All that was recorded of a launch. It is plain data, so it can be pickled."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from operator import index as as_index
from typing import Any, NamedTuple

from gpulib.emulator.debugger.rerun import flat_number
from gpulib.emulator.values import Lane, coordinate, spread
from gpulib.faults import Dim3, Fault, Line, format_value
from gpulib.tracing.steps import Segment, Track
from gpulib.tracing.touches import TracedArray


class LineNumber(int):
    """A line's number, which also has the `file`, `number` and `text` of a fault's lines."""

    file: str
    number: int
    text: str

    def __new__(cls, number: int, file: str = "", text: str = "") -> LineNumber:
        self = super().__new__(cls, number)
        self.number, self.file, self.text = int(number), file, text
        return self

    def as_line(self) -> Line:
        return Line(self.file, self.number, self.text)


class MemoryRow(NamedTuple):
    line: LineNumber
    space: str  # "global" or "shared"
    requests: int
    sectors: int | None
    wavefronts: int | None
    ideal: int


class Position(NamedTuple):
    """A block's number and a thread's, with x running fastest."""

    block: int
    thread: int


class Opening(NamedTuple):
    """The thread that a view opens at, and the last segment of the step; None if it has none."""

    position: Position
    segment: Segment | None
    fault: Fault | None  # if that step is a fault's or a warning's


@dataclass(eq=False)
class Recording:
    kernel: str
    grid: Dim3
    block: Dim3
    fault: Fault | None
    warnings: tuple[Fault, ...]
    notes: tuple[str, ...]
    tracks: list[Track]
    arrays: list[TracedArray]
    rows: list[MemoryRow]
    lines: dict[Line | None, LineNumber]  # the emulator's, as the user knows them
    sources: dict[str, str]  # by the `file` of those

    @property
    def blocks(self) -> list[int]:
        return sorted(number for track in self.tracks for number in track.blocks)

    def position(self, block: Any, thread: Any) -> Position:
        return Position(
            number_of("block", block, self.grid), number_of("thread", thread, self.block)
        )

    def find(self, position: Position) -> tuple[Track, Lane]:
        for track in self.tracks:
            if position.block in track.blocks:
                return track, (track.blocks.index(position.block), position.thread)
        block, *recorded = (
            format_place(index_of(number, self.grid), self.grid)
            for number in (position.block, *self.blocks[:8])
        )
        raise ValueError(
            f"the steps of block {block} were not recorded (recorded: {', '.join(recorded)}). "
            f"Trace again with blocks=[{block}]."
        )

    def opening(self, wanted: Position | None = None) -> Opening | None:
        """At the fault or the first warning, if there is one, and else at a thread's first step."""
        fault = self.fault or next((each for each in self.warnings if each.thread), None)
        at_fault = fault and self.opening_at(fault)
        if at_fault and wanted in (None, at_fault.position):
            return at_fault
        if wanted is None and not self.blocks:
            return None
        wanted = wanted or Position(self.blocks[0], 0)
        return Opening(wanted, next(iter(self.ends_of_steps(wanted)), None), None)

    def ends_of_steps(self, position: Position) -> list[Segment]:
        track, lane = self.find(position)
        return [track.segments[step.segments[-1]] for step in track.steps_of(lane)]

    def opening_at(self, fault: Fault) -> Opening | None:
        if not (
            fault.block and fault.thread and flat_number(fault.block, self.grid) in self.blocks
        ):
            return None

        def is_on_line(segment: Segment) -> bool:
            line, wanted = self.lines[segment.stack[-1]], fault.cuda_line
            return wanted is not None and (line.file, line.number) == (wanted.file, wanted.number)

        position = self.position(fault.block, fault.thread)
        track, lane = self.find(position)
        if not any(map(is_on_line, self.ends_of_steps(position))):
            # A thread that went round a barrier was never there. Show one that waits at it.
            for segment in filter(is_on_line, reversed(track.segments)):
                there = spread(segment.mask, (len(track.blocks), track.threads))[lane[0]]
                if there.any():
                    position = Position(position.block, int(there.argmax()))
                    break
        known = {(name, format_value(value)) for name, value in (fault.variables or {}).items()}

        def likeness(segment: Segment) -> int:
            """A NaN is made some turns of a loop before the run stops. Its variables tell which."""
            variables = segment.snapshot.of_lane((lane[0], position.thread), track.pointers)
            return sum((name, format_value(value)) in known for name, value in variables.items())

        ends = self.ends_of_steps(position)[::-1]
        if on_line := list(filter(is_on_line, ends)):
            if fault is not self.fault:  # the run went on, and a warning is of the first time
                on_line.reverse()
            return Opening(position, max(on_line, key=likeness), fault)
        return Opening(position, next(iter(ends), None), None)


def number_of(what: str, index: Any, extent: Dim3) -> int:
    """A block or a thread as the user gave it, checked."""
    if isinstance(index, tuple | list) and 1 <= len(index) <= 3:
        x, y, z = map(as_index, (*index, 0, 0)[:3])
        if all(0 <= part < size for part, size in zip((x, y, z), extent, strict=True)):
            return flat_number((x, y, z), extent)
    elif not hasattr(index, "__index__"):
        raise TypeError(f"{what} is {index!r}. Give a number, or a tuple of up to three.")
    elif 0 <= as_index(index) < prod(extent):
        return as_index(index)
    whole = "grid" if what == "block" else "block"
    raise ValueError(f"{what} {index!r} is outside the {whole} of {format_extent(extent)}.")


def index_of(number: int, extent: Dim3) -> Dim3:
    x, y, z = (int(coordinate(number, extent, axis)) for axis in range(3))
    return x, y, z


def format_place(index: Dim3, extent: Dim3) -> str:
    """A block or a thread. The extent picks the notation, so that all of a launch's share one."""
    return str(tuple(index)) if prod(extent[1:]) > 1 else str(index[0])


def format_extent(extent: Dim3) -> str:
    sizes = list(extent)
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes.pop()
    return " × ".join(map(str, sizes))
