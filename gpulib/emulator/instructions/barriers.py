"""Barriers for a block, for some of its warps, and within a warp."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.warp import among_members, ballot, by_warp
from gpulib.emulator.program import Collective, Program, Unsupported, rule
from gpulib.emulator.ptx.parse import Instruction, integer
from gpulib.emulator.undefined import first_guess, require
from gpulib.emulator.values import BOOL, I32, Value, at, blocks_of, spread
from gpulib.faults import CompileError

WHOLE_WARPS = "but a barrier counts whole warps, so that must be a multiple of 32"


class Arrivals(dict[int, Value]):
    """For each numbered barrier, how many of each block's threads have arrived and gone on."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()


def _number(barrier: Instruction) -> str:
    return barrier.operands[1 if barrier.has("red") else 0]


def _has_count(barrier: Instruction) -> bool:
    return len(barrier.operands) == (4 if barrier.has("red") else 2)


def _is_barrier(instruction: Instruction) -> bool:
    return instruction.name in ("bar", "barrier") and not instruction.has("warp")


def is_syncthreads(instruction: Instruction) -> bool:
    """Whether it is the barrier that every thread of the block must reach at the same place."""
    if not _is_barrier(instruction) or _has_count(instruction):
        return False
    return _number(instruction) == "0" and (instruction.name == "bar" or instruction.has("aligned"))


def _sync_warp(group: Group, members: Value) -> list[Value]:
    group.batch.observers.sync_warp(group, members)
    return []


def _whole_block(program: Program, instruction: Instruction) -> Collective:
    """It waits for every thread of the block that has not ended."""
    reduction = instruction.which("popc", "and", "or")

    def complete(group: Group, absent: Value, *_: Value) -> Value:
        if not absent.ndim:
            return np.True_
        group.batch.observers.barrier_waits(group, instruction)
        return ~blocks_of(absent)

    def perform(group: Group, *condition: Value) -> list[Value]:
        group.batch.observers.sync_block(group, instruction)
        if not reduction:
            return []
        votes = (~condition[0] if reduction == "and" else condition[0]) & group.lanes.mask
        whole = spread(votes, (*votes.shape[:-2], *group.lanes.shape))
        count = whole.sum(axis=-1, keepdims=True, dtype=I32)
        if reduction == "popc":
            return [count]
        return [count > 0 if reduction == "or" else count == 0]

    inputs = [program.reader(instruction.operands[-1], BOOL)] if reduction else []
    targets = [program.target(instruction.operands[0])] if reduction else []
    family = instruction if is_syncthreads(instruction) else (reduction, _number(instruction))
    return Collective(instruction, family, inputs, targets, complete, perform, block_wide=True)


def _counted(program: Program, instruction: Instruction) -> Collective:
    """A numbered barrier for so many threads, or for all. It counts whole warps."""
    waits = not instruction.has("arrive")

    def tally(group: Group, number: Value) -> Iterator[tuple[int, Value, Value]]:
        """For each barrier in use: its lanes here, and each block's threads that have come."""
        shape, early = group.lanes.shape, group.batch.state(Arrivals)
        for one in np.unique(group.lanes.pick(number)).tolist() if group.lanes.count else ():
            mask = spread(group.lanes.mask & (number == one), shape)
            yield one, mask, _threads_in_warps(mask) + early.get(one, 0)

    def needed(group: Group, count: Value) -> Value:
        """A count of -1 stands for every warp that has not ended."""
        if not (count < 0).any():
            return count
        living = reduce(or_, (other.lanes.mask for other in group.batch.others()), group.lanes.mask)
        return np.where(count < 0, _threads_in_warps(spread(living, group.lanes.shape)), count)

    def complete(group: Group, absent: Value, number: Value, count: Value) -> Value:
        number = require(group, instruction, number, "a barrier")
        count = needed(group, require(group, instruction, count, "a barrier"))
        odd = group.lanes.where(count % 32 != 0)
        if odd.count:
            message = f"this barrier is for {at(count, odd.first)} threads, {WHOLE_WARPS}"
            group.report("deadlock", message, instruction, odd.first)
        whole_warps = ballot(absent, group.lanes.shape[1]) == 0
        if not waits:
            return whole_warps
        done = np.zeros(group.lanes.shape, BOOL)
        for _, mask, arrived in tally(group.part(group.lanes.where(whole_warps)), number):
            done |= mask & (arrived >= count)
        return done

    def perform(group: Group, number: Value, count: Value) -> list[Value]:
        early = group.batch.state(Arrivals)
        for one, mask, arrived in tally(group, first_guess(number)):
            # Those that wait complete the barrier, and so use up the arrivals before them.
            quota = (mask * first_guess(count)).max(axis=1, keepdims=True)
            left = np.where(quota > 0, arrived % np.maximum(quota, 1), 0)
            early[one] = np.where(blocks_of(mask), left, arrived)
            warps = np.asarray(by_warp(mask, mask.shape[1]).any(axis=-1))
            group.batch.observers.sync_warps(group, one, warps, waits)
        return []

    number, count = [*instruction.operands, "-1"][:2]
    inputs = [program.reader(number, I32), program.reader(count, I32)]
    return Collective(instruction, ("counted", waits), inputs, [], complete, perform, True)


def _threads_in_warps(mask: np.ndarray) -> Value:
    """For each block, 32 for every warp that has a lane in the mask."""
    return 32 * by_warp(mask, mask.shape[1]).any(axis=-1).sum(axis=-1, keepdims=True)


@rule("bar barrier", "sync warp cta aligned red popc and or arrive")
def barrier(program: Program, instruction: Instruction) -> Collective:
    if instruction.has("warp"):
        return among_members(program, instruction, _sync_warp, results=False)
    if instruction.has("red"):
        if _has_count(instruction) or isinstance(instruction.operands[-1], list):
            raise Unsupported
        program.expect(instruction, instruction.operands[-1:], "pred", results=False)
    if _has_count(instruction):
        count = instruction.operands[1]
        if count[0].isdigit() and integer(count) % 32:  # a GPU's assembler refuses it too
            raise CompileError(
                f"the barrier at {instruction.line} is for {integer(count)} threads, {WHOLE_WARPS}."
            )
        return _counted(program, instruction)
    # Without a count it is for all threads, but some of them may only arrive at it elsewhere.
    arrivals = {_number(one) for one in program.effects if _is_barrier(one) and one.has("arrive")}
    number = _number(instruction)
    may_be_this = any(one == number or not (one + number).isdigit() for one in arrivals)
    if may_be_this and not instruction.has("red"):
        return _counted(program, instruction)
    return _whole_block(program, instruction)
