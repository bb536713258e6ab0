"""Runs some blocks of a launch together.

Threads at the same place form a group, which has registers of its own. At a branch a group splits,
and the part that is furthest behind runs first, so the parts meet again and merge.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpulib.emulator.checks.races import History, Order
from gpulib.emulator.memory import ON_CHIP_WINDOWS, Region, on_chip_base
from gpulib.emulator.ptx.flow import Block
from gpulib.emulator.ptx.parse import Instruction, Variable
from gpulib.emulator.special import RESERVED, coordinate
from gpulib.emulator.values import I32, Lane, Lanes, Value, choose, lazy
from gpulib.faults import DeviceError, Dim3, EmulatorRefusal, Fault, Line

if TYPE_CHECKING:
    from gpulib.emulator.module import Kernel, Module
    from gpulib.emulator.program import Program, Registers

Describe = Callable[[int, int], tuple[str, str] | None]
Position = tuple[int, ...]

PATIENCE = 4096  # turns of a loop before other threads get theirs


@dataclass
class Launch:
    module: Module
    kernel: Kernel
    grid: Dim3
    block: Dim3
    parameters: bytes
    dynamic_shared: int
    describe: Describe
    source: str  # the CUDA C++, if there is any


class Frame(NamedTuple):
    """A caller, waiting in the call that ends `block`."""

    program: Program
    block: Block
    registers: Registers


@dataclass(slots=True, eq=False)
class Group:
    batch: Batch
    lanes: Lanes
    program: Program
    block: Block
    registers: Registers
    callers: tuple[Frame, ...] = ()
    turns: int = 0  # of a loop, since a thread last left it

    @property
    def position(self) -> Position:
        if not self.callers:
            return (self.block.rank,)
        return (*(frame.block.rank for frame in self.callers), self.block.rank)

    def part(self, lanes: Lanes) -> Group:
        registers = self.registers.copy()
        return Group(self.batch, lanes, self.program, self.block, registers, self.callers)

    def absorb(self, other: Group) -> None:
        mask = other.lanes.mask

        def merged(mine: Registers, theirs: Registers, block: Block) -> Registers:
            mine = mine.copy()
            for slot in block.live_slots:
                a, b = theirs[slot], mine[slot]
                if a is not b and b is not None and a is not None and a.itemsize == b.itemsize:
                    mine[slot] = choose(mask, a, b)
            return mine

        self.registers = merged(self.registers, other.registers, self.block)
        if self.callers is not other.callers:
            self.callers = tuple(
                a._replace(registers=merged(a.registers, b.registers, a.block.successors[0]))
                for a, b in zip(self.callers, other.callers, strict=True)
            )
        self.lanes |= other.lanes

    def line(self, item: Instruction) -> int:
        """The innermost line of the user's own that led to an instruction."""
        calls = (frame.block.code[-1].line for frame in reversed(self.callers))
        return item.line or next(filter(None, calls), 0)

    def fault(
        self, kind: str, message: str, item: Instruction, lane: Lane | None = None, **fields: Any
    ) -> DeviceError:
        lane = lane or self.lanes.first
        return DeviceError(self.batch.fault(kind, message, self.line(item), lane, **fields))


