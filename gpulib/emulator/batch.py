"""Some blocks of a launch that run together, as Python sees them, and the answers to requests.

Most batches run from start to end in machine code, one after another, and Python never hears of
them. A `Batch` is made only when a step needs one.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

import numpy as np

from gpulib.emulator.engine.control import Queued, Status
from gpulib.emulator.engine.machine import Machine, Request
from gpulib.emulator.engine.table import run_from
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP_BITS, Region
from gpulib.emulator.ptx.parse import Variable
from gpulib.emulator.run import KernelRun
from gpulib.emulator.undefined import Stack
from gpulib.emulator.values import I32, Lane, Lanes, address_of, blocks_of, lazy
from gpulib.faults import Fault

FUEL = 1 << 20  # between two ticks: some milliseconds
FUEL_A_REQUEST = 1 << 12

State = TypeVar("State")


class Batch:
    """`blocks` are the numbers of its blocks in the grid, with x running fastest.

    `first` is how many blocks of the launch started before them.
    """

    def __init__(self, run: KernelRun, machine: Machine) -> None:
        self.run, self.machine, self.first = run, machine, machine.first
        self.blocks = np.array(run.blocks[self.first : self.first + machine.rows], I32)
        self.observers, self.heap = run.observers, run.module.heap
        self.shape: tuple[int, int] = (machine.rows, machine.threads)
        self.requests = 0
        self._states: dict[object, Any] = {}
        full = machine.array("full")[: machine.rows * machine.block_warps]
        self._lanes = full.tobytes(), Lanes(self.shape)

    def state(self, kind: Callable[[Batch], State]) -> State:
        """This batch's one instance of a class, in which an observer or a rule keeps its state."""
        if kind not in self._states:
            self._states[kind] = kind(self)
        return self._states[kind]

    def close(self) -> None:
        """Break the cycles that would keep memory until the next garbage collection."""
        self._states.clear()
        self.machine.batch = None

    @lazy
    def rows(self) -> np.ndarray:
        """Each lane's block, counted within the batch."""
        return np.arange(self.shape[0])[:, None]

    @lazy
    def lane_numbers(self) -> np.ndarray:
        return np.arange(prod(self.shape)).reshape(self.shape)

    def copy_seen(self, region: Region) -> Any:
        """Which copy of a region each lane sees."""
        if region.space == "local":
            return self.lane_numbers
        return self.rows if region.space == "shared" and not region.view_of else np.int64(0)

    @property
    def on_chip(self) -> dict[int, Region]:
        """By window."""
        return {region.base >> ON_CHIP_BITS: region for region in self.machine.placed.values()}

    def region_of(self, variable: Variable | None, depth: int) -> Region | None:
        placed = self.machine.placed
        return placed.get(variable) or placed.get((variable, depth))

    # Groups.

    def lanes_of(self, masks: np.ndarray) -> Lanes:
        """Given each warp's mask. They are mostly the same as last time."""
        masks = masks[: self.shape[0] * self.machine.block_warps]
        if (key := masks.tobytes()) != self._lanes[0]:
            flags = np.unpackbits(masks.astype(np.uint32).view(np.uint8), bitorder="little")
            mask = flags.view(bool).reshape(self.shape[0], -1)[:, : self.shape[1]]
            is_alike = key == masks[: self.machine.block_warps].tobytes() * self.shape[0]
            self._lanes = key, Lanes(self.shape, mask[:1] if is_alike else mask)
        return self._lanes[1]

    @property
    def running(self) -> Group:
        m = self.machine
        return Group(
            self, self.lanes_of(m.array("masks")), self.run.code.note_at(m.step).place, m.depth
        )

    @property
    def living(self) -> Lanes:
        return self.lanes_of(self.machine.array("living"))

    def living_blocks(self) -> int:
        return Lanes((self.shape[0], 1), blocks_of(self.living.mask)).count

    def entries(self) -> list[Queued]:
        return [Queued.within(self.machine.array("queue"), n) for n in range(self.machine.queued)]

    def masks_in(self, entry: Queued) -> np.ndarray:
        table = self.machine.queued_masks
        return table[(entry.masks - address_of(table)) // table.strides[0]]

    def group_of(self, entry: Queued) -> Group:
        lanes, note = self.lanes_of(self.masks_in(entry)), self.run.code.note_at(entry.step)
        return Group(self, lanes, note.place, entry.depth)

    def queued(self, *statuses: Status) -> list[Group]:
        return [self.group_of(entry) for entry in self.entries() if entry.status in statuses]

    def groups_at_fault(self) -> list[Group]:
        """Those that are running, and those that wait for them."""
        groups = [self.running, *self.queued(Status.WAITING, Status.WOKEN)]
        return [group for group in groups if group.lanes.count]

    def call(self, group: Group, start: int) -> None:
        """Run side code for a group, and come back to what the machine was doing."""
        m, names = self.machine, ("step", "resume", "depth", "excused", "is_aside")
        masks, saved = m.array("masks")[: m.warps].copy(), [getattr(m, name) for name in names]
        for kind in self.run.code.states:
            m.state(kind)
        m.run_only(m.masks_of(group.lanes))
        m.depth, m.excused, m.is_aside = group.depth, 0, 1
        drive(self.run, m, start)  # a fault leaves the machine where it happened
        m.run_only(masks)
        for name, value in zip(names, saved, strict=True):
            setattr(m, name, value)

    # Faults.

    def fault(self, kind: str, message: str, stack: Stack, lane: Lane, **fields: Any) -> Fault:
        row, thread = lane
        fields["block"] = self.run.block_index(int(self.blocks[row]))
        fields["thread"] = self.run.thread_index(thread)
        if stack:
            fields |= {"cuda_line": stack[-1], "cuda_stack": stack}
        return Fault(kind, message, **fields)

    def position(self) -> Fault:
        message = "the kernel was still running"
        group = self.running if self.machine.step else None
        if group is None or not group.lanes.count:
            return self.fault("timeout", message, (), (0, 0))
        return self.fault(
            "timeout", message, group.stack(group.place.instruction), group.lanes.first
        )


def current_batch(run: KernelRun) -> Batch:
    m = run.machine
    if m.batch is None:
        m.batch, m.limit = Batch(run, m), m.first + m.rows  # so that Python sees it end
        run.observers.start_batch(m.batch)
    return m.batch


def running_group(run: KernelRun) -> Group:
    batch = run.machine.batch or current_batch(run)
    batch.requests += 1
    run.launch.fuel -= FUEL_A_REQUEST
    return batch.running


def drive(run: KernelRun, m: Machine, step: int) -> int:
    """Run from a step, and answer the steps' requests. Gives the first that is the scheduler's."""
    code, address = run.code, m.address
    while True:
        run_from(address, step)
        request = m.request
        if request == Request.SETUP:
            code.note_at(m.step).setup(run)
        elif request == Request.PYTHON:
            code.note_at(m.step).python(running_group(run))
        elif request == Request.DOUBT:
            code.note_at(m.step).on_doubt(running_group(run))
        elif request == Request.TICK:
            run.launch.fuel = FUEL
            run.observers.tick(run)
        else:
            return request
        step = m.resume
