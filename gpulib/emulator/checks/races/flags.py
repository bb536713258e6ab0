"""Tells `handover.py` and `block_order.py` of each fence, flag and meeting. It runs in Python.

Only a kernel that has a fence or a release can hand anything over, so no other pays for this.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gpulib.emulator.access import MemoryAccess, Transfer
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.races.block_order import ACQUIRE, SHARED_ACQUIRE, UNFENCED, BlockOrder
from gpulib.emulator.checks.races.check import Races
from gpulib.emulator.checks.races.handover import Threads
from gpulib.emulator.checks.races.kinds import is_strong, kind_of, needs_fence
from gpulib.emulator.checks.races.shadow import PastLimit
from gpulib.emulator.code import Code
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Check, check
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import Lanes


@check
class Flags(Check):
    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return run.kernel.has_fences

    def start_launch(self, run: KernelRun) -> None:
        (self.races,) = run.observers.of(Races)
        self.busy: set[Batch] = set()

    @contextmanager
    def within_limits(self) -> Iterator[None]:
        try:
            yield
        except PastLimit as reason:
            self.races.give_up(reason)

    @classmethod
    def watches_access(cls, code: Code, transfer: Transfer) -> bool:
        return is_strong(transfer.site)

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        if access.site.releases:
            group.batch.state(BlockOrder).happen("release", group.lanes)

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        site, space, looks = access.site, access.region.space, access.transfer.looks
        order, handovers = group.batch.state(BlockOrder), self.races.handovers
        if looks and kind_of(group.program, access.transfer, space == "shared")[1] != "volatile":
            state = UNFENCED if needs_fence(site.instruction) else ""
            order.happen(ACQUIRE + state, group.lanes)
            if space == "shared":
                order.happen(SHARED_ACQUIRE + state, group.lanes)
        if access.region.view_of and access.writes:  # any signal to another block counts for all
            order.cluster_met = order.tick()
        if space == "shared" and looks:
            self.meet_block(group, access.lanes)
        elif space in ("global", "host") and handovers:
            threads = self.threads_of(group)
            if site.releases:
                threads.fence(access.lanes, order.tick(), site.scope != "cta")
            with self.within_limits():
                handovers.strong_access(threads, access)

    def fence(self, group: Group, instruction: Instruction, scope: str) -> None:
        order = group.batch.state(BlockOrder)
        order.fence(group.lanes)
        if handovers := self.races.handovers:
            threads = self.threads_of(group)
            threads.fence(group.lanes, order.tick(), scope != "cta")
            with self.within_limits():
                handovers.fence(threads, group.lanes, scope != "cta")

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        if waits:
            self.meet_block(group, group.lanes)

    def meet_block(self, group: Group, lanes: Lanes) -> None:
        """A numbered barrier, or a look at a flag in shared memory, counts as a whole barrier."""
        threads = self.threads_of(group)
        time = group.batch.state(BlockOrder).tick()
        threads.met_block = np.where(lanes.mask, time, threads.met_block)
        self.meet(group, lanes, whole_block=True)

    def meet(self, group: Group, lanes: Lanes, whole_block: bool) -> None:
        if self.races.handovers:
            with self.within_limits():
                self.races.handovers.meet(group.batch.state(Threads), lanes, whole_block)

    def threads_of(self, group: Group) -> Threads:
        """They are about to have something to tell each other."""
        self.busy.add(group.batch)
        self.run.set_awake(self.run.observers.of(Meetings)[0], True)
        return group.batch.state(Threads)

    def end_batch(self, batch: Batch) -> None:
        self.busy.discard(batch)
        self.run.set_awake(self.run.observers.of(Meetings)[0], bool(self.busy))


@check
class Meetings(Check):
    """It sleeps until some thread of a batch has passed a fence or touched a flag."""

    starts_awake = False

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return run.kernel.has_fences

    def meet(self, group: Group, whole_block: bool) -> None:
        self.run.observers.of(Flags)[0].meet(group, group.lanes, whole_block)

    def sync_warp(self, group: Group, instruction: Instruction) -> None:
        self.meet(group, whole_block=False)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        self.meet(group, whole_block=True)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        return instruction.name in ("shfl", "vote", "redux", "match")

    def after_step(self, group: Group, instruction: Instruction) -> None:
        """A shuffle orders no accesses, but it is how one lane tells the others of a flag."""
        self.meet(group, whole_block=False)
