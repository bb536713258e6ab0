"""What `gpulib.trace` returns."""

from __future__ import annotations

from math import prod
from operator import index as as_index
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.values import at, spread
from gpulib.faults import Dim3
from gpulib.tracing.arguments import Arguments
from gpulib.tracing.recording import LineNumber, MemoryRow, Position, Recording, index_of
from gpulib.tracing.steps import Store, Track
from gpulib.tracing.touches import NOBODY, TracedArray
from gpulib.tracing.view import TraceView


class Step(NamedTuple):
    line: LineNumber
    variables: dict[str, Any]  # after the line
    lanes: tuple[int, ...]  # those of the thread's warp that ran the line with it
    callers: tuple[LineNumber, ...]  # outermost first


class Write(NamedTuple):
    block: Dim3
    thread: Dim3
    line: LineNumber | None
    value: Any


class Trace:
    """One launch.

    `fault` is what stopped it, and `warnings` are the faults that were allowed. `blocks` are those
    whose steps were recorded, and `notes` say what was left out.
    """

    def __init__(self, recording: Recording, arguments: Arguments) -> None:
        self._recording, self._arguments = recording, arguments
        self.kernel, self.grid, self.block = recording.kernel, recording.grid, recording.block
        self.fault, self.warnings, self.notes = recording.fault, recording.warnings, recording.notes
        self.blocks = [index_of(number, self.grid) for number in recording.blocks]

    def thread(self, block: Any = 0, thread: Any = 0) -> list[Step]:
        """A thread's steps in order. Each index is a tuple, or a number with x running fastest."""
        track, lane = self._recording.find(self._recording.position(block, thread))
        steps = []
        for step in track.steps_of(lane):
            last = track.segments[step.segments[-1]]
            *callers, line = (self._recording.lines[line] for line in last.stack)
            variables = last.snapshot.of_lane(lane, track.pointers)
            lanes = track.active_lanes(lane, step).nonzero()[0].tolist()
            steps.append(Step(line, variables, tuple(lanes), tuple(callers)))
        return steps

    def writer(self, array: Any, index: Any) -> Write | None:
        """The last write to an element, or None. `array` is an argument, or its name."""
        found = self._array(array)
        index = _element(found, index)
        if found.touches is None:
            return self._recorded_writer(found, index)
        writer = int(found.touches.writer[index])
        if writer == NOBODY:
            return None
        line = self._recording.lines.get(found.lines[found.touches.line[index]])
        value = found.numbers(found.touches.contents[index]).item()
        return self._write(Position(*divmod(writer, prod(self.block))), line, value)

    def memory(self) -> list[MemoryRow]:
        """Estimates for the optimised build: a row for each line and memory space."""
        return list(self._recording.rows)

    def view(
        self, *parts: str, block: Any = None, thread: Any = None, array: Any = None
    ) -> TraceView:
        """To display only some of "steps", "maps" and "memory", one array, or another thread."""
        position = None
        if block is not None or thread is not None:
            position = self._recording.position(block or 0, thread or 0)
        arrays = self._recording.arrays if array is None else [self._array(array)]
        return TraceView(self._recording, parts, position, arrays)

    def __repr__(self) -> str:
        return repr(self.view())

    def _repr_html_(self) -> str:
        return self.view()._repr_html_()

    def _write(self, position: Position, line: LineNumber | None, value: Any) -> Write:
        block, thread = index_of(position.block, self.grid), index_of(position.thread, self.block)
        return Write(block, thread, line, value)

    def _array(self, wanted: Any) -> TracedArray:
        arrays = self._recording.arrays
        if isinstance(wanted, str):
            found = [array for array in arrays if array.name == wanted]
        else:
            found = self._arguments.matching(wanted)
        if len({(array.address, array.strides) for array in found}) == 1:
            return found[0]
        names = ", ".join(repr(array.name) for array in found or arrays) or "none"
        problem = "could be several of" if found else "is not among"
        raise ValueError(f"that array {problem} this launch's. Give one by name: {names}.")

    def _recorded_writer(self, array: TracedArray, index: tuple[int, ...]) -> Write:
        """For an array that is too large for a map, from the recorded steps."""
        for track in reversed(self._recording.tracks):
            for segment in reversed(track.segments):
                for store in reversed(segment.stores):
                    if found := _store_at(track, store, array, array.address_of(index)):
                        position, value = found
                        return self._write(
                            position, self._recording.lines[segment.stack[-1]], value
                        )
        raise ValueError(
            f"`{array.name}` is too large to have a map, and no recorded step wrote that element. "
            "Trace again with its block in `blocks`, or with smaller arrays."
        )


def _store_at(
    track: Track, store: Store, array: TracedArray, address: int
) -> tuple[Position, Any] | None:
    width = sum(value.itemsize for value in store.values)
    covers = (store.addresses <= address) & (address + array.itemsize <= store.addresses + width)
    rows, threads = spread(store.mask & covers, (len(track.blocks), track.threads)).nonzero()
    if not rows.size:
        return None
    lane = int(rows[-1]), int(threads[-1])
    shape = len(track.blocks), track.threads
    data = b"".join(spread(value, shape)[lane].tobytes() for value in store.values)
    element = np.frombuffer(data, np.uint8, array.itemsize, address - at(store.addresses, lane))
    return Position(track.blocks[lane[0]], lane[1]), array.numbers(element).item()


def _element(array: TracedArray, index: Any) -> tuple[int, ...]:
    """An index for each axis. One number counts through the whole array, in C order."""
    is_flat = not isinstance(index, tuple | list)
    parts, shape = ([index], (prod(array.shape),)) if is_flat else (index, array.shape)
    pairs = list(zip(map(as_index, parts), shape, strict=False))
    if len(parts) != len(shape) or not all(-size <= part < size for part, size in pairs):
        raise IndexError(f"`{array.name}` has the shape {array.shape}, and no element {index!r}.")
    whole = tuple(part % size for part, size in pairs)
    return tuple(map(int, np.unravel_index(whole[0], array.shape))) if is_flat else whole
