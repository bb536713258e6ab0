"""The steps of as many warps as fit in a page, with every value already as text.

A column is one variable's text in each of the page's threads, or one text if they all agree. A stop
is a line with its variables' columns, and a path is the stops that some threads of a warp make.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.debugger.decoding import Bits, decode_bits
from gpulib.emulator.memory import WINDOW_BITS
from gpulib.emulator.ptx.debug_types import CType
from gpulib.emulator.values import Value
from gpulib.faults import Line, format_value
from gpulib.tracing.recording import Opening, Recording
from gpulib.tracing.steps import Segment, Track
from gpulib.tracing.touches import TracedArray

PLAIN_NUMBERS = ("int32", "uint32", "int64", "uint64", "float32", "float64")
SEGMENT_COST = 6  # a segment takes about as much room as so many values


class Warp(NamedTuple):
    track: Track
    row: int
    first: int  # thread


class Stepper(NamedTuple):
    tracks: list[dict[str, Any]]
    threads: np.ndarray  # those in the page, counted through the grid
    notes: list[str]


def make_stepper(
    recording: Recording,
    opening: Opening,
    arrays: list[TracedArray],
    line_key: Callable[[Line], int],
    budget: int,
) -> Stepper:
    """`budget` is about how many values the page may hold."""
    warps = list(_by_interest(recording, opening))
    costs = {track: _costs(track) for track in recording.tracks}
    chosen: dict[Track, list[Warp]] = {}
    room = budget
    for warp in warps:
        room -= sum(costs[warp.track])
        if room < 0 and chosen:
            break
        chosen.setdefault(warp.track, []).append(warp)
    notes, count = [], sum(map(len, chosen.values()))
    if count < len(warps):
        notes.append(
            f"This page holds {count:,} of the {len(warps):,} recorded warps. "
            "trace.view(block=..., thread=...) shows any other."
        )
    tracks, threads = [], []
    for track, its_warps in chosen.items():
        if sum(costs[track]) > budget:
            track = _shortened(track, costs[track], opening.segment, budget)
            notes.append("This page holds only some of the steps. trace.thread() has them all.")
        page = _TrackPage(track, sorted((warp.row, warp.first) for warp in its_warps))
        tracks.append(page.data(arrays, line_key, opening.segment))
        threads += tracks[-1]["threads"]
    return Stepper(tracks, np.array(threads), notes)


def _by_interest(recording: Recording, opening: Opening) -> Iterator[Warp]:
    """The opening warp, then each block's first and last, and then the others."""
    home, (home_row, thread) = recording.find(opening.position)
    firsts = list(range(0, home.threads, 32))
    rows = [(track, row) for track in recording.tracks for row in range(len(track.blocks))]
    order = [Warp(home, home_row, thread & ~31)]
    order += [Warp(*row, first) for first in (firsts[0], firsts[-1], *firsts) for row in rows]
    yield from dict.fromkeys(order)


def _fingerprint(bits: Bits) -> tuple[object, ...]:
    return bits.value.shape, bits.value.tobytes(), bits.known.shape, bits.known.tobytes()


