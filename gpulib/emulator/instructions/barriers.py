"""Barriers for a block, for some of its warps, and within a warp."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine import control
from gpulib.emulator.engine.machine import Operand, operand, running, running_rows, warps_in
from gpulib.emulator.engine.table import Label
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.clusters import cluster_barrier
from gpulib.emulator.instructions.warp import among_members
from gpulib.emulator.native import Variable, as_bits, fill, give, traced, when
from gpulib.emulator.ptx.parse import Instruction, integer
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.undefined import first_guess
from gpulib.emulator.values import BOOL, I32, Value, at, ballot, blocks_of, by_warp, spread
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
    return instruction.name in ("bar", "barrier") and not instruction.which("warp", "cluster")


def is_syncthreads(instruction: Instruction) -> bool:
    """Whether it is the barrier that every thread of the block must reach at the same place."""
    if not _is_barrier(instruction) or _has_count(instruction):
        return False
    return _number(instruction) == "0" and (instruction.name == "bar" or instruction.has("aligned"))


def _find_complete(m: Any, step: Any) -> None:
    """In the blocks whose living threads are all running."""
    row, missing = Variable(-1), Variable(0)
    for warp in running(m):
        with when(warp.row != row):
            row.set(warp.row)
            missing.set(0)
            for other in warps_in(m, row):
                missing.set(missing | m.living[other] ^ m.masks[other])
        warp.write(operand(step, 0), traced(missing == 0, None, 32))


def _count_votes(m: Any, step: Any) -> None:
    """Give each thread the number of its block's whose predicate holds."""
    totals = control.scratch_masks(m)
    fill(totals, 8 * m.rows)
    for warp in running(m):
        totals[warp.row] += np.bitwise_count(as_bits(warp.read(operand(step, 1), BOOL)) & warp.mask)
    for warp in running(m):
        warp.write(operand(step, 0), traced(totals[warp.row], I32, 32))


def _whole_block(code: Code, instruction: Instruction) -> None:
    """It waits for every thread of the block that has not ended."""
    reduction = instruction.which("popc", "and", "or")

    def complete(code: Code, sources: list[Operand]) -> Operand:
        result = code.temporary(1)
        code.add(_find_complete, results=[result])
        return result

    def outcome(total: Value) -> Value:
        return {"popc": total, "or": total > 0, "and": total == 0}[reduction]

    def perform(code: Code, results: list[Operand], sources: list[Operand]) -> None:
        code.hook("steps_at_barrier", instruction)
        if reduction:
            votes, total = sources[0], code.temporary(4)
            if reduction == "and":
                votes = code.result_of(np.invert, 1, (votes, BOOL))
            code.add(_count_votes, results=[total], sources=[votes], spreads=True)
            code.apply(outcome, results, (total, I32))

    sources = [code.operand(instruction.operands[-1], BOOL)] if reduction else []
    targets = [code.target(instruction.operands[0])] if reduction else []
    family = instruction if is_syncthreads(instruction) else (reduction, _number(instruction))
    code.collective(Collective(instruction, family, targets, sources, complete, perform, True))


def _unless_whole_blocks(m: Any, step: Any, counting: Any) -> None:
    """There is no need to count if all threads are here, and the barrier is for all of them."""
    for warp in running(m):
        with when(as_bits(warp.read(operand(step, 0), I32) != 32 * m.block_warps) & warp.mask):
            give(counting)
    for row in running_rows(m):
        for other in warps_in(m, row):
            with when(m.masks[other] != m.full[other]):
                give(counting)


