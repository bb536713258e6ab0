"""Finds races in global memory, between threads of any two warps or blocks."""

from __future__ import annotations

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.races.block_order import BlockOrder
from gpulib.emulator.checks.races.handover import Handovers, Threads
from gpulib.emulator.checks.races.kinds import (
    CodePlace,
    Kind,
    Rival,
    is_strong,
    kind_to_keep,
    report_race,
)
from gpulib.emulator.checks.races.shadow import (
    Cells,
    PastLimit,
    Shadow,
    ShadowBudget,
    Stamps,
    Table,
)
from gpulib.emulator.group import Group
from gpulib.emulator.idioms import remembered
from gpulib.emulator.memory import Region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.pointers import is_device_atomic, may_write, only_atomics_reach
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import I64, U8, Lanes, Value, lazy

SHADOW_LIMIT = 2 << 30  # bytes


@remembered
def _has_fences(program: Program) -> bool:
    return any(
        one.name in ("membar", "fence") or one.which("release", "acq_rel")
        for one in program.effects
    )


@check
class GlobalRaces(Check):
    """An allocation costs nothing if the kernel cannot write it, or reaches it only by atomics."""

    kinds = ("race",)

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        self.stamps = Stamps.for_launch(len(run.blocks), run.threads)
        self.budget = ShadowBudget(SHADOW_LIMIT)
        self.shadows: dict[Region, Shadow | None] = {}
        self.places: dict[CodePlace, int] = {}  # numbered from 1, so that no stamp is zero
        self.lane_stamps = np.empty((0, run.threads), I64)  # of a batch that starts at block 0
        self.handovers = None
        if any(map(_has_fences, run.kernel.programs)):
            self.handovers = Handovers(self.budget)
        self.is_on = True
        self.unfinished: list[_Access] = []  # between before_access and after_access

    def give_up(self, reason: PastLimit) -> None:
        self.is_on, self.handovers = False, None
        self.shadows.clear()
        self.run.give_up(
            "race",
            f"this launch was not checked for races in global memory, because {reason}. "
            "Try it with smaller arrays or fewer blocks",
        )

    def start_batch(self, batch: Batch) -> None:
        if len(self.lane_stamps) < len(batch.blocks):
            self.lane_stamps = self.stamps.of_threads(batch.rows, np.arange(batch.shape[1]))

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        region = access.region
        if region.space not in ("global", "host") or not self.is_on:
            return
        if region not in self.shadows:
            can_race = may_write(self.run, region) and not only_atomics_reach(self.run, region)
            self.shadows[region] = Shadow() if can_race else None
        shadow = self.shadows[region]
        if shadow is None:
            if not access.writes or is_device_atomic(access.site.instruction):
                return
            shadow = self.shadows[region] = Shadow()  # through a pointer that could not be followed
        try:
            one = _Access(self, group, access, shadow)
            one.check_and_record()
            self.unfinished = [one]
        except PastLimit as reason:
            self.give_up(reason)

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        try:
            if self.unfinished:
                self.unfinished.pop().finish()
            if self.handovers and is_strong(access.site):
                self.follow_flag(self.handovers, group, access)
        except PastLimit as reason:
            self.give_up(reason)

    def follow_flag(self, handovers: Handovers, group: Group, access: MemoryAccess) -> None:
        site, threads = access.site, group.batch.state(Threads)
        if access.region.space == "shared":
            if not access.writes or access.found is not None:
                self.meet(group.batch, access.lanes, whole_block=True)
        elif access.region.space in ("global", "host"):
            if site.releases:
                threads.fence(
                    access.lanes, group.batch.state(BlockOrder).tick(), site.scope != "cta"
                )
            handovers.strong_access(threads, access)

    def fence(self, group: Group, instruction: Instruction, scope: str) -> None:
        if self.handovers:
            threads = group.batch.state(Threads)
            threads.fence(group.lanes, group.batch.state(BlockOrder).tick(), scope != "cta")
            try:
                self.handovers.fence(threads, group.lanes, scope != "cta")
            except PastLimit as reason:
                self.give_up(reason)

    def sync_warp(self, group: Group, members: Value) -> None:
        self.meet(group.batch, group.lanes, whole_block=False)

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        if waits:
            self.meet(group.batch, group.lanes, whole_block=True)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        self.meet(group.batch, group.lanes, whole_block=True)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        return instruction.name in ("shfl", "vote", "redux", "match")

    def after_step(self, group: Group, instruction: Instruction) -> None:
        """A shuffle orders no accesses, but it is how one lane tells the others of a flag."""
        self.meet(group.batch, group.lanes, whole_block=False, orders_accesses=False)

    def meet(
        self, batch: Batch, lanes: Lanes, whole_block: bool, orders_accesses: bool = True
    ) -> None:
        """For what a later fence vouches for, a sync of some lanes counts as one of them all."""
        if not self.handovers:
            return
        threads = batch.state(Threads)
        if orders_accesses:
            time = batch.state(BlockOrder).tick()
            if whole_block:
                threads.met_block = np.where(lanes.mask, time, threads.met_block)
            else:
                threads.met_warp = np.where(lanes.mask, time, threads.met_warp)
        try:
            self.handovers.meet(threads, lanes, whole_block)
        except PastLimit as reason:
            self.give_up(reason)


