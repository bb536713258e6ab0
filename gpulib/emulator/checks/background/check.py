"""Keeps the clocks, and holds each access to shared memory against the earlier ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import MemoryAccess, Transfer
from gpulib.emulator.background import BulkCopy, Extent, WarpgroupProduct, alone
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.background.clocks import KNOWN, Barrier, Clocks
from gpulib.emulator.checks.background.shadow import Conflict, Kind, Shadow, Stamp
from gpulib.emulator.code import Code
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.clusters import CLUSTER_BARRIER
from gpulib.emulator.instructions.mbarrier import BarrierState
from gpulib.emulator.memory import Region
from gpulib.emulator.naming import count_bytes, name_line, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction, integer
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import BOOL, Lane, Lanes, Value
from gpulib.faults import Fault, format_index

_CURES = {
    Kind("TMA", True): "Wait for the phase of its mbarrier first",
    Kind("TMA", False): "Wait with cp.async.bulk.wait_group.read first, and tell the other warps",
    Kind("wgmma", False): "Wait with wgmma.wait_group before the buffer is given up",
}


class Visit(NamedTuple):
    """The latest access of one agent to another block's shared memory."""

    time: int
    fault: Fault  # for if that block does not wait for it


class Memory:
    def __init__(self, batch: Batch) -> None:
        self.shadows: dict[Region, Shadow] = {}
        self.visits: dict[tuple[int, int], Visit] = {}  # by the block's row and the agent
        self.polled: list[tuple[Barrier, Lanes]] = []  # by the wait that is under way


def uses_background(run: KernelRun) -> bool:
    return run.kernel.has_background or run.cluster_size > 1


def is_wait(instruction: Instruction) -> bool:
    return instruction.name == "mbarrier" and bool(instruction.which("try_wait", "test_wait"))


def barriers_in(access: MemoryAccess) -> Iterator[tuple[Barrier, Lanes]]:
    """The mbarriers that an access reaches, each with its lanes."""
    clocks, lanes = access.batch.state(Clocks), access.lanes
    region, rows = access.region.view_of or (access.region, access.batch.rows)
    places = rows * region.data.shape[1] + access.offsets
    for place in np.unique(lanes.pick(places)).tolist():
        barrier = clocks.barrier(region, *divmod(place, region.data.shape[1]))
        yield barrier, lanes.where(places == place)


