"""Barriers for a block, for some of its warps, and within a warp."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine import control
from gpulib.emulator.engine.machine import (
    Machine,
    MachineState,
    Operand,
    Warp,
    operand,
    running,
    running_rows,
    warps_in,
)
from gpulib.emulator.engine.table import Label
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.clusters import cluster_barrier
from gpulib.emulator.instructions.warp import among_members
from gpulib.emulator.native import Variable, as_bits, count, fill, give, record, traced, when
from gpulib.emulator.ptx.parse import Instruction, integer
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.special import absent
from gpulib.emulator.values import BOOL, I32, I64, Value, at
from gpulib.faults import CompileError

WHOLE_WARPS = "but a barrier counts whole warps, so that must be a multiple of 32"


@record
class Arrivals(MachineState):
    """For each block and each of its 16 numbered barriers, so many threads."""

    early: int  # that have arrived and gone on
    total: int  # with those that are here now

    @classmethod
    def make(cls, machine: Machine) -> Self:
        state = cls()
        for name in ("early", "total"):
            state.point(name, np.zeros(16 * machine.capacity, I64))
        return state

    @classmethod
    def reset(cls, m: Any) -> None:
        fill(cls.of(m).early, 8 * 16 * m.rows)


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


def find_complete(m: Any, step: Any, party: Any) -> None:
    """In each `party` warps of a block, whether the living threads are all running."""
    end, missing = Variable(0), Variable(0)
    for warp in running(m):
        with when(warp.number >= end):
            first = warp.number - (warp.first_thread >> 5 & party - 1)
            end.set(np.minimum(first + party, (warp.row + 1) * m.block_warps))
            missing.set(0)
            for other in count(end.get(), first):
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

    def complete(result: Operand, sources: list[Operand]) -> None:
        code.add(find_complete, 32, results=[result])

    def outcome(total: Value) -> Value:
        return {"popc": total, "or": total > 0, "and": total == 0}[reduction]

    def perform(results: list[Operand], sources: list[Operand]) -> None:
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


def _barrier_of(warp: Warp, step: Any) -> Any:
    """Its place in `Arrivals`. A step's last two operands are the number and the count."""
    return 16 * warp.row + (warp.read_first(operand(step, step.count - 2), I32) & 15)


def _tally(m: Any, step: Any, counts: Callable[[Warp], Any]) -> Any:
    state = Arrivals.of(m)
    for warp in running(m):
        state.total[_barrier_of(warp, step)] = state.early[_barrier_of(warp, step)]
    for warp in running(m):
        state.total[_barrier_of(warp, step)] += np.where(counts(warp), 32, 0)
    return state.total


def _is_whole(warp: Warp) -> Any:
    return absent(warp) == 0


def _find_enough(m: Any, step: Any, waits: Any) -> None:
    """A count of -1 stands for every warp that has not ended."""
    total = _tally(m, step, _is_whole)
    for warp in running(m):
        needed = Variable(warp.read_first(operand(step, 2), I32).astype(I64))
        with when(needed < 0):
            needed.set(0)
            for other in warps_in(m, warp.row):
                needed.set(needed + np.where(m.living[other], 32, 0))
        may_pass = _is_whole(warp) & (total[_barrier_of(warp, step)] >= needed * waits)
        warp.write(operand(step, 0), traced(may_pass, None, 32))


def _pass(m: Any, step: Any) -> None:
    """Each full count of arrivals completes the barrier, and is used up."""
    total = _tally(m, step, lambda warp: True)
    for warp in running(m):
        barrier, quota = _barrier_of(warp, step), warp.read_first(operand(step, 1), I32)
        Arrivals.of(m).early[barrier] = np.where(quota > 0, total[barrier] % quota, 0)


def _counted(code: Code, instruction: Instruction) -> None:
    """A numbered barrier for so many threads, or for all. It counts whole warps."""
    waits = not instruction.has("arrive")

    def is_odd(count: Value) -> Value:
        return (count > 0) & (count & 31 != 0)

    def report_odd(group: Group) -> None:
        count = group.plain(sources[1])
        first = group.lanes.where(is_odd(count)).first
        message = f"this barrier is for {at(count, first)} threads, {WHOLE_WARPS}"
        group.report("deadlock", message, instruction, first)

    def complete(result: Operand, sources: list[Operand]) -> None:
        code.add(_find_enough, waits, results=[result], sources=sources)

    def perform(results: list[Operand], sources: list[Operand]) -> None:
        code.add(_pass, sources=sources)
        code.hook("steps_at_numbered_barrier", sources[0], waits)

    code.states.add(Arrivals)
    sources = [code.operand(text, I32) for text in [*instruction.operands, "-1"][:2]]
    counting, passed = Label(), Label()
    arrivals = (one.has("arrive") for each in code.kernel.programs for one in each.effects)
    if sources[0].is_constant and not any(arrivals):
        code.add(_unless_whole_blocks, counting, sources=sources[1:])
        code.hook("steps_at_barrier", instruction)
        code.add(control.reshuffle)
        code.add(control.goto, passed)
    code.mark(counting)
    code.require("a barrier", *sources)
    code.python_if(is_odd, report_odd, (sources[1], I32))
    code.collective(
        Collective(instruction, ("counted", waits), [], sources, complete, perform, True, True)
    )
    code.mark(passed)


@rule(
    "bar barrier",
    "sync warp cta aligned red popc and or arrive cluster wait relaxed acquire release",
)
def barrier(code: Code, instruction: Instruction) -> None:
    def sync_warp(results: list[Operand], sources: list[Operand]) -> None:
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
