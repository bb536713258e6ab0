"""Records the lines that the chosen blocks run, with their variables, and retells one thread's.

Threads run in groups, so one record, a segment, serves all that ran a piece of a line together.
A thread's steps are the segments that it took part in, joined up where they continue one line.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.debugger.decoding import PointerNames
from gpulib.emulator.debugger.hooks import View, hooks_of
from gpulib.emulator.debugger.variables import Followed, VariableFollower, VariableValues
from gpulib.emulator.group import Group
from gpulib.emulator.undefined import Stack
from gpulib.emulator.values import Lane, Value, at, compact
from gpulib.faults import Fault
from gpulib.tracing.atomics import writing_lanes

MAX_BYTES = 64 << 20  # for the steps of one trace
OBJECT_BYTES = 300  # about what Python adds to a segment, and to each new value in it


class Access(NamedTuple):
    """A load or a store, in global memory."""

    mask: Value
    addresses: Value
    width: int
    values: list[Value]  # a store's, one for each element of a vector; none for a load


class Segment(NamedTuple):
    view: View
    stack: Stack
    mask: Value
    snapshot: VariableValues
    accesses: tuple[Access, ...]
    nbytes: int

    @property
    def stores(self) -> list[Access]:
        return [access for access in self.accesses if access.values]


class JoinedStep(NamedTuple):
    segments: list[int]  # their positions in the track; the last has the variables
    follows_gap: bool


@dataclass(eq=False)
class Track:
    """The segments of some blocks that ran together. Past its limit it loses the middle ones."""

    blocks: list[int]
    threads: int
    limit: float
    pointers: PointerNames
    segments: list[Segment] = field(default_factory=list)
    gap: int | None = None  # the position before which some are missing
    latest: deque[Segment] = field(default_factory=deque)
    nbytes: int = 0

    def add(self, segment: Segment) -> None:
        self.nbytes += segment.nbytes
        if self.nbytes <= self.limit / 2 and not self.latest:
            self.segments.append(segment)
            return
        self.latest.append(segment)
        while self.nbytes > self.limit and len(self.latest) > 1:
            self.nbytes -= self.latest.popleft().nbytes
            self.gap = len(self.segments)

    def close(self) -> None:
        self.segments += self.latest
        self.latest.clear()

    def taking_part(self, lane: Lane) -> list[int]:
        return [n for n, segment in enumerate(self.segments) if at(segment.mask, lane)]

    def join(self, positions: list[int]) -> list[JoinedStep]:
        """A thread's steps, from its segments. A loop within one line has a step for each turn."""
        steps: list[JoinedStep] = []
        stack: Stack = ()
        seen: set[View] = set()
        calling: dict[Stack, list[int]] = {}  # the segments of lines that wait for a call
        previous = -1
        for position in positions:
            segment = self.segments[position]
            follows_gap = self.gap is not None and previous < self.gap <= position
            if follows_gap:
                calling.clear()
            if segment.stack == stack and segment.view not in seen and not follows_gap:
                steps[-1].segments.append(position)
            elif segment.view.only_continues:
                continue
            else:
                # A line that has only got as far as a call has its step after the call's.
                is_call = steps and not follows_gap and _is_inside(segment.stack, stack)
                if is_call and not any(self.segments[each].stores for each in steps[-1].segments):
                    calling[stack], follows_gap = steps.pop()
                steps.append(JoinedStep([*calling.pop(segment.stack, []), position], follows_gap))
                for finished in [each for each in calling if not _is_inside(segment.stack, each)]:
                    del calling[finished]
                stack, seen = segment.stack, set()
            seen.add(segment.view)
            previous = position
        return steps

    def steps_of(self, lane: Lane) -> list[JoinedStep]:
        return self.join(self.taking_part(lane))

    def active_lanes(self, lane: Lane, step: JoinedStep) -> np.ndarray:
        """Which lanes of a thread's warp ran a step's line with it.

        Any part of the line counts, since lanes part within one at `?:`, `&&` or `switch`.
        """
        row, first = lane[0], lane[1] & ~31
        together = np.zeros(min(32, self.threads - first), bool)
        for position in step.segments:
            view, mask = self.segments[position].view, self.segments[position].mask
            if view.only_continues:
                continue
            if not mask.ndim or mask.shape[1] == 1:  # the whole block
                return np.ones_like(together)
            together |= mask[row % len(mask), first : first + 32]
        return together