class Batch:
    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch: Launch = launch
        self.first_block = first_block
        self.heap = launch.module.heap
        self.shape: tuple[int, int] = (blocks, prod(launch.block))
        self.on_chip: dict[int, Region] = {}  # by window
        self.placed: dict[object, Region] = {}
        self.order = Order(self.shape)
        self.holes: dict[Instruction, list[Any]] = {}  # where undefined values came from
        self.carriers: dict[Region, set[Instruction]] = {}  # the stores that passed them on
        self.state: dict[str, Any] = {}  # what instructions keep between them
        self.ready: dict[Position, Group] = {}
        self.waiting: dict[Position, Group] = {}  # at a meeting
        self.resting: dict[Position, Group] = {}  # gave way in a loop
        self.in_step = True  # no group has yet been let past one that was behind it
        self.running: Group | None = None
        # A read of unwritten shared memory is a race if the write comes before the next barrier.
        self.suspicion: DeviceError | None = None
        self.grace = PATIENCE  # turns of loops that the suspicion may wait

    @lazy
    def block_numbers(self) -> Value:
        if self.shape[0] == 1:
            return np.int32(self.first_block)
        return np.arange(self.first_block, self.first_block + self.shape[0], dtype=I32)[:, None]

    @lazy
    def owners(self) -> dict[str, np.ndarray]:
        """Which copy of a variable each lane sees."""
        lanes = np.arange(prod(self.shape)).reshape(self.shape)
        return {"shared": np.arange(self.shape[0])[:, None], "local": lanes}

    def address_of(self, variable: Variable, depth: int) -> int:
        """Where a shared or local variable or a kernel parameter lies. It is made on first use."""
        space, size = variable.space, variable.size
        key: object = (variable, depth) if space == "local" else variable
        if space == "shared" and not size:
            key, size = "dynamic", self.launch.dynamic_shared
        if key not in self.placed:
            window = len(self.placed) + 1
            if window not in ON_CHIP_WINDOWS:
                limit = len(ON_CHIP_WINDOWS)
                raise EmulatorRefusal(
                    f"the emulator holds {limit} shared and local arrays at most."
                )
            copies = {"shared": self.shape[0], "local": prod(self.shape), "param": 1}[space]
            region = Region(on_chip_base(window), size, space, variable.name, copies)
            if variable is RESERVED:
                region.written = None
            elif space == "shared":
                region.history = History(region, self.order)
            elif space == "param":
                start = self.launch.kernel.program.function.offsets[variable.name]
                region.data[0, :size] = np.frombuffer(self.launch.parameters, np.uint8, size, start)
                region.written = None
            self.placed[key] = self.on_chip[window] = region
        return self.placed[key].base

    def run(self) -> None:
        try:
            self.schedule()
        except DeviceError as error:
            if error.fault.kind == "race" or not self.suspicion:
                raise
        if self.suspicion:
            raise self.suspicion

    def schedule(self) -> None:
        program, ready = self.launch.kernel.program, self.ready
        frame = program.new_frame(self, 0)
        self.enqueue(Group(self, Lanes(self.shape), program, program.blocks[0], frame))
        while ready or self.wake():
            group = self.running = ready.pop(min(ready))
            block = group.block
            while True:
                registers = group.registers
                for step in block.steps:
                    step(registers, group)
                block = block.end(group)
                if block is None:
                    break
                group.block = block
                if ready and group.position >= min(ready):
                    self.enqueue(group)
                    break
        self.running = None

    def enqueue(self, group: Group, queue: dict[Position, Group] | None = None) -> None:
        present = (self.ready if queue is None else queue).setdefault(group.position, group)
        if present is not group:
            present.absorb(group)

    def send(self, group: Group, lanes: Lanes, block: Block) -> None:
        """Let some of a group's lanes go their own way, from `block`."""
        if group.callers or not block.code or block.code[0].name not in ("ret", "exit"):
            part = group.part(lanes)
            part.block = block
            self.enqueue(part)

    def repeat(self, group: Group, polls: bool) -> Block | None:
        """Go round a loop, unless its threads may be waiting for others to run."""
        head = group.block.successors[0]
        if self.suspicion:
            self.grace -= 1
            if not self.grace:
                raise self.suspicion
        if self.ready or self.waiting or self.resting:
            group.turns += PATIENCE // 2 if polls else 1
            if group.turns >= PATIENCE:
                group.block, group.turns, self.in_step = head, 0, False
                self.enqueue(group, self.resting)
                return None
        return head

    def others(self) -> Iterator[Group]:
        for queue in (self.ready, self.waiting, self.resting):
            yield from queue.values()

    def arrive(self, group: Group) -> Block | None:
        """A group reaches a barrier, or an instruction for a whole warp."""
        if self.waiting and (earlier := self.waiting.pop(group.position, None)):
            group.absorb(earlier)
        self.meet([group])
        return None

    def meet(self, groups: list[Group]) -> bool:
        """Carry out a meeting for the lanes that lack nobody, and leave the rest waiting."""
        host = self.running = groups[0]
        meeting, present = host.block.meeting, host.lanes
        inputs = [read(host.registers) for read in meeting.inputs]
        for group in groups[1:]:
            theirs = [read(group.registers) for read in group.block.meeting.inputs]
            inputs = [choose(group.lanes.mask, a, b) for a, b in zip(theirs, inputs, strict=True)]
            present |= group.lanes
        absent = np.False_
        if not present.full:
            absent = reduce(or_, (group.lanes.mask for group in self.others()), absent)
        party = host.part(present)
        complete = meeting.complete(party, absent, *inputs)
        if complete is not np.True_:
            party.lanes = present.where(complete)
        results = meeting.perform(party, *inputs) if party.lanes.count else []
        for group in groups:
            if party.lanes.count < present.count:
                left = group.lanes.where(~complete)
                if left.count:
                    self.enqueue(group.part(left), self.waiting)
                group.lanes = group.lanes.where(complete)
            if group.lanes.count:
                for slot, value in zip(group.block.meeting.targets, results, strict=False):
                    group.registers[slot] = value
                group.block = group.block.successors[0]
                self.enqueue(group)
        return bool(party.lanes.count)

    def wake(self) -> bool:
        """Find more to run when no group is ready. False when all threads have ended."""
        families: dict[object, list[Position]] = {}
        for position, group in self.waiting.items():
            families.setdefault(group.block.meeting.family, []).append(position)
        for positions in families.values():
            self.meet([self.waiting.pop(position) for position in positions])
        while self.resting:
            self.enqueue(self.resting.popitem()[1])
        if self.waiting and not self.ready:
            raise self.stalemate()
        return bool(self.ready)

    def stalemate(self) -> DeviceError:
        def at_barrier(group: Group) -> bool:
            item = group.block.code[0]
            return item.name in ("bar", "barrier") and not item.has("warp")

        group, *rest = sorted(self.waiting.values(), key=lambda g: (at_barrier(g), g.position))
        item = group.block.code[0]
        in_block = self.owners["shared"] == group.lanes.first[0]
        other = next((other for other in rest if other.lanes.where(in_block).count), None)
        elsewhere = other.line(other.block.code[0]) if other else 0
        why = f"others wait at line {elsewhere}" if other else "no others are left to come"
        if at_barrier(group):
            count = group.lanes.where(in_block).count
            kind, what = (
                "deadlock",
                f"{count} of the block's {self.shape[1]} threads reach this barrier",
            )
        else:
            kind, what = "partial_warp", f"only part of the warp reaches this `{item.name}`"
        return group.fault(kind, f"{what}; {why}", item, other_line=self.source_line(elsewhere))

    def source_line(self, number: int) -> Line | None:
        return Line(self.launch.module.file, number) if number else None

    def thread_index(self, thread: int) -> Dim3:
        x, y, z = (int(coordinate(thread, self.launch.block, axis)) for axis in range(3))
        return x, y, z

    def fault(self, kind: str, message: str, line: int, lane: Lane, **fields: Any) -> Fault:
        number = self.first_block + lane[0]
        x, y, z = (int(coordinate(number, self.launch.grid, axis)) for axis in range(3))
        fields |= {"block": (x, y, z), "thread": self.thread_index(lane[1])}
        return Fault(kind, message, cuda_line=self.source_line(line), **fields)

    def position(self) -> Fault:
        message = "the kernel was still running"
        group = self.running
        if group is None:
            return self.fault("timeout", message, 0, (0, 0))
        block, lanes = group.block, group.lanes
        code = block.code or block.successors[0].code
        line = group.line(code[-1]) if code else 0
        return self.fault("timeout", message, line, lanes.first if lanes.count else (0, 0))
