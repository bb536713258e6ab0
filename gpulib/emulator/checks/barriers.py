"""Finds threads that miss a barrier, or an instruction for a whole warp.

Threads that took a `return` are excused, as on hardware. Those that go round a barrier are not.
"""

from functools import lru_cache
from typing import Any, Self

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.early_returns import without_return
from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine.control import Queued, Status
from gpulib.emulator.engine.machine import Machine, MachineState, ask, running_rows, warps_in
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.barriers import is_syncthreads
from gpulib.emulator.naming import name_line
from gpulib.emulator.native import Variable, count, record, skip_if, when
from gpulib.emulator.observer import Check, check
from gpulib.emulator.ptx.flow import BasicBlock, reachable
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import Lanes, Value, ballot, blocks_of, spread

MAX_RERUNS = 8  # in a launch, each for another barrier or other threads that have ended


class Missing:
    """Which of a batch's threads are known to be away from its barriers."""

    def __init__(self, batch: Batch) -> None:
        self.went_round: Value = np.False_
        self.forced = False  # past a deadlock that is allowed, so barriers no longer pair up


@record
class Judged(MachineState):
    living: int  # each warp's mask at its last barrier

    @classmethod
    def make(cls, machine: Machine) -> Self:
        state = cls()
        state.point("living", np.zeros_like(machine.array("full")))
        return state

    @classmethod
    def reset(cls, m: Any) -> None:
        for warp in count(m.warps):
            cls.of(m).living[warp] = m.full[warp]


def _if_others_are_ready(m: Any, step: Any) -> None:
    """Threads of the same block that are further on may have gone round the barrier."""
    for number in count(np.where(m.in_step, m.queued, 0)):
        entry = Queued.at(m.queue, number)
        skip_if(entry.status != Status.READY.value)
        for row in running_rows(m):
            for warp in warps_in(m, row):
                with when(entry.masks[warp]):
                    ask(m, step)


def _if_some_have_ended(m: Any, step: Any) -> None:
    """Since their block's last barrier."""
    judged, changes = Judged.of(m).living, Variable(0)
    for row in running_rows(m):
        for warp in warps_in(m, row):
            changes.set(changes | judged[warp] ^ m.living[warp])
            judged[warp] = m.living[warp]
    with when(changes):
        ask(m, step)


def _of(group: Group) -> "Barriers":
    return group.batch.observers.of(Barriers)[0]


@check
class Barriers(Check):
    kinds = ("deadlock", "partial_warp")

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        self.asked: set[tuple[Instruction, bytes]] = set()

    @classmethod
    def steps_while_incomplete(cls, code: Code, collective: Collective) -> None:
        if is_syncthreads(collective.instruction):
            code.add(_if_others_are_ready, python=lambda group: _of(group).barrier_waits(group))

    @classmethod
    def steps_at_barrier(cls, code: Code, instruction: Instruction) -> None:
        if instruction.name == "bar" or instruction.has("aligned"):
            code.states.add(Judged)
            code.add(_if_some_have_ended, python=lambda group: _of(group).some_have_ended(group))

    def barrier_waits(self, group: Group) -> None:
        instruction = group.place.instruction
        for other in group.batch.queued(Status.READY):
            depth = len(other.callers)
            if other.position[:-1] != group.position[:depth] or depth > len(group.callers):
                continue
            start = group.block if depth == len(group.callers) else group.callers[depth].block
            skipped = other.lanes.where(blocks_of(group.lanes.mask))
            if not (skipped.count and _goes_round(start, other.block)):
                continue
            if _whole_warps(group.lanes, skipped) and _has_other_barrier(other.block, start):
                missing = group.batch.state(Missing)  # wait and see, so as to name both barriers
                missing.went_round = missing.went_round | skipped.mask
            else:
                _missed(group, instruction, skipped)

    def some_have_ended(self, group: Group) -> None:
        lanes, instruction = group.lanes, group.place.instruction
        missing = group.batch.state(Missing)
        if missing.forced:
            return
        ended = Lanes(lanes.shape, blocks_of(lanes.mask) & ~lanes.mask)
        if ended.where(missing.went_round).count:
            _missed(group, instruction, ended.where(missing.went_round))
        elif ended.count:
            self.judge_ended(group, instruction, ended)

    def judge_ended(self, group: Group, barrier: Instruction, ended: Lanes) -> None:
        rows = spread(ended.mask, ended.shape)
        for row in np.flatnonzero(rows.any(axis=1)).tolist():
            question = barrier, rows[row].tobytes()
            if question in self.asked or len(self.asked) >= MAX_RERUNS:
                continue
            self.asked.add(question)
            block = int(group.batch.blocks[row])
            guilty = without_return(self.run, block, group.line(barrier), rows[row])
            if guilty.any():
                _missed(group, barrier, ended.where((group.batch.rows == row) & guilty))

    def stuck(self, batch: Batch) -> None:
        batch.state(Missing).forced = True
        group, *rest = sorted(
            batch.queued(Status.WAITING), key=lambda g: (_at_barrier(g), g.position)
        )
        instruction = group.block.code[0]
        in_block = batch.rows == group.lanes.first[0]
        here = group.lanes.where(in_block)
        other = next((other for other in rest if other.lanes.where(in_block).count), None)
        if other:
            elsewhere = other.line(other.block.code[0])
            why = f"others wait at {name_line(self.run, elsewhere, group.line(instruction))}"
        else:
            elsewhere, why = None, "no others are left to come"
        if not _at_barrier(group):
            message = f"only part of the warp reaches this `{instruction.name}`; {why}"
            group.report("partial_warp", message, instruction, other_line=elsewhere)
            return
        message = f"{here.count} of the block's {batch.shape[1]} threads reach this barrier; {why}"
        waiting = [one for one in (group, *rest) if one.lanes.where(in_block).count]
        if other and all(
            is_syncthreads(one.block.code[0])
            and (one is group or _whole_warps(here, one.lanes.where(in_block)))
            for one in waiting
        ):
            message += (
                ". Whole warps meet at different __syncthreads() calls. A GPU pairs those up and "
                "does not hang, but it breaks the rules of CUDA C++: all must reach the same call"
            )
        group.report("deadlock", message, instruction, other_line=elsewhere)


def _at_barrier(group: Group) -> bool:
    return group.batch.run.code.collectives[group.block].block_wide


def _whole_warps(some: Lanes, others: Lanes) -> bool:
    """Whether no warp has lanes among both."""
    return not others.where(ballot(some.mask, some.shape[1]) != 0).count


def _works(block: BasicBlock) -> bool:
    """Whether it has an effect. A store merged from several lines may be an early return's."""
    effects = ("st", "atom", "red", "bar", "barrier")
    return any(one.name in effects and not one.merged for one in block.code)


@lru_cache(256)
def _goes_round(barrier: BasicBlock, block: BasicBlock) -> bool:
    """Whether threads at `block` have work ahead that those at the barrier will do after it."""
    return block in reachable(barrier) and any(map(_works, reachable(block)))


@lru_cache(256)
def _has_other_barrier(start: BasicBlock, barrier: BasicBlock) -> bool:
    ahead = reachable(start)
    return barrier not in ahead and any(one.code and is_syncthreads(one.code[0]) for one in ahead)


def _missed(group: Group, barrier: Instruction, skipped: Lanes) -> None:
    here = group.lanes.where(group.batch.rows == skipped.first[0]).count
    message = (
        f"only {here} of the block's {group.lanes.shape[1]} threads reach this barrier; "
        "this thread goes on without it"
    )
    group.report("deadlock", message, barrier, skipped.first)
