"""Runs some blocks of a launch together.

Threads at the same place form a group, which has registers of its own. At a branch a group splits.
Basic blocks are ranked so that a join comes after both of its arms, and the group with the lowest
rank always runs first. That alone makes the parts reconverge:

    rank 0:  if (t < 16)       32 threads split: 16 go to rank 1, and 16 to rank 2
    rank 1:      x = f(t);     these run first, and then queue at rank 3
    rank 2:  else x = 0;       rank 2 is now the lowest, so these run before anyone goes on
    rank 3:  out[t] = x;       the two groups merge, each lane keeping its own x

A group in a loop may be waiting for a thread of a higher rank, as at a lock. So after some turns it
rests, until the others have had theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import or_
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpulib.emulator.group import CodePosition, Group, Stack
from gpulib.emulator.memory import ON_CHIP_LIMIT, ON_CHIP_WINDOWS, Region, on_chip_base
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Variable
from gpulib.emulator.special import RESERVED
from gpulib.emulator.values import Lane, Lanes, Value, blocks_of, choose, lazy
from gpulib.faults import EmulatorRefusal, Fault

if TYPE_CHECKING:
    from gpulib.emulator.run import KernelRun

PATIENCE = 4096  # turns of a loop before other threads get theirs
PAUSE = 8 * PATIENCE  # and before other blocks do, if no thread has left it meanwhile
POLL = PATIENCE // 2  # what a turn counts for in a loop that polls

State = TypeVar("State")


@dataclass(slots=True)
class Spin:
    """How a loop is getting on. While threads keep leaving it, it is not waiting for anyone."""

    lanes: int  # that went round it last time
    fewest: int  # that ever have
    toward_rest: int = 0
    toward_pause: int = 0

    def count_turn(self, loop: BasicBlock, lanes: int) -> None:
        if lanes < self.lanes:
            self.toward_rest = 0
        if lanes < self.fewest:
            self.toward_pause, self.fewest = 0, lanes
        self.lanes = lanes
        self.toward_rest += POLL if loop.polls else 1
        self.toward_pause += POLL if loop.polls_global else 1


class Batch:
    """`blocks` are the numbers of its blocks in the grid, with x running fastest.

    `first` is how many blocks of the launch started before them.
    """

    def __init__(self, run: KernelRun, blocks: np.ndarray, first: int) -> None:
        self.run: KernelRun = run
        self.blocks, self.first = blocks, first
        self.observers = run.observers
        self.heap = run.module.heap
        self.shape: tuple[int, int] = (len(blocks), prod(run.block))
        self.on_chip: dict[int, Region] = {}  # by window
        self.placed: dict[object, Region] = {}
        self.ready: dict[CodePosition, Group] = {}
        self.waiting: dict[CodePosition, Group] = {}  # at a collective
        self.resting: dict[CodePosition, Group] = {}  # gave way in a loop
        self.in_step = True  # no group has yet been let past one that was behind it
        self.running: Group | None = None
        self._spins: dict[BasicBlock, Spin] = {}
        self._may_pause = self._pausing = False
        self._states: dict[object, Any] = {}

    def state(self, kind: Callable[[Batch], State]) -> State:
        """This batch's one instance of a class, in which an observer or a rule keeps its state."""
        if kind not in self._states:
            self._states[kind] = kind(self)
        return self._states[kind]

    def close(self) -> None:
        """Break the cycles that would keep shared memory until the next garbage collection."""
        self._states.clear()
        self.running = None

    @lazy
    def block_numbers(self) -> Value:
        return self.blocks[0] if len(self.blocks) == 1 else self.blocks[:, None]

    @lazy
    def rows(self) -> np.ndarray:
        """Each lane's block, counted within the batch."""
        return np.arange(self.shape[0])[:, None]

    @lazy
    def lane_numbers(self) -> np.ndarray:
        return np.arange(prod(self.shape)).reshape(self.shape)

    def copy_seen(self, region: Region) -> np.ndarray:
        """Which copy of a shared or local variable each lane sees."""
        return self.rows if region.space == "shared" else self.lane_numbers

    def address_of(self, variable: Variable, depth: int) -> int:
        """Where a shared or local variable or a kernel parameter lies. It is made on first use."""
        space, size = variable.space, variable.size
        key: object = (variable, depth) if space == "local" else variable
        if space == "shared" and not size:
            key, size = "dynamic", self.run.dynamic_shared
        if key not in self.placed:
            window = len(self.placed) + 1
            if window not in ON_CHIP_WINDOWS:
                limit = len(ON_CHIP_WINDOWS)
                raise EmulatorRefusal(
                    f"the emulator holds {limit} shared and local arrays at most."
                )
            if size > ON_CHIP_LIMIT:
                raise EmulatorRefusal(
                    f"the emulator cannot hold the {size:,} bytes of `{variable.name}`."
                )
            copies = {"shared": self.shape[0], "local": prod(self.shape), "param": 1}[space]
            region = Region(on_chip_base(window), size, space, variable.name, copies)
            region.align = variable.align
            if variable is RESERVED:
                region.written, region.internal = None, True
            elif space == "param":
                start = self.run.kernel.program.function.offsets[variable.name]
                region.data[0, :size] = np.frombuffer(self.run.parameters, np.uint8, size, start)
                region.written = None
            self.placed[key] = self.on_chip[window] = region
        return self.placed[key].base

    def schedule(self, may_pause: bool) -> bool:
        """Run until every thread has ended, or until some seem to wait for other blocks (False)."""
        program, ready = self.run.kernel.program, self.ready
        steps_of = self.run.module.steps(self.observers.classes)
        if not self._pausing:
            frame = program.new_frame(self, 0)
            self.enqueue(Group(self, Lanes(self.shape), program, program.blocks[0], frame))
        self._may_pause, self._pausing = may_pause, False
        while ready or self.wake():
            group = self.running = ready.pop(min(ready))
            block = group.block
            while True:
                registers = group.registers
                for step in steps_of[block]:
                    step(registers, group)
                block = block.end(group)
                if block is None:
                    break
                group.block = block
                if ready and group.position >= min(ready):
                    self.enqueue(group)
                    break
            if self._pausing:
                return False
        self.running = None
        return True

    def living_blocks(self) -> int:
        living = reduce(or_, (blocks_of(group.lanes.mask) for group in self.others()))
        return Lanes((self.shape[0], 1), living).count

    def enqueue(self, group: Group, queue: dict[CodePosition, Group] | None = None) -> None:
        present = (self.ready if queue is None else queue).setdefault(group.position, group)
        if present is not group:
            present.absorb(group)

    def send(self, group: Group, lanes: Lanes, block: BasicBlock) -> None:
        """Let some of a group's lanes go their own way, from `block`."""
        if group.callers or not block.code or block.code[0].name not in ("ret", "exit"):
            part = group.part(lanes)
            part.block = block
            self.enqueue(part)

    def repeat(self, group: Group) -> BasicBlock | None:
        """Go round a loop, unless its threads may be waiting for others to run."""
        loop, head = group.block, group.block.successors[0]
        self.observers.loop_turn(group)
        spin = self._spins.get(loop)
        if spin is None:
            spin = self._spins[loop] = Spin(group.lanes.count, group.lanes.count)
        spin.count_turn(loop, group.lanes.count)
        if spin.toward_pause >= PAUSE and self._may_pause:
            spin.toward_pause, self._pausing = 0, True
        if not (self.ready or self.waiting or self.resting):
            spin.toward_rest = 0
        if spin.toward_rest >= PATIENCE:
            group.block, spin.toward_rest, self.in_step = head, 0, False
            self.enqueue(group, self.resting)
        elif self._pausing:
            group.block = head
            self.enqueue(group)
        else:
            return head
        return None

    def others(self) -> Iterator[Group]:
        for queue in (self.ready, self.waiting, self.resting):
            yield from queue.values()

    def arrive(self, group: Group) -> BasicBlock | None:
        """A group reaches a collective: a barrier, or an instruction for a whole warp."""
        if self.waiting and (earlier := self.waiting.pop(group.position, None)):
            group.absorb(earlier)
        self.meet([group])
        return None

    def meet(self, groups: list[Group], forced: bool = False) -> None:
        """Carry out a collective for the lanes that lack nobody, and leave the rest waiting."""
        host = self.running = groups[0]
        collective, present = host.block.collective, host.lanes
        inputs = [read(host.registers) for read in collective.inputs]
        for group in groups[1:]:
            theirs = [read(group.registers) for read in group.block.collective.inputs]
            inputs = [choose(group.lanes.mask, a, b) for a, b in zip(theirs, inputs, strict=True)]
            present |= group.lanes
        absent = np.False_
        if not present.full:
            absent = reduce(or_, (group.lanes.mask for group in self.others()), absent)
        party = host.part(present)
        complete = np.True_ if forced else collective.complete(party, absent, *inputs)
        if complete is not np.True_:
            party.lanes = present.where(complete)
        results = collective.perform(party, *inputs) if party.lanes.count else []
        for group in groups:
            if party.lanes.count < present.count:
                left = group.lanes.where(~complete)
                if left.count:
                    self.enqueue(group.part(left), self.waiting)
                group.lanes = group.lanes.where(complete)
            if group.lanes.count:
                self.finish_collective(group, results)

    def finish_collective(self, group: Group, results: list[Value]) -> None:
        collective = group.block.collective
        watchers = self.run.module.steps(self.observers.classes).watchers_of(group.block)
        for position in watchers:
            self.observers.members[position].before_step(group, collective.instruction)
        for slot, value in zip(collective.targets, results, strict=False):
            group.registers[slot] = value
        for position in watchers:
            self.observers.members[position].after_step(group, collective.instruction)
        group.block = group.block.successors[0]
        self.enqueue(group)

    def wake(self) -> bool:
        """Find more to run when no group is ready. False when all threads have ended."""
        for positions in self.waiting_families():
            self.meet([self.waiting.pop(position) for position in positions])
        while self.resting:
            self.enqueue(self.resting.popitem()[1])
        if self.waiting and not self.ready:
            self.observers.stuck(self)
            self.force()
        return bool(self.ready)

    def force(self) -> None:
        """Go on after a deadlock that is allowed: part of a warp first, or else every barrier."""
        in_warp = [
            at for at, group in self.waiting.items() if not group.block.collective.block_wide
        ]
        if in_warp:
            self.meet([self.waiting.pop(min(in_warp))], forced=True)
            return
        groups = [self.waiting.pop(position) for position in sorted(self.waiting)]
        everyone = groups[0].part(reduce(or_, (group.lanes for group in groups)))
        self.observers.sync_block(everyone, everyone.block.code[0])
        for group in groups:
            self.meet([group], forced=True)

    def waiting_families(self) -> list[list[CodePosition]]:
        families: dict[object, list[CodePosition]] = {}
        for position, group in self.waiting.items():
            families.setdefault(group.block.collective.family, []).append(position)
        return list(families.values())

    def fault(self, kind: str, message: str, stack: Stack, lane: Lane, **fields: Any) -> Fault:
        row, thread = lane
        fields["block"] = self.run.block_index(int(self.blocks[row]))
        fields["thread"] = self.run.thread_index(thread)
        if stack:
            fields |= {"cuda_line": stack[-1], "cuda_stack": stack}
        return Fault(kind, message, **fields)

    def position(self) -> Fault:
        message = "the kernel was still running"
        group = self.running
        if group is None:
            return self.fault("timeout", message, (), (0, 0))
        block, lanes = group.block, group.lanes
        code = block.code or block.successors[0].code
        stack = group.stack(code[-1]) if code else ()
        return self.fault("timeout", message, stack, lanes.first if lanes.count else (0, 0))
