"""Barriers for a block, for some of its warps, and within a warp."""

from functools import lru_cache

import numpy as np

from gpulib.emulator.batch import Group
from gpulib.emulator.checks.returns import may_return
from gpulib.emulator.checks.undefined import require
from gpulib.emulator.instructions.warp import among_members, ballot, by_warp
from gpulib.emulator.program import Meeting, Program, Unsupported, rule
from gpulib.emulator.ptx.flow import Block, reachable
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import BOOL, I32, Lanes, Value, spread
from gpulib.faults import DeviceError


def _sync_warp(group: Group, members: Value) -> list[Value]:
    if members.ndim or members != -1:
        group.batch.order.sync_some(group.lanes, members)
    else:
        group.batch.order.happen("warp", group.lanes)
    return []


def _blocks_of(mask: Value) -> Value:
    return mask.any(axis=1, keepdims=True) if mask.ndim else mask


def _release(group: Group) -> None:
    """Order the accesses of the blocks that pass a barrier."""
    batch, passing = group.batch, _blocks_of(group.lanes.mask)
    if batch.suspicion:
        raise batch.suspicion
    batch.order.barrier(None if passing.all() else passing[:, 0])


def _works(block: Block) -> bool:
    """Whether it has an effect. A store merged from several lines may be an early return's."""
    effects = ("st", "atom", "red", "bar", "barrier")
    return any(item.name in effects and not item.merged for item in block.code)


@lru_cache(256)
def _goes_round(barrier: Block, block: Block) -> bool:
    """Whether threads at `block` have work ahead that those at the barrier will do after it."""
    return block in reachable(barrier) and any(map(_works, reachable(block)))


def _missed(group: Group, item: Instruction, skipped: Lanes) -> DeviceError:
    count = group.lanes.where(group.batch.owners["shared"] == skipped.first[0]).count
    message = (
        f"only {count} of the block's {group.lanes.shape[1]} threads reach this barrier; "
        "this thread goes on without it"
    )
    return group.fault("deadlock", message, item, skipped.first)


def _whole_block(program: Program, item: Instruction) -> Meeting:
    """Threads that return early are excused, as on hardware. Those that go round it are not."""
    here, reduction = program.block, item.which("popc", "and", "or")
    aligned = item.name == "bar" or item.has("aligned")

    def complete(group: Group, absent: Value, *_: Value) -> Value:
        if not absent.ndim:
            return np.True_
        batch, lanes = group.batch, group.lanes
        for other in batch.ready.values() if aligned and batch.in_step else ():
            depth = len(other.callers)
            if other.position[:-1] != group.position[:depth] or depth > len(group.callers):
                continue
            start = here if depth == len(group.callers) else group.callers[depth].block
            skipped = other.lanes.where(_blocks_of(lanes.mask))
            if skipped.count and _goes_round(start, other.block):
                raise _missed(group, item, skipped)
        return ~_blocks_of(absent)

    def perform(group: Group, *condition: Value) -> list[Value]:
        lanes = group.lanes
        symbol = group.batch.launch.kernel.program.function.name
        if aligned and not lanes.full and not may_return(group.batch.launch.source, symbol):
            ended = Lanes(lanes.shape, _blocks_of(lanes.mask) & ~lanes.mask)
            if ended.count:
                raise _missed(group, item, ended)
        _release(group)
        if not reduction:
            return []
        votes = (~condition[0] if reduction == "and" else condition[0]) & group.lanes.mask
        whole = spread(votes, (*votes.shape[:-2], *group.lanes.shape))
        count = whole.sum(axis=-1, keepdims=True, dtype=I32)
        return [count if reduction == "popc" else count > 0 if reduction == "or" else count == 0]

    inputs = [program.reader(item.operands[-1], BOOL)] if reduction else []
    targets = [program.target(item.operands[0])] if reduction else []
    family = item if aligned else (item.opcode, item.operands[bool(reduction)])
    return Meeting(item, family, inputs, targets, complete, perform)


def _counted(program: Program, item: Instruction) -> Meeting:
    """A numbered barrier for so many threads. It counts whole warps."""

    def tally(group: Group, number: Value) -> list[tuple[int, Value, Value]]:
        """For each barrier in use: its lanes here, and each block's threads that have come."""
        shape, early = group.lanes.shape, group.batch.state.setdefault("arrived", {})
        found = []
        for one in np.unique(group.lanes.pick(number)).tolist():
            mask = spread(group.lanes.mask & (number == one), shape)
            warps = by_warp(mask, shape[1]).any(axis=-1).sum(axis=-1, keepdims=True)
            found.append((one, mask, 32 * warps + early.get(one, 0)))
        return found

    def complete(group: Group, absent: Value, number: Value, count: Value) -> Value:
        number, count = (require(group, item, x, "a barrier") for x in (number, count))
        threads = group.lanes.shape[1]
        whole_warps = ballot(absent, threads) == 0
        if item.has("arrive"):
            return whole_warps
        group = group.part(group.lanes.where(whole_warps))
        done = np.zeros(group.lanes.shape, BOOL)
        for _, mask, arrived in tally(group, number) if group.lanes.count else ():
            done |= mask & (arrived >= count)
        return done

    def perform(group: Group, number: Value, count: Value) -> list[Value]:
        order, early = group.batch.order, group.batch.state.setdefault("arrived", {})
        for one, mask, arrived in tally(group, number):
            needed = (mask * count).max(axis=1, keepdims=True)
            early[one] = np.where(needed > 0, arrived % np.maximum(needed, 1), arrived)
            warps = np.asarray(by_warp(mask, mask.shape[1]).any(axis=-1))
            order.sync_warps(one, warps, waits=not item.has("arrive"))
        return []

    inputs = [program.reader(name, I32) for name in item.operands]
    return Meeting(item, ("counted", item.has("arrive")), inputs, [], complete, perform)


@rule("bar barrier", "sync warp cta aligned red popc and or arrive")
def barrier(program: Program, item: Instruction) -> Meeting:
    if item.has("warp"):
        return among_members(program, item, _sync_warp, results=False)
    if len(item.operands) == (3 if item.has("red") else 1):
        return _whole_block(program, item)
    if item.has("red"):
        raise Unsupported
    return _counted(program, item)
