"""What orders the threads of one block: barriers, syncs of a warp, and flags in shared memory.

A batch's clock ticks at each such event, and an access comes before the events of later ticks.
Machine code keeps the common ones in `Clock`. Python keeps the rest in `BlockOrder`.
"""

from typing import Any, Self

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.engine.machine import (
    WHOLE,
    Machine,
    MachineState,
    Warp,
    operand,
    row_address,
    running,
    running_rows,
    untouched,
)
from gpulib.emulator.instructions.clusters import BARRIERS
from gpulib.emulator.native import (
    Variable,
    as_flags,
    bits,
    break_if,
    count,
    fill,
    forever,
    load,
    lowest_bit,
    record,
    skip_if,
    store,
    when,
)
from gpulib.emulator.values import I32, I64, U32, Lanes, Value, spread

ACQUIRE, SHARED_ACQUIRE = "acquire", "acquire in shared memory"
UNFENCED = ", once a fence follows"


@record
class Clock(MachineState):
    time: int
    barrier: int  # when each block last passed one
    warp_met: int  # when all lanes of each warp last met
    pairs: int  # [thread, lane of its warp], as 32-bit numbers: when the two last met
    has_pairs: int
    warps: int  # [warp, warp of its block]: when the two last met at a numbered barrier
    arrivals: int  # [block, numbered barrier, warp]: the same, as all who came there knew it
    has_warps: int

    @classmethod
    def make(cls, machine: Machine) -> Self:
        clock, warps = cls(), machine.capacity * machine.block_warps
        clock.point("barrier", np.zeros(machine.capacity, I64))
        clock.point("warp_met", np.zeros(warps, I64))
        clock.point("pairs", untouched((32 * warps, 32), I32))
        clock.point("warps", untouched((warps, machine.block_warps)))
        clock.point("arrivals", untouched(warps * BARRIERS))
        return clock

    @classmethod
    def reset(cls, m: Any) -> None:
        clock = cls.of(m)
        fill(clock.barrier, 8 * m.rows)
        fill(clock.warp_met, 8 * m.warps)
        with when(clock.has_pairs):
            fill(clock.pairs, m.capacity * m.block_warps * 32 * 32 * 4)
        with when(clock.has_warps):
            fill(clock.warps, 8 * m.capacity * m.block_warps * m.block_warps)
            fill(clock.arrivals, 8 * m.capacity * m.block_warps * BARRIERS)
        clock.time = clock.has_pairs = clock.has_warps = 0


def pass_barrier(m: Any) -> Any:
    """Gives the number of blocks that do."""
    clock, rows = Clock.of(m), Variable(0)
    clock.time += 1
    for row in running_rows(m):
        clock.barrier[row] = clock.time
        rows.set(rows + 1)
    return rows.get()


def sync_lanes(m: Any, step: Any) -> None:
    """In a sync among part of a warp, each member also learns whom the others had met."""
    clock = Clock.of(m)
    clock.time += 1
    for warp in running(m):
        left, rows = Variable(warp.mask), clock.pairs + warp.number * 32 * 32 * 4
        for _ in forever():
            break_if(left == 0)
            lane = lowest_bit(left)
            members = load(row_address(warp.frame, operand(step, 0)) + 4 * lane, U32).astype(I64)
            party = left & (members | 1 << lane)
            left.set(left ^ party)
            with when(members == WHOLE):
                clock.warp_met[warp.number] = clock.time
                skip_if(True)
            known = Variable(np.where(as_flags(members), clock.time, 0).astype(I32))
            for member in bits(party):
                known.set(np.maximum(known, load(rows + 128 * member, I32, 32)))
            for member in bits(party):
                store(rows + 128 * member, known)
            clock.has_pairs = 1