def _costs(track: Track) -> list[int]:
    """For each segment, about how many values it adds for one warp."""
    costs, counted = [], set()
    for segment in track.segments:
        cost = 1 + 32 * len(segment.accesses) + SEGMENT_COST * segment.mask.ndim
        for bits in segment.snapshot.contents:
            if bits is not None and id(bits.value) not in counted:
                counted.add(id(bits.value))
                by_thread = bits.value.ndim and bits.value.shape[1] > 1
                words = -(-bits.value.shape[2] // 4) if bits.value.ndim == 3 else 1
                cost += words * (32 if by_thread else 1)
        costs.append(cost)
    return costs


def _shortened(track: Track, costs: list[int], wanted: Segment | None, budget: int) -> Track:
    """The first steps, and those around `wanted` or else the last ones."""
    totals = np.cumsum(costs)
    head = int(totals.searchsorted(budget // 2))
    end = len(costs)
    for position, segment in enumerate(track.segments):
        if segment is wanted and position >= head:
            end = int(totals.searchsorted(totals[position] + budget // 8, side="right"))
    start = max(head, min(int(totals.searchsorted(totals[end - 1] - budget // 2)), end - 1))
    segments = track.segments[:head] + track.segments[start:end]
    return replace(track, segments=segments, gap=head if start > head else None)


class _TrackPage:
    def __init__(self, track: Track, warps: list[tuple[int, int]]) -> None:
        self.track = track
        self.lanes = [
            (row, thread)
            for row, first in warps
            for thread in range(first, min(first + 32, track.threads))
        ]
        self.rows, self.threads = np.array(self.lanes).T
        self.columns: list[Any] = []
        self.column_numbers: dict[object, int] = {}

    def pick(self, value: Value) -> np.ndarray:
        if not value.ndim:
            return np.full(len(self.lanes), value)
        return value[self.rows % value.shape[0], self.threads % value.shape[1]]

    def data(
        self, arrays: list[TracedArray], line_key: Callable[[Line], int], opening: Segment | None
    ) -> dict[str, Any]:
        track = self.track
        taking_part = np.zeros((len(self.lanes), len(track.segments)), bool)
        for position, segment in enumerate(track.segments):
            taking_part[:, position] = self.pick(segment.mask) if segment.mask.ndim else True
        converges = not any(segment.mask.ndim for segment in track.segments)
        paths: list[list[Any]] = []
        path_numbers: dict[object, int] = {}
        path_of = []
        for (row, thread), segments in zip(self.lanes, taking_part, strict=True):
            is_whole_warp = thread | 31 < track.threads
            warp = is_whole_warp if converges else (row, thread // 32)
            key = warp, segments.tobytes()
            if key not in path_numbers:
                path_numbers[key] = len(paths)
                paths.append(self.path((row, thread), segments.nonzero()[0].tolist()))
            path_of.append(path_numbers[key])
        ends = sorted({step[0] for path in paths for step in path})
        return {
            "threads": [track.blocks[row] * track.threads + thread for row, thread in self.lanes],
            "pathOf": path_of,
            "paths": paths,
            "stops": {end: self.stop(track.segments[end], line_key) for end in ends},
            "accesses": {
                position: self.accesses(segment, arrays)
                for position, segment in enumerate(track.segments)
                if segment.accesses
            },
            "columns": self.columns,
            "opening": next((n for n in ends if track.segments[n] is opening), None),
        }

    def path(self, lane: tuple[int, int], positions: list[int]) -> list[Any]:
        """Each step's stop, active lanes as bits, segments with accesses, and if after a gap."""
        steps = []
        for step in self.track.join(positions):
            lanes = np.packbits(self.track.active_lanes(lane, step), bitorder="little")
            accessing = [n for n in step.segments if self.track.segments[n].accesses]
            active = int.from_bytes(lanes.tobytes(), "little")
            steps.append([step.segments[-1], active, accessing, int(step.follows_gap)])
        return steps

    def stop(self, segment: Segment, line_key: Callable[[Line], int]) -> dict[str, Any]:
        variables = {
            variable.name: self.column(variable.type, bits)
            for variable, bits in zip(*segment.snapshot, strict=True)
            if bits is not None
        }
        return {"stack": list(map(line_key, segment.stack)), "variables": list(variables.items())}

    def column(self, ctype: CType, bits: Bits) -> int:
        key = id(ctype), *_fingerprint(bits)
        if key not in self.column_numbers:
            self.column_numbers[key] = len(self.columns)
            texts = self.texts(ctype, bits)
            self.columns.append(texts if len(set(texts)) > 1 else texts[0])
        return self.column_numbers[key]

    def texts(self, ctype: CType, bits: Bits) -> list[str | None]:
        if not bits.value.ndim and not bits.known.ndim:
            return [self.text(ctype, bits, (0, 0))]
        is_number = len(ctype.fields) == 1 and not (ctype.is_struct or ctype.item)
        element = ctype.fields[0].element if is_number else ""
        if element in PLAIN_NUMBERS and bits.value.ndim < 3 and bits.value.itemsize == ctype.size:
            # Most values come this way, which is many times quicker than one by one.
            numbers = self.pick(bits.value).view(element).tolist()
            pairs = zip(numbers, self.pick(bits.known).tolist(), strict=True)
            return [format_value(number) if known else None for number, known in pairs]
        return [self.text(ctype, bits, lane) for lane in self.lanes]

    def text(self, ctype: CType, bits: Bits, lane: tuple[int, int]) -> str | None:
        value = decode_bits(bits, lane, ctype, self.track.pointers)
        return None if value is None else format_value(value)

    def accesses(self, segment: Segment, arrays: list[TracedArray]) -> list[dict[str, Any]]:
        """Each lane's byte offset from an array's first element, or None."""
        found = []
        for access in segment.accesses:
            addresses, active = self.pick(access.addresses), self.pick(access.mask)
            for number, array in enumerate(arrays):
                offsets = addresses - array.address
                near = active & (abs(offsets) < 1 << WINDOW_BITS - 2)
                if near.any():
                    found.append(
                        {
                            "array": number,
                            "verb": "wrote" if access.values else "read",
                            "width": access.width,
                            "offsets": np.ma.array(offsets, mask=~near).tolist(),
                        }
                    )
        return found
