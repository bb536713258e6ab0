"""Finds a wait at an mbarrier that can never end, as after a wrong count of bytes or of arrivals.

Only its own cluster can end a barrier's phase. So once all threads there have either failed many
tries in a row or wait for those that have, nothing more will come.
"""

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.background.check import Memory, is_wait, uses_background
from gpulib.emulator.checks.background.clocks import Barrier
from gpulib.emulator.engine.machine import Step
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.mbarrier import BarrierState
from gpulib.emulator.naming import count_bytes, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.parse import Address, Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import BOOL, I32, spread

TRIES = 64


class Failures:
    """Each thread's, since its batch last passed any barrier."""

    def __init__(self, batch: Batch) -> None:
        self.counts = np.zeros(batch.shape, I32)


@remembered
def _spins(program: Program, wait: Instruction) -> bool:
    """Whether it lies in a loop that touches no other memory."""
    for latch in program.blocks:
        code = [one for block in latch.loop for one in block.code]
        others = (one for one in code if not is_wait(one))
        if wait in code and not any(isinstance(x, Address) for one in others for x in one.operands):
            return True
    return False


@check
class Stalls(Check):
    kinds = ("deadlock",)

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return uses_background(run)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        return is_wait(instruction) and _spins(program, instruction)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        group.batch.state(Failures).counts[:] = 0

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        group.batch.state(Failures).counts[:] = 0

    def after_step(self, group: Group, instruction: Instruction) -> None:
        batch, counts = group.batch, group.batch.state(Failures).counts
        if group.lanes.where(group.read(instruction.operands[0], BOOL)).count:
            counts[:] = 0
            return
        counts += group.lanes.mask
        tries = group.lanes.pick(counts).min()
        if tries < TRIES or not _all_wait(batch, counts >= TRIES // 2):
            return
        for barrier, lanes in batch.state(Memory).polled:
            state = BarrierState.of(barrier.word)
            # One wrong count stalls other barriers too, so those have their turn only later.
            if state.nbytes and not state.pending or tries >= 2 * TRIES:
                argument, what = name_region(batch, barrier.region)
                message = f"waits for ever at the mbarrier at byte {barrier.offset:,} of {what}: "
                message += _why(barrier, state)
                raise group.fault("deadlock", message, instruction, lanes.first, argument=argument)


def _all_wait(batch: Batch, is_spinning: np.ndarray) -> bool:
    for entry in batch.entries():
        if Step.from_address(entry.step).family:  # it is at a collective
            is_spinning = is_spinning | batch.group_of(entry).lanes.mask
    return bool((is_spinning | ~spread(batch.living.mask, batch.shape)).all())


def _why(barrier: Barrier, state: BarrierState) -> str:
    if state.nbytes > 0:
        return f"expect_tx announced {count_bytes(state.nbytes)} more than the copies brought"
    if state.nbytes < 0:
        return f"the copies brought {count_bytes(-state.nbytes)} more than expect_tx announced"
    return (
        f"its phase {barrier.phases}, counted from 0, lacks {state.pending} of {state.arrivals} "
        "arrivals, and no thread is left to come. Check the count, and the parity of this wait"
    )
