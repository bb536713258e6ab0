"""What `gpulib.trace` returns."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from operator import index as as_index
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.values import at, spread
from gpulib.faults import Dim3
from gpulib.tracing.arguments import Arguments
from gpulib.tracing.recording import LineNumber, MemoryRow, Position, Recording, index_of
from gpulib.tracing.steps import Access, Track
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
        last: Write | None = None
        data: dict[int, int] = {}  # the element's bytes, which may have come from several stores
        for piece in _pieces(self._recording, array.address_of(index), array.itemsize):
            last = last or self._write(piece.position, piece.line, None)
            data = piece.data | data
            if len(data) == array.itemsize:
                element = np.array([data[byte] for byte in range(array.itemsize)], np.uint8)
                return last._replace(value=array.numbers(element).item())
        if last:
            return last
        raise ValueError(
            f"`{array.name}` is too large to have a map, and no recorded step wrote that element. "
            "Trace again with its block in `blocks`, or with smaller arrays."
        )


class _Piece(NamedTuple):
    """What one thread's store put into an element."""

    position: Position
    line: LineNumber
    data: dict[int, int]  # bytes, by their place in the element


def _pieces(recording: Recording, address: int, size: int) -> Iterator[_Piece]:
    """The recorded stores to any of an element's bytes, the last first."""
    for track in reversed(recording.tracks):
        for segment in reversed(track.segments):
            for store in reversed(segment.stores):
                for position, data in _bytes_stored(track, store, address, size):
                    yield _Piece(position, recording.lines[segment.stack[-1]], data)


def _bytes_stored(
    track: Track, store: Access, address: int, size: int
) -> Iterator[tuple[Position, dict[int, int]]]:
    shape = len(track.blocks), track.threads
    overlaps = (store.addresses < address + size) & (address < store.addresses + store.width)
    for row, thread in np.argwhere(spread(store.mask & overlaps, shape))[::-1].tolist():
        stored = b"".join(spread(value, shape)[row, thread].tobytes() for value in store.values)
        placed = enumerate(stored, at(store.addresses, (row, thread)) - address)
        inside = {place: byte for place, byte in placed if 0 <= place < size}
        yield Position(track.blocks[row], thread), inside


def _element(array: TracedArray, index: Any) -> tuple[int, ...]:
    """An index for each axis. One number counts through the whole array, in C order."""
    is_flat = not isinstance(index, tuple | list)
    parts, shape = ([index], (prod(array.shape),)) if is_flat else (index, array.shape)
    pairs = list(zip(map(as_index, parts), shape, strict=False))
    if len(parts) != len(shape) or not all(-size <= part < size for part, size in pairs):
        raise IndexError(f"`{array.name}` has the shape {array.shape}, and no element {index!r}.")
    whole = tuple(part % size for part, size in pairs)
    return tuple(map(int, np.unravel_index(whole[0], array.shape))) if is_flat else whole