def _is_inside(inner: Stack, outer: Stack) -> bool:
    return len(inner) > len(outer) and inner[: len(outer)] == outer


class StepRecorder(VariableFollower):
    spaces = ("local", "global", "host")

    def __init__(self, blocks: Collection[int], bytes_for_a_block: float) -> None:
        super().__init__(blocks)
        self.bytes_for_a_block = bytes_for_a_block
        self.tracks: list[Track] = []
        self.open: dict[Followed, Track] = {}
        self.accesses: dict[Followed, list[Access]] = {}  # those of lines that are under way
        self.counted: dict[object, object] = {}  # each variable's last value

    def start_batch(self, batch: Batch) -> None:
        super().start_batch(batch)
        if followed := self.followed.get(batch):
            blocks = batch.blocks[followed.rows].tolist()
            limit = self.bytes_for_a_block * len(blocks)
            self.open[followed] = Track(blocks, batch.shape[1], limit, self.pointers)
            self.accesses[followed] = []
            self.tracks.append(self.open[followed])

    def end_batch(self, batch: Batch) -> None:
        if followed := self.followed.get(batch):
            self.open.pop(followed).close()
            del self.accesses[followed]
        super().end_batch(batch)

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        super().after_access(group, access)
        followed = self.followed.get(group.batch)
        if followed is None or access.region.space not in ("global", "host"):
            return
        taking_part, width = followed.select(access.lanes.mask), access.site.width
        addresses = compact(followed.select(access.offsets), taking_part) + access.region.base
        if access.reads and (mask := followed.select(access.lanes.mask)).any():
            self.accesses[followed].append(Access(mask, addresses, width, []))
        if access.writes and (mask := followed.select(writing_lanes(access).mask)).any():
            values = [compact(followed.select(value), mask) for value in access.peek()]
            self.accesses[followed].append(Access(mask, addresses, width, values))

    def line_ended(self, group: Group, followed: Followed, mask: Value, view: View) -> None:
        snapshot = followed.snapshot(view, group.program, group.depth)
        nbytes = OBJECT_BYTES + mask.nbytes
        for variable, bits in zip(*snapshot, strict=True):
            if bits is not None and self.counted.get(variable) is not bits.value:
                self.counted[variable] = bits.value
                nbytes += OBJECT_BYTES + bits.value.nbytes + bits.known.nbytes
        accesses = self.take_accesses(followed, mask)
        for access in accesses:
            nbytes += OBJECT_BYTES + sum(each.nbytes for each in (access.addresses, *access.values))
        stack = view.stack
        for frame in reversed(group.callers):
            if call := hooks_of(frame.program).views[frame.instruction]:
                stack = call.stack + stack
        self.open[followed].add(Segment(view, stack, mask, snapshot, accesses, nbytes))

    def take_accesses(self, followed: Followed, mask: Value) -> tuple[Access, ...]:
        """Those of these lanes. Others may be in a library's function, with their line unended."""
        pending = self.accesses[followed]
        if not pending:
            return ()
        theirs = (access._replace(mask=access.mask & mask) for access in pending)
        others = (access._replace(mask=access.mask & ~mask) for access in pending)
        self.accesses[followed] = [access for access in others if access.mask.any()]
        return tuple(access for access in theirs if access.mask.any())

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        """The line that was under way becomes a last step."""
        followed, named = self.followed.get(batch), (fault.cuda_line, fault.other_line)
        for group in batch.groups_at_fault() if followed else []:
            for there in map(group.caller, range(group.depth + 1)):
                program, code = there.program, there.block.code
                if there is not group:
                    code = [there.place.instruction]
                views = filter(None, (hooks_of(program).views[each] for each in reversed(code)))
                view = next((each for each in views if each.stack[-1] in named), None)
                if view and followed:
                    self.line_ended(there, followed, followed.select(group.lanes.mask), view)
                    break
        return fault