def sync_warps(m: Any, step: Any, waits: Any) -> None:
    """Some warps come to a numbered barrier. Those that wait learn who else has."""
    clock, length = Clock.of(m), m.block_warps
    clock.time, clock.has_warps = clock.time + 1, 1

    def rows_of(warp: Warp) -> tuple[Any, Any]:
        barrier = warp.row * BARRIERS + warp.read_first(operand(step, 0), U32) % BARRIERS
        return clock.arrivals + 8 * length * barrier, clock.warps + 8 * length * warp.number

    for warp in running(m):
        known, own = rows_of(warp)
        for other in count(length):
            known[other] = np.maximum(known[other], own[other])
        known[warp.first_thread >> 5] = clock.time
    for warp in running(m):
        known, own = rows_of(warp)
        for other in count(length * waits):
            own[other] = known[other]


class BlockOrder:
    def __init__(self, batch: Batch) -> None:
        self.shape, self.clock = batch.shape, batch.machine.state(Clock)
        self.block_warps = batch.machine.block_warps
        self.events: dict[str, Value] = {}  # when each thread last took part in one of a kind
        self.cluster_arrived = self.cluster_met = 0  # when the batch's blocks last did

    def tick(self) -> int:
        self.clock.time += 1
        return self.clock.time

    def happen(self, event: str, lanes: Lanes) -> None:
        """`event` is a release or an acquire."""
        self.events[event] = np.where(lanes.mask, self.tick(), self.events.get(event, 0))

    def fence(self, lanes: Lanes) -> None:
        """A fence releases what came before it, and completes the taking of a lock."""
        self.happen("release", lanes)
        for acquire in (ACQUIRE, SHARED_ACQUIRE):
            taken = np.where(lanes.mask, self.events.get(acquire + UNFENCED, 0), 0)
            if taken.any():
                self.events[acquire] = np.maximum(self.events.get(acquire, 0), taken)

    def sync_cluster(self, waits: bool) -> None:
        if waits:
            self.cluster_met = self.cluster_arrived
        else:
            self.cluster_arrived = self.tick()

    def last_meetings(self, blocks: Value, threads: Value) -> tuple[Value, Value]:
        """When these threads last met their warp and their block.

        After `__syncwarp(0b11)`, lane 0 is taken to have met lane 5 too.
        """
        warps = blocks * self.block_warps + (threads >> 5)
        with_some = self.clock.array("pairs")[32 * warps + (threads & 31), threads & 31]
        met_warp = np.maximum(self.clock.array("warp_met")[warps], with_some)
        return met_warp, self.clock.array("barrier")[blocks]

    def orders(
        self, blocks: Value, earlier: Value, time: Value, later: Value, acquire: str
    ) -> Value:
        """Whether thread `earlier`'s access at `time` comes before what `later` does now.

        It takes any release followed by any `acquire` for a handover, without asking whether both
        used the same flag.
        """

        def since(event: str, threads: Value) -> Value:
            if event not in self.events:
                return np.False_
            return spread(self.events[event], self.shape)[blocks, threads] > time

        def warp_has_met(threads: Value) -> Value:
            return self.clock.array("warp_met")[blocks * self.block_warps + (threads >> 5)] > time

        def by_warp_since(event: str, threads: Value) -> Value:
            """The thread itself, or another lane on behalf of a warp that has synced."""
            if event not in self.events:
                return np.False_
            starts = np.arange(0, self.shape[1], 32)
            latest = np.maximum.reduceat(spread(self.events[event], self.shape), starts, axis=1)
            return since(event, threads) | warp_has_met(threads) & (
                latest[blocks, threads >> 5] > time
            )

        pairs = self.clock.array("pairs")[32 * blocks * self.block_warps + later, earlier & 31]
        met = (warp_has_met(later) | (pairs > time)) & (earlier >> 5 == later >> 5)
        handed_over = by_warp_since("release", earlier) & by_warp_since(acquire, later)
        warp = blocks * self.block_warps + (later >> 5)
        met |= self.clock.array("warps")[warp, earlier >> 5] > time
        return (self.clock.array("barrier")[blocks] > time) | met | handed_over