class _Access:
    """One instruction's access to one allocation, as a row of (cell, stamp) pairs."""

    def __init__(
        self, races: GlobalRaces, group: Group, access: MemoryAccess, shadow: Shadow
    ) -> None:
        self.races, self.group, self.access, self.shadow = races, group, access, shadow
        self.kind, self.crowded = kind_to_keep(group, access), False
        self.order = group.batch.state(BlockOrder)
        self.order.in_use = True
        site, lanes = access.site, access.lanes
        # The compiler widens loads, and the elements that are not used cannot race.
        shadow.narrow_to(site.width if site.used is None else site.dtype.itemsize)
        code = CodePlace(group.program, site.instruction, group.line(site.instruction))
        place = races.places.setdefault(code, len(races.places) + 1)
        moment = races.stamps.of_moment(self.order.time, place)
        start = races.stamps.of_threads(group.batch.first, 0) + moment
        self.cells = lanes.pick(access.offsets) >> shadow.grain.bit_length() - 1
        self.stamps = lanes.pick(races.lane_stamps[: lanes.shape[0]]) + start
        if group.program.function.maps_tiles and not access.writes:
            self.drop_copies()
        steps = range(0, site.width, shadow.grain)
        parts = [n for n, byte in enumerate(steps) if _is_used(byte // site.dtype.itemsize, access)]
        if parts != [0]:
            self.cells = (self.cells[:, None] + parts).ravel()
            self.stamps = self.stamps.repeat(len(parts))
        self.where = Cells(self.cells)

    def drop_copies(self) -> None:
        """Triton gives a small tile to several threads. All load it, and only the first counts."""
        if not (self.cells[1:] > self.cells[:-1]).all():
            rows = self.races.stamps.block(self.stamps) - self.group.batch.first
            first = np.unique(self.cells * len(self.group.batch.blocks) + rows, return_index=True)[
                1
            ]
            self.cells, self.stamps = self.cells[first], self.stamps[first]

    def check_and_record(self) -> None:
        races, tables = self.races, self.shadow.tables
        for kind, table in tables.items():
            if kind.races_between_blocks(self.kind):
                self.against(kind, table)
        if self.kind not in tables:
            cells = self.access.region.data.shape[1] // self.shadow.grain
            tables[self.kind] = Table(cells, races.stamps, races.budget, bool(races.handovers))
        self.crowded = tables[self.kind].record(self.where, self.stamps, self.superseded)

    def finish(self) -> None:
        """Memory has changed. Lanes of one store race if the value that stayed is not theirs."""
        access, tables = self.access, self.shadow.tables
        if self.crowded and self.kind.races_between_blocks(self.kind):
            self.__dict__.pop("changes", None)
            self.against(self.kind, tables[self.kind])
        looked = access.found is not None or not access.writes and is_strong(access.site)
        if looked and self.kind.strength in ("atomic", "block"):
            # Whoever has seen a flag's or a counter's value comes after the writes that made it.
            # That lets the last block reset the counter with a plain store.
            for kind, table in tables.items():
                if kind.writes and kind.strength != "plain":
                    table.forget(self.cells)
            if access.writes:
                tables[self.kind].highest[self.cells] = self.stamps

    def in_block_order(self, earlier: np.ndarray, mine: np.ndarray) -> np.ndarray:
        """Which earlier accesses are in the same block, and come first by its synchronisation."""
        stamps = self.races.stamps
        ordered = stamps.block(earlier) == stamps.block(mine)
        same = ordered.nonzero()[0]
        if same.size:
            earlier, mine = earlier[same], mine[same]
            ordered[same] = self.order.orders_global(
                stamps.block(mine) - self.group.batch.first,
                stamps.thread(earlier),
                stamps.time(earlier),
                stamps.thread(mine),
            )
        return ordered

    def superseded(self, earlier: np.ndarray) -> np.ndarray:
        if not self.order.time:
            return np.zeros(len(earlier), bool)
        return (earlier != 0) & self.in_block_order(earlier, self.stamps)

    def against(self, kind: Kind, table: Table) -> None:
        handed_over = []
        for earlier in table.extremes(self.where):
            if self.races.stamps.may_be_foreign(earlier, self.stamps):
                pairs = self.races.stamps.foreign(earlier, self.stamps).nonzero()[0]
                handed_over.append(self.judge(kind, pairs, earlier[pairs]))
        if not any(map(len, handed_over)):
            return
        pairs = np.concatenate(handed_over)
        recent, earlier = table.recent(self.cells[pairs])
        foreign = self.races.stamps.foreign(earlier, self.stamps[pairs[recent]])
        self.judge(kind, pairs[recent][foreign], earlier[foreign])
        if self.kind.writes and self.kind.strength in ("plain", "volatile"):
            table.forget(self.cells[pairs])  # whatever follows this store also follows those

    def judge(self, kind: Kind, pairs: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Report a race with other threads' accesses. Gives the pairs that only flags order."""
        if not pairs.size:
            return pairs
        stamps, batch = self.races.stamps, self.group.batch
        if kind.races_in_block(self.kind):
            suspect = ~self.in_block_order(earlier, self.stamps[pairs])
        else:
            suspect = stamps.block(earlier) != stamps.block(self.stamps[pairs])
        stores = ("plain", "volatile")
        both_store = all(one.writes and one.strength in stores for one in (kind, self.kind))
        if both_store and suspect.any():
            suspect &= self.changes[pairs]
        pairs, earlier = pairs[suspect], earlier[suspect]
        if not batch.run.kernel.program.function.maps_tiles:
            return self.report_first(kind, pairs, earlier)
        # A race within a warp is only a warning there, and must not hide a wider one.
        wide = (earlier ^ self.stamps[pairs]) >> stamps.shift + 5 != 0
        parts = [self.report_first(kind, pairs[part], earlier[part]) for part in (wide, ~wide)]
        return np.concatenate(parts)

    def report_first(self, kind: Kind, pairs: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Report the first pair that no flag orders. Gives `pairs` if there is none."""
        if not pairs.size:
            return pairs
        stamps, batch = self.races.stamps, self.group.batch
        mine = self.stamps[pairs]
        rows, threads = stamps.block(mine) - batch.first, stamps.thread(mine)
        first: int | None = 0
        if self.races.handovers:
            first = self.races.handovers.first_unordered(
                batch.state(Threads),
                rows * batch.shape[1] + threads,
                stamps.block(earlier),
                stamps.thread(earlier),
                stamps.time(earlier),
            )
        if first is None:
            return pairs
        stamp = earlier[first]
        rival = Rival(
            batch.run.blocks[int(stamps.block(stamp))],
            int(stamps.thread(stamp)),
            kind,
            list(self.races.places)[stamps.place(stamp) - 1],
        )
        lane = int(rows[first]), int(threads[first])
        offset = int(self.cells[pairs[first]]) * self.shadow.grain
        report_race(self.group, self.access, lane, offset, rival, self.advice(kind))
        return pairs[:0]

    @lazy
    def changes(self) -> np.ndarray:
        """For each pair of a store, whether memory holds another value than it stores."""
        access = self.access
        new = np.stack([access.lanes.pick(value) for value in access.values], axis=1)
        old = np.stack([access.lanes.pick(value) for value in access.peek()], axis=1)
        return (new.view(U8) != old.view(U8)).reshape(-1, self.shadow.grain).any(axis=1)

    def advice(self, other: Kind) -> str:
        if not other.races_in_block(self.kind):
            return ". An atomic of block scope is not atomic for other blocks"
        if self.races.run.cooperative:
            return ". A grid.sync() between the two would order them"
        if self.races.handovers or self.races.run.kernel.polls:
            return (
                ". A flag orders them only with __threadfence() before it is set, and a barrier if "
                "another thread sets it. Taking a lock, or a relaxed load, needs a fence after it "
                "too. A fence or an atomic of block scope does not count"
            )
        return ""


def _is_used(element: int, access: MemoryAccess) -> bool:
    return access.site.used is None or element in access.site.used