def _counted(code: Code, instruction: Instruction) -> None:
    """A numbered barrier for so many threads, or for all. It counts whole warps."""
    waits = not instruction.has("arrive")

    def tally(group: Group, number: Value) -> Iterator[tuple[int, Value, Value]]:
        """For each barrier in use: its lanes here, and each block's threads that have come."""
        shape, early = group.lanes.shape, group.batch.state(Arrivals)
        numbers = np.unique(group.lanes.pick(number)) if number.ndim else number.reshape(1)
        for one in numbers.tolist() if group.lanes.count else ():
            mask = spread(group.lanes.mask & (number == one), shape)
            yield one, mask, _threads_in_warps(mask) + early.get(one, 0)

    def needed(group: Group, count: Value) -> Value:
        """A count of -1 stands for every warp that has not ended."""
        if not (count < 0).any():
            return count
        living = group.batch.living.mask
        return np.where(count < 0, _threads_in_warps(spread(living, group.lanes.shape)), count)

    def complete(group: Group, number: Value, count: Value) -> Value:
        number = group.require(instruction, number, "a barrier")
        count = needed(group, group.require(instruction, count, "a barrier"))
        odd = group.lanes.where(count % 32 != 0)
        if odd.count:
            message = f"this barrier is for {at(count, odd.first)} threads, {WHOLE_WARPS}"
            group.report("deadlock", message, instruction, odd.first)
        absent = group.batch.living.mask & ~group.lanes.mask
        whole_warps = ballot(absent, group.lanes.shape[1]) == 0
        if not waits:
            return whole_warps
        done = np.zeros(group.lanes.shape, BOOL)
        for _, mask, arrived in tally(group.part(group.lanes.where(whole_warps)), number):
            done |= mask & (arrived >= count)
        return done

    def pass_it(group: Group, number: Value, count: Value) -> None:
        early = group.batch.state(Arrivals)
        for one, mask, arrived in tally(group, first_guess(number)):
            # Those that wait complete the barrier, and so use up the arrivals before them.
            quota = (mask * first_guess(count)).max(axis=1, keepdims=True)
            left = np.where(quota > 0, arrived % np.maximum(quota, 1), 0)
            early[one] = np.where(blocks_of(mask), left, arrived)
            warps = np.asarray(by_warp(mask, mask.shape[1]).any(axis=-1))
            group.batch.observers.sync_warps(group, one, warps, waits)

    def perform(code: Code, results: list[Operand], sources: list[Operand]) -> None:
        code.python(lambda group: pass_it(group, *map(group.get, sources)))

    sources = [code.operand(text, I32) for text in [*instruction.operands, "-1"][:2]]
    counting, passed = Label(), Label()
    arrivals = (one.has("arrive") for each in code.kernel.programs for one in each.effects)
    if sources[0].is_constant and not any(arrivals):
        code.add(_unless_whole_blocks, counting, sources=sources[1:])
        code.hook("steps_at_barrier", instruction)
        code.add(control.reshuffle)
        code.add(control.goto, passed)
    code.mark(counting)
    code.collective(
        Collective(instruction, ("counted", waits), [], sources, complete, perform, True, True)
    )
    code.mark(passed)


def _threads_in_warps(mask: np.ndarray) -> Value:
    """For each block, 32 for every warp that has a lane in the mask."""
    return 32 * by_warp(mask, mask.shape[1]).any(axis=-1).sum(axis=-1, keepdims=True)


@rule(
    "bar barrier",
    "sync warp cta aligned red popc and or arrive cluster wait relaxed acquire release",
)
def barrier(code: Code, instruction: Instruction) -> None:
    def sync_warp(code: Code, results: list[Operand], sources: list[Operand]) -> None:
        code.hook("steps_at_warp_sync", instruction, sources[0])

    if instruction.has("cluster"):
        return cluster_barrier(code, instruction)
    if instruction.has("warp"):
        return among_members(code, instruction, sync_warp, results=False)
    if instruction.has("red"):
        if _has_count(instruction) or isinstance(instruction.operands[-1], list):
            raise Unsupported
        code.expect(instruction.operands[-1:], "pred", results=False)
    if _has_count(instruction):
        count = instruction.operands[1]
        if count[0].isdigit() and integer(count) % 32:  # a GPU's assembler refuses it too
            raise CompileError(
                f"the barrier at {instruction.line} is for {integer(count)} threads, {WHOLE_WARPS}."
            )
        return _counted(code, instruction)
    # Without a count it is for all threads, but some of them may only arrive at it elsewhere.
    arrivals = {
        _number(one) for one in code.program.effects if _is_barrier(one) and one.has("arrive")
    }
    number = _number(instruction)
    may_be_this = any(one == number or not (one + number).isdigit() for one in arrivals)
    if may_be_this and not instruction.has("red"):
        return _counted(code, instruction)
    return _whole_block(code, instruction)
