"""Finds threads that miss a barrier, or an instruction for a whole warp."""

from functools import lru_cache

from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.returns import may_return
from gpulib.emulator.group import Group
from gpulib.emulator.naming import name_line
from gpulib.emulator.observer import Check, check
from gpulib.emulator.ptx.flow import BasicBlock, reachable
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import Lanes, blocks_of


def _is_aligned(barrier: Instruction) -> bool:
    return barrier.name == "bar" or barrier.has("aligned")


def _at_barrier(group: Group) -> bool:
    instruction = group.block.code[0]
    return instruction.name in ("bar", "barrier") and not instruction.has("warp")


def _works(block: BasicBlock) -> bool:
    """Whether it has an effect. A store merged from several lines may be an early return's."""
    effects = ("st", "atom", "red", "bar", "barrier")
    return any(one.name in effects and not one.merged for one in block.code)


@lru_cache(256)
def _goes_round(barrier: BasicBlock, block: BasicBlock) -> bool:
    """Whether threads at `block` have work ahead that those at the barrier will do after it."""
    return block in reachable(barrier) and any(map(_works, reachable(block)))


def _missed(group: Group, barrier: Instruction, skipped: Lanes) -> None:
    count = group.lanes.where(group.batch.rows == skipped.first[0]).count
    message = (
        f"only {count} of the block's {group.lanes.shape[1]} threads reach this barrier; "
        "this thread goes on without it"
    )
    group.report("deadlock", message, barrier, skipped.first)


@check
class Barriers(Check):
    """Threads that return early are excused, as on hardware. Those that go round it are not."""

    kinds = ("deadlock", "partial_warp")

    def barrier_waits(self, group: Group, instruction: Instruction) -> None:
        if not (_is_aligned(instruction) and group.batch.in_step):
            return
        for other in group.batch.ready.values():
            depth = len(other.callers)
            if other.position[:-1] != group.position[:depth] or depth > len(group.callers):
                continue
            start = group.block if depth == len(group.callers) else group.callers[depth].block
            skipped = other.lanes.where(blocks_of(group.lanes.mask))
            if skipped.count and _goes_round(start, other.block):
                _missed(group, instruction, skipped)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        lanes = group.lanes
        if lanes.full or not _is_aligned(instruction):
            return
        if not may_return(self.run.source, self.run.kernel.program.function.name):
            ended = Lanes(lanes.shape, blocks_of(lanes.mask) & ~lanes.mask)
            if ended.count:
                _missed(group, instruction, ended)

    def stuck(self, batch: Batch) -> None:
        group, *rest = sorted(batch.waiting.values(), key=lambda g: (_at_barrier(g), g.position))
        instruction = group.block.code[0]
        in_block = batch.rows == group.lanes.first[0]
        other = next((other for other in rest if other.lanes.where(in_block).count), None)
        if other:
            elsewhere = other.line(other.block.code[0])
            why = f"others wait at {name_line(elsewhere, group.line(instruction))}"
        else:
            elsewhere, why = None, "no others are left to come"
        if _at_barrier(group):
            count = group.lanes.where(in_block).count
            kind = "deadlock"
            what = f"{count} of the block's {batch.shape[1]} threads reach this barrier"
        else:
            kind, what = "partial_warp", f"only part of the warp reaches this `{instruction.name}`"
        group.report(kind, f"{what}; {why}", instruction, other_line=elsewhere)