@check
class Background(Check):
    kinds = ("race",)

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return uses_background(run)

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        # Threads of two blocks may share 16 bytes without a race, which no copy or product does.
        self.cell_bytes = 1 if run.kernel.reaches_other_blocks else 16

    # What orders the warps.

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        group.batch.state(Clocks).sync_blocks(np.unique(group.lanes.indices[0]))

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        clocks, is_wide = group.batch.state(Clocks), barrier == CLUSTER_BARRIER
        reach = clocks.cluster_warps if is_wide else clocks.warps
        clocks.meet(barrier, np.flatnonzero(warps), reach, not (is_wide and waits), waits)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        if instruction.which("commit_group", "wait_group"):
            return instruction.name == "wgmma" or instruction.has("bulk")
        return is_wait(instruction) or instruction.has("proxy") and instruction.has("async")

    def after_step(self, group: Group, instruction: Instruction) -> None:
        clocks = group.batch.state(Clocks)
        if instruction.has("proxy"):
            return clocks.fence(clocks.warps_with(group.lanes))
        if is_wait(instruction):
            has_passed = group.read(instruction.operands[0], BOOL)
            for barrier, lanes in group.batch.state(Memory).polled:
                if (passed := lanes.where(has_passed)).count:
                    clocks.acquire(clocks.warps_with(passed), barrier.released)
            return None
        mask = np.broadcast_to(group.lanes.mask, group.lanes.shape)
        for lane, queue in clocks.queues[instruction.name].items():
            if not mask[lane]:
                continue
            if instruction.has("commit_group"):
                queue.groups.append(queue.latest)
            elif (ended := len(queue.groups) - integer(instruction.operands[0])) > 0:
                clocks.acquire(clocks.warp_of(lane), queue.groups[ended - 1])
                del queue.groups[:ended]
        return None

    def at_barrier(self, group: Group, access: MemoryAccess) -> None:
        clocks, memory = group.batch.state(Clocks), group.batch.state(Memory)
        if not access.writes:
            memory.polled = list(barriers_in(access))
            return
        for barrier, lanes in barriers_in(access):
            if access.reads:
                clocks.release(clocks.warps_with(lanes), barrier.arrived)
                _look_at_phase(barrier)
            else:  # it starts afresh
                barrier.phase_bits = 0

    # The accesses.

    @classmethod
    def watches_access(cls, code: Code, transfer: Transfer) -> bool:
        return transfer.site.space in ("", "shared") or transfer.site.strength != "plain"

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        clocks, site = group.batch.state(Clocks), access.site
        if access.region.view_of:
            for warp in clocks.warps_with(access.lanes).tolist():
                row, number = divmod(warp, clocks.warps)
                lanes = access.lanes.where(
                    group.batch.lane_numbers >= row * group.lanes.shape[1] + 32 * number
                )
                time = int(clocks.time_of(np.array(warp)))
                self.visit(group, lanes.first, *access.region.view_of, Stamp(time, warp, 0))
        if site.is_barrier:
            return self.at_barrier(group, access)
        if access.region.space == "shared":
            self.by_threads(group, access)
        if site.strength != "plain":  # it may be a flag, and all flags count as one
            warps = clocks.warps_with(access.lanes)
            clocks.meet("flags", warps, clocks.cluster_warps, access.writes, access.reads)
        return None

    def by_threads(self, group: Group, access: MemoryAccess) -> None:
        clocks, site, (rows, threads) = group.batch.state(Clocks), access.site, access.lanes.indices
        region, owners = access.region.view_of or (access.region, rows)
        shadow = self.shadow(group, region)
        by = "thread" if site.strength == "plain" else "atomic"
        kind = Kind("cp.async" if site.instruction.name == "cp" else by, access.writes)
        first = owners * shadow.pitch + access.lanes.pick(access.offsets) // self.cell_bytes
        each = max(site.width // self.cell_bytes, 1)
        cells = (first[:, None] + np.arange(each)).ravel()
        warps = (rows * clocks.warps + (threads >> 5)).repeat(each)
        if conflict := shadow.conflict(kind, cells, clocks.of_warps, warps):
            lane = int(rows[conflict.position // each]), int(threads[conflict.position // each])
            self.report(group, lane, kind, region, int(cells[conflict.position]), conflict)
        stamp = Stamp(clocks.time_of(warps), warps % clocks.cluster_warps, self.place(group))
        shadow.record(kind, cells, warps, stamp)

    def before_copy(self, group: Group, copy: BulkCopy) -> None:
        clocks = group.batch.state(Clocks)
        warp = clocks.warp_of(copy.lane)
        if counter := copy.barrier:
            barrier = clocks.barrier(counter.region, counter.row, int(counter.offsets[0]))
            stamp = Stamp(barrier.phases + 1, barrier.agent, self.place(group))
        else:
            queue = clocks.queue("cp", copy.lane, sharers=32)
            clocks.now += 1
            queue.latest, stamp = clocks.blank(), Stamp(clocks.now, queue.agent, self.place(group))
            queue.latest[:, queue.agent] = clocks.now
        for extent, writes in ((copy.reads, False), (copy.writes, True)):
            if extent and extent.row != copy.lane[0]:
                self.visit(group, copy.lane, extent.region, extent.row, stamp)
            if extent:
                clock = clocks.of_warps[warp]
                self.in_background(group, copy.lane, Kind("TMA", writes), extent, clock, stamp)

    def after_copy(self, group: Group, copy: BulkCopy) -> None:
        if counter := copy.barrier:
            clocks = group.batch.state(Clocks)
            _look_at_phase(clocks.barrier(counter.region, counter.row, int(counter.offsets[0])))

    def multiplied(self, group: Group, products: list[WarpgroupProduct], results: Value) -> None:
        clocks, kind = group.batch.state(Clocks), Kind("wgmma", False)
        clocks.now += 1
        for product in products:
            (row, first), warps = product.lane, clocks.warp_of(product.lane) + np.arange(4)
            # It cannot end before all four warps have started it, so a wait tells of them too.
            ending = clocks.blank()
            every_warp = clocks.of_warps[warps].min(axis=0)
            clocks.release(warps, ending)
            queues = [clocks.queue("wgmma", (row, first + 32 * n), sharers=128) for n in range(4)]
            stamp = Stamp(clocks.now, queues[0].agent, self.place(group))
            if product.left_extent:  # each warp reads only some of its rows
                self.in_background(group, product.lane, kind, product.left_extent, ending, stamp)
            self.in_background(group, product.lane, kind, product.right_extent, every_warp, stamp)
            ending[:, stamp.agent] = clocks.now
            for queue in queues:
                queue.latest, queue.started[group.place.instruction] = ending, clocks.now

    def in_background(
        self, group: Group, lane: Lane, kind: Kind, extent: Extent, clock: np.ndarray, stamp: Stamp
    ) -> None:
        shadow = self.shadow(group, extent.region)
        cells = extent.row * shadow.pitch + extent.cells(self.cell_bytes)
        if conflict := shadow.conflict(kind, cells, clock[None], 0):
            self.report(group, lane, kind, extent.region, int(cells[conflict.position]), conflict)
        # A write has been held against all before it, so one row of the table will do for writes.
        shadow.record(kind, cells, 0 if kind.writes else shadow.clocks.warp_of(lane), stamp)

    def shadow(self, group: Group, region: Region) -> Shadow:
        shadows = group.batch.state(Memory).shadows
        if region not in shadows:
            shadows[region] = Shadow(region, group.batch.state(Clocks), self.cell_bytes)
        return shadows[region]

    def place(self, group: Group) -> int:
        places = self.run.code.places
        return places.setdefault(group.place, len(places) + 1)

    # The blocks of a cluster. The batch is that one cluster.

    def visit(self, group: Group, lane: Lane, region: Region, row: int, stamp: Stamp) -> None:
        if row == lane[0]:
            return
        batch, clocks = group.batch, group.batch.state(Clocks)
        argument, what = name_region(batch, region)
        block = self.run.block_index(int(batch.blocks[row]))
        instruction, fields = group.place.instruction, {"argument": argument, "other_block": block}
        uses = f"uses {what} of block {format_index(block)}, which may"
        owners = slice(row * clocks.warps, (row + 1) * clocks.warps)
        if not clocks.of_warps[clocks.warp_of(lane), KNOWN, owners].any():
            message = f"{uses} not have started. Call cluster.sync() first"
            group.report("race", message, instruction, lane, **fields)
        message = f"{uses} have ended by then. Call cluster.sync() before a block ends"
        fault = group.fault("race", message, instruction, lane, **fields).fault
        batch.state(Memory).visits[row, stamp.agent] = Visit(stamp.time, fault)

    def end_batch(self, batch: Batch) -> None:
        clocks = batch.state(Clocks)
        for (row, agent), visit in batch.state(Memory).visits.items():
            known = clocks.of_warps[row * clocks.warps : (row + 1) * clocks.warps, KNOWN, agent]
            if known.max() < visit.time:
                self.run.report(visit.fault)

    def report(
        self, group: Group, lane: Lane, mine: Kind, region: Region, cell: int, conflict: Conflict
    ) -> None:
        batch, clocks, theirs = group.batch, group.batch.state(Clocks), conflict.kind
        row, offset = divmod(cell * self.cell_bytes, region.data.shape[1])
        argument, what = name_region(batch, region)
        instruction = group.place.instruction
        other_line = list(self.run.code.places)[conflict.stamp.place - 1].instruction.line
        where = name_line(self.run, other_line, alone(group, lane).line(instruction))
        subject = {"TMA": "a TMA copy ", "wgmma": "wgmma "}.get(mine.by, "")
        message = f"{subject}{_verb(mine)} byte {offset:,} of {what}"
        if row != lane[0]:
            message += f" of block {format_index(self.run.block_index(int(batch.blocks[row])))}"
        other_block = None
        if theirs.is_background:
            doing = "filling" if theirs.writes else "reading"
            name = "TMA copy" if theirs.by == "TMA" else "wgmma"
            message += f", which the {name} at {where} may still be {doing}. {_CURES[theirs]}"
            message += _about_bytes(clocks, row, conflict.stamp)
        else:
            rank, warp = divmod(conflict.stamp.agent, clocks.warps)
            other_row = lane[0] // clocks.size * clocks.size + rank
            other_block = self.run.block_index(int(batch.blocks[other_row]))
            message += f", which warp {warp} "
            message += f"of block {format_index(other_block)} " if other_row != lane[0] else ""
            message += f"{_verb(theirs)} at {where}, with "
            if conflict.lacks_only_fence:
                message += "no fence.proxy.async between them, so it may see older values"
            else:
                message += "no barrier between them"
        fields = {"argument": argument, "other_line": other_line, "other_block": other_block}
        group.report("race", message, instruction, lane, **fields)


def _look_at_phase(barrier: Barrier) -> None:
    bits = BarrierState.of(barrier.word).phase
    if bits != barrier.phase_bits:
        barrier.phase_bits, barrier.phases = bits, barrier.phases + 1
        barrier.arrived[:, barrier.agent] = barrier.phases
        barrier.released = barrier.arrived.copy()


def _about_bytes(clocks: Clocks, row: int, stamp: Stamp) -> str:
    """A barrier that expects too few bytes ends its phase before the last copy has come."""
    for barrier in clocks.barriers.values():
        if (barrier.row, barrier.agent, barrier.phases + 1) == (row, stamp.agent, stamp.time):
            excess = -BarrierState.of(barrier.word).nbytes
            if excess > 0:
                return f". The copies brought {count_bytes(excess)} more than expect_tx announced"
    return ""


def _verb(kind: Kind) -> str:
    return "wrote" if kind.writes else "read"
