"""Barriers for a block, for some of its warps, and within a warp."""

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.warp import among_members, ballot, by_warp
from gpulib.emulator.program import Collective, Program, Unsupported, rule
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import require
from gpulib.emulator.values import BOOL, I32, Value, blocks_of, spread


class Arrivals(dict[int, Value]):
    """For each numbered barrier, how many of each block's threads have arrived and gone on."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()


def _sync_warp(group: Group, members: Value) -> list[Value]:
    group.batch.observers.sync_warp(group, members)
    return []


def _whole_block(program: Program, instruction: Instruction) -> Collective:
    """It waits for every thread of the block that has not ended."""
    reduction = instruction.which("popc", "and", "or")
    aligned = instruction.name == "bar" or instruction.has("aligned")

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
    family = instruction if aligned else (instruction.opcode, instruction.operands[bool(reduction)])
    return Collective(instruction, family, inputs, targets, complete, perform)


def _counted(program: Program, instruction: Instruction) -> Collective:
    """A numbered barrier for so many threads. It counts whole warps."""

    def tally(group: Group, number: Value) -> list[tuple[int, Value, Value]]:
        """For each barrier in use: its lanes here, and each block's threads that have come."""
        shape, early = group.lanes.shape, group.batch.state(Arrivals)
        found = []
        for one in np.unique(group.lanes.pick(number)).tolist():
            mask = spread(group.lanes.mask & (number == one), shape)
            warps = by_warp(mask, shape[1]).any(axis=-1).sum(axis=-1, keepdims=True)
            found.append((one, mask, 32 * warps + early.get(one, 0)))
        return found

    def complete(group: Group, absent: Value, number: Value, count: Value) -> Value:
        number, count = (require(group, instruction, x, "a barrier") for x in (number, count))
        threads = group.lanes.shape[1]
        whole_warps = ballot(absent, threads) == 0
        if instruction.has("arrive"):
            return whole_warps
        group = group.part(group.lanes.where(whole_warps))
        done = np.zeros(group.lanes.shape, BOOL)
        for _, mask, arrived in tally(group, number) if group.lanes.count else ():
            done |= mask & (arrived >= count)
        return done

    def perform(group: Group, number: Value, count: Value) -> list[Value]:
        early = group.batch.state(Arrivals)
        for one, mask, arrived in tally(group, number):
            needed = (mask * count).max(axis=1, keepdims=True)
            early[one] = np.where(needed > 0, arrived % np.maximum(needed, 1), arrived)
            warps = np.asarray(by_warp(mask, mask.shape[1]).any(axis=-1))
            group.batch.observers.sync_warps(group, one, warps, not instruction.has("arrive"))
        return []

    inputs = [program.reader(name, I32) for name in instruction.operands]
    return Collective(
        instruction, ("counted", instruction.has("arrive")), inputs, [], complete, perform
    )


@rule("bar barrier", "sync warp cta aligned red popc and or arrive")
def barrier(program: Program, instruction: Instruction) -> Collective:
    if instruction.has("warp"):
        return among_members(program, instruction, _sync_warp, results=False)
    if len(instruction.operands) == (3 if instruction.has("red") else 1):
        return _whole_block(program, instruction)
    if instruction.has("red"):
        raise Unsupported
    return _counted(program, instruction)
