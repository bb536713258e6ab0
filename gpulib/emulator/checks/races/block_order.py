"""What orders the threads of one block: barriers, syncs of a warp, and flags in shared memory."""

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.races.kinds import is_strong, kind_of, needs_fence
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Check, check
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import I64, Lanes, Value, blocks_of, spread, unsigned

ACQUIRE, SHARED_ACQUIRE = "acquire", "acquire in shared memory"
UNFENCED = ", once a fence follows"


@check
class Synchronisation(Check):
    """Keeps each batch's `BlockOrder` up to date, for the two checks that ask it."""

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        if access.site.releases:
            group.batch.state(BlockOrder).happen("release", group.lanes)

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        looked = not access.writes or access.found is not None
        if (
            looked
            and is_strong(access.site)
            and kind_of(group.program, access).strength != "volatile"
        ):
            order = group.batch.state(BlockOrder)
            state = UNFENCED if needs_fence(access.site.instruction) else ""
            order.happen(ACQUIRE + state, group.lanes)
            if access.region.space == "shared":
                order.happen(SHARED_ACQUIRE + state, group.lanes)

    def fence(self, group: Group, instruction: Instruction, scope: str) -> None:
        group.batch.state(BlockOrder).fence(group.lanes)

    def sync_warp(self, group: Group, members: Value) -> None:
        if members.ndim or members != -1:
            group.batch.state(BlockOrder).sync_some(group.lanes, members)
        else:
            group.batch.state(BlockOrder).happen("warp", group.lanes)

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        group.batch.state(BlockOrder).sync_warps(barrier, warps, waits)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        group.batch.state(BlockOrder).barrier(blocks_of(group.lanes.mask))


class BlockOrder:
    """A batch's clock ticks at each event, and an access comes before the events of later ticks."""

    def __init__(self, batch: Batch) -> None:
        self.shape, self.time = batch.shape, 0
        self.in_use = False  # until there is an access to order, events need not be kept
        self.last_barrier: Value = np.int64(0)  # of each block
        self.events: dict[str, Value] = {}  # when each thread last took part in one of a kind
        self.pairs: np.ndarray | None = None  # [block, thread, lane]: when the two last met
        self.warps: np.ndarray | None = None  # [block, warp, warp]: likewise
        self.arrivals: dict[int, np.ndarray] = {}  # [block, warp]: at each numbered barrier

    def tick(self) -> int:
        self.time += 1
        return self.time

    def barrier(self, blocks: Value) -> None:
        self.last_barrier = np.where(blocks, self.tick(), self.last_barrier)

    def happen(self, event: str, lanes: Lanes) -> None:
        """`event` is "warp" for a whole warp's sync, or a release or an acquire."""
        if self.in_use:
            self.events[event] = np.where(lanes.mask, self.tick(), self.events.get(event, 0))

    def fence(self, lanes: Lanes) -> None:
        """A fence releases what came before it, and completes the taking of a lock."""
        self.happen("release", lanes)
        for acquire in (ACQUIRE, SHARED_ACQUIRE):
            taken = np.where(lanes.mask, self.events.get(acquire + UNFENCED, 0), 0)
            if taken.any():
                self.events[acquire] = np.maximum(self.events.get(acquire, 0), taken)

    def sync_some(self, lanes: Lanes, members: Value) -> None:
        """A sync among part of a warp. Each member also learns whom the others had met."""
        if not self.in_use:
            return
        self.time += 1
        if self.pairs is None:
            self.pairs = np.zeros((self.shape[0], -(-self.shape[1] // 32) * 32, 32), np.int32)
        blocks, threads = lanes.indices
        masks = unsigned(lanes.pick(members)).astype(I64)
        parties = (blocks * 32 + (threads >> 5)) << 32 | masks
        order = parties.argsort(kind="stable")
        blocks, threads, parties = blocks[order], threads[order], parties[order]
        starts = np.r_[True, parties[1:] != parties[:-1]]
        known = np.maximum.reduceat(self.pairs[blocks, threads], starts.nonzero()[0])
        known[parties[starts, None] >> np.arange(32) & 1 == 1] = self.time
        self.pairs[blocks, threads] = known[starts.cumsum() - 1]

    def sync_warps(self, barrier: int, warps: np.ndarray, waits: bool) -> None:
        """Some [block, warp] come to a numbered barrier. Those that wait learn who else has."""
        self.time += 1
        if self.warps is None:
            self.warps = np.zeros((*warps.shape, warps.shape[1]), np.int32)
        known = np.where(warps, self.time, (self.warps * warps[..., None]).max(axis=1))
        known = self.arrivals[barrier] = np.maximum(known, self.arrivals.get(barrier, 0))
        if waits:
            self.warps = np.where(warps[..., None], known[:, None], self.warps)

    def orders_global(self, blocks: Value, earlier: Value, time: Value, later: Value) -> Value:
        """`orders`, for global memory, where `handover.py` follows the flags that lie there."""
        barrier = spread(self.last_barrier, (self.shape[0], 1))[blocks, 0] > time
        if barrier.all():
            return barrier
        return barrier | self.orders(blocks, earlier, time, later, SHARED_ACQUIRE)

    def orders(
        self, blocks: Value, earlier: Value, time: Value, later: Value, acquire: str = ACQUIRE
    ) -> Value:
        """Whether thread `earlier`'s access at `time` comes before what `later` does now.

        This leaves out the barrier for the whole block. It takes any release followed by any
        acquire for a handover, without asking whether both used the same flag.
        """

        def since(event: str, threads: Value) -> Value:
            if event not in self.events:
                return np.False_
            return spread(self.events[event], self.shape)[blocks, threads] > time

        def by_warp_since(event: str, threads: Value) -> Value:
            """The thread itself, or another lane on behalf of a warp that has synced."""
            if event not in self.events:
                return np.False_
            starts = np.arange(0, self.shape[1], 32)
            latest = np.maximum.reduceat(spread(self.events[event], self.shape), starts, axis=1)
            return since(event, threads) | since("warp", threads) & (
                latest[blocks, threads >> 5] > time
            )

        met = since("warp", later)
        if self.pairs is not None:
            met = met | (self.pairs[blocks, later, earlier & 31] > time)
        handed_over = by_warp_since("release", earlier) & by_warp_since(acquire, later)
        if self.warps is not None:
            handed_over = handed_over | (self.warps[blocks, later >> 5, earlier >> 5] > time)
        return met & (earlier >> 5 == later >> 5) | handed_over
