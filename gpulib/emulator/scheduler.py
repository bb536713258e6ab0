"""Runs a launch's blocks, a batch at a time.

A batch normally runs to its end before the next one starts. One whose threads keep going round a
loop may be waiting for other blocks, so it is paused, and further batches start beside it, as long
as a GPU would have room for them. Paused batches then take turns.
"""

from collections import deque
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.checks import all_checks
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.control import MAX_DEPTH
from gpulib.emulator.observer import Check, Observer, Observers
from gpulib.emulator.run import KernelRun
from gpulib.faults import KINDS, Checked, DeviceError, Fault

GRID_WORKSPACE_BYTES = 64


class Progress(Observer):
    """Tells how many blocks have ended, and of how many: after a batch, and during a long one."""

    def __init__(self, tell: Callable[[int, int], None]) -> None:
        self.tell, self.ended, self.turns = tell, 0, 0

    def end_batch(self, batch: Batch) -> None:
        self.ended += len(batch.blocks)
        self.tell(self.ended, len(batch.run.blocks))

    def loop_turn(self, group: Group) -> None:
        self.turns += 1
        if not self.turns % 64:
            self.tell(self.ended, len(group.batch.run.blocks))


class LaunchResult(NamedTuple):
    fault: Fault | None
    checked: Checked


def execute(
    run: KernelRun, observers: Sequence[Observer], checks: Sequence[type[Check]] | None = None
) -> LaunchResult:
    """Run a launch to its end or its fault, with every check unless `checks` names some."""
    wanted = [cls(run) for cls in (all_checks() if checks is None else checks) if cls.wanted(run)]
    run.observers, heap, fault = Observers([*observers, *wanted]), run.module.heap, None
    if run.cooperative:
        workspace = heap.allocate(GRID_WORKSPACE_BYTES)
        workspace.written, run.grid_workspace = None, workspace.base
    with np.errstate(all="ignore"):
        try:
            _run_blocks(run)
        except DeviceError as error:  # it is not passed on, since its frames hold every register
            fault = run.observers.faulted(run.batch, error.fault) if run.batch else error.fault
        finally:
            run.batch, run.observers = None, Observers(())  # they point back at the run
            heap.free(run.grid_workspace)
    kinds = {"device_assert", *(kind for one in wanted for kind in one.kinds)} - run.unchecked
    looked_for = tuple(kind for kind in KINDS if kind in kinds)
    return LaunchResult(fault, Checked(1, looked_for, tuple(run.warnings.values())))


def _run_blocks(run: KernelRun) -> None:
    total, per_batch = len(run.blocks), _blocks_per_batch(run)
    started = living = 0  # blocks; `living` counts those in paused batches
    paused: deque[tuple[Batch, int]] = deque()
    run.observers.start_launch(run)
    while started < total or paused:
        count = min(per_batch, total - started)
        if paused or run.kernel.polls:
            count = min(count, run.room - living)
        if count > 0:
            numbers = np.array(run.blocks[started : started + count], np.int32)
            batch = run.batch = Batch(run, numbers, started)
            started += count
            run.observers.start_batch(batch)
        else:
            if started < prod(run.grid):
                run.observers.no_room([batch for batch, _ in paused], total - started)
            batch, its_living = paused.popleft()
            run.batch, living = batch, living - its_living
        if batch.schedule(may_pause=len(batch.blocks) < prod(run.grid)):
            run.observers.end_batch(batch)
            batch.close()
        else:
            its_living = batch.living_blocks()
            paused.append((batch, its_living))
            living += its_living
    run.observers.end_launch(run)


def _blocks_per_batch(run: KernelRun) -> int:
    """Enough to hide the cost of a NumPy call, and few enough for the registers to stay cached."""
    kernel, threads = run.kernel, run.threads
    if kernel.retries:  # each round of a contended loop lets one thread through, and costs all
        lanes = 2048
    elif kernel.registers < 48:
        lanes = 65536
    else:
        lanes = 16384 if kernel.registers < 96 else 8192
    stack = kernel.local * (MAX_DEPTH if kernel.recurses else 1)
    on_chip = 8 * (kernel.static_shared + run.dynamic_shared) + threads * stack
    return max(1, min(lanes // threads, (32 << 20) // (on_chip + 1)))
