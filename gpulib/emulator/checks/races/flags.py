"""Tells `handover.py` and `block_order.py` of each fence, flag and meeting. It runs in Python.

Only a kernel that has a fence or a release can hand anything over, so no other pays for this.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gpulib.emulator.access import MemoryAccess, Transfer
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
        if space == "shared" and looks:
            self.meet(group, access.lanes, whole_block=True)
        elif space in ("global", "host") and handovers:
            threads = group.batch.state(Threads)
            if site.releases:
                threads.fence(access.lanes, order.tick(), site.scope != "cta")
            with self.within_limits():
                handovers.strong_access(threads, access)

    def fence(self, group: Group, instruction: Instruction, scope: str) -> None:
        order = group.batch.state(BlockOrder)
        order.fence(group.lanes)
        if handovers := self.races.handovers:
            threads = group.batch.state(Threads)
            threads.fence(group.lanes, order.tick(), scope != "cta")
            with self.within_limits():
                handovers.fence(threads, group.lanes, scope != "cta")

    def sync_warp(self, group: Group, instruction: Instruction) -> None:
        self.meet(group, group.lanes, whole_block=False)

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        if waits:
            self.meet(group, group.lanes, whole_block=True)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        self.meet(group, group.lanes, whole_block=True)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        return instruction.name in ("shfl", "vote", "redux", "match")

    def after_step(self, group: Group, instruction: Instruction) -> None:
        """A shuffle orders no accesses, but it is how one lane tells the others of a flag."""
        self.meet(group, group.lanes, whole_block=False, orders_accesses=False)

    def meet(
        self, group: Group, lanes: Lanes, whole_block: bool, orders_accesses: bool = True
    ) -> None:
        """After `__syncwarp(0b11)`, lane 0's fence is taken to cover lane 5's accesses too."""
        if not self.races.handovers:
            return
        threads = group.batch.state(Threads)
        if orders_accesses:
            time = group.batch.state(BlockOrder).tick()
            if whole_block:
                threads.met_block = np.where(lanes.mask, time, threads.met_block)
            else:
                threads.met_warp = np.where(lanes.mask, time, threads.met_warp)
        with self.within_limits():
            self.races.handovers.meet(threads, lanes, whole_block)
