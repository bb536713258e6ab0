"""Finds two threads that touch the same shared memory with nothing to order them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import AccessSite, MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.memory import Region
from gpulib.emulator.naming import name_line, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import (
    I64,
    Lanes,
    Value,
    at,
    blocks_of,
    same_in_all_blocks,
    spread,
    unsigned,
)
from gpulib.faults import Line, format_index

Kind = tuple[bool, str]  # whether it writes, and its strength

# A stamp packs an access as (warp + 1, time, lane, line), so that the greatest stamp is the latest
# access of the highest warp. With thread numbers mirrored, it is that of the lowest.
LINE_BITS, TIME_SHIFT, WARP_SHIFT = 21, 26, 56
MIRROR = np.array([[0], [1023]])


@check
class SharedRaces(Check):
    kinds = ("race",)

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        site, region = access.site, access.region
        if access.writes and (site.releases or site.instruction.which("exch", "cas")):
            group.batch.state(Order).happen("release", group.lanes)
        if region.space != "shared" or region.internal:
            return
        history = group.batch.state(Order).history(region)
        if site.used is None:
            stored = access.values if site.instruction.name not in ("atom", "red") else None
            history.note(group, site, access.writes, access.offsets, access.lanes, stored)
            return
        one = site._replace(elements=1)  # the compiler widened the load, and the rest cannot race
        for element in site.used:
            history.note(group, one, False, access.offsets + element * one.width, access.lanes)

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        if access.site.strength == "atomic" and (not access.writes or access.found is not None):
            group.batch.state(Order).happen("acquire", group.lanes)

    def fence(self, group: Group, instruction: Instruction, scope: str) -> None:
        group.batch.state(Order).happen("release", group.lanes)

    def sync_warp(self, group: Group, members: Value) -> None:
        if members.ndim or members != -1:
            group.batch.state(Order).sync_some(group.lanes, members)
        else:
            group.batch.state(Order).happen("warp", group.lanes)

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        group.batch.state(Order).sync_warps(barrier, warps, waits)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        passing = blocks_of(group.lanes.mask)
        group.batch.state(Order).barrier(None if passing.all() else passing[:, 0])

    def end_batch(self, batch: Batch) -> None:
        batch.state(Order).histories.clear()


class Order:
    """What orders the threads of a block between its barriers. Time ticks at each such event."""

    def __init__(self, batch: Batch) -> None:
        self.shape, self.time = batch.shape, 0
        self.histories: dict[Region, History] = {}
        self.lines: dict[Line | None, int] = {}  # a number for each, to fit in a stamp
        self.events: dict[str, Value] = {}  # when each thread last took part in one of a kind
        self.pairs: np.ndarray | None = None  # [block, thread, lane]: when the two last met
        self.warps: np.ndarray | None = None  # [block, warp, warp]: likewise
        self.arrivals: dict[int, np.ndarray] = {}  # [block, warp]: at each numbered barrier

    def history(self, region: Region) -> History:
        if region not in self.histories:
            self.histories[region] = History(region, self)
        return self.histories[region]

    def barrier(self, blocks: np.ndarray | None) -> None:
        """Forget the accesses so far: of all blocks, or of those marked."""
        for history in self.histories.values():
            history.forget(blocks)

    def happen(self, event: str, lanes: Lanes) -> None:
        """`event` is "warp" for a whole warp's sync, "release" or "acquire"."""
        if self.histories:
            self.time += 1
            self.events[event] = np.where(lanes.mask, self.time, self.events.get(event, 0))

    def sync_some(self, lanes: Lanes, members: Value) -> None:
        """A sync among part of a warp. Each member also learns whom the others had met."""
        if not self.histories:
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

    def orders(self, blocks: Value, earlier: Value, time: Value, later: Value) -> Value:
        """Whether thread `earlier`'s access at `time` comes before what `later` does now."""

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
        handed_over = by_warp_since("release", earlier) & by_warp_since("acquire", later)
        if self.warps is not None:
            handed_over = handed_over | (self.warps[blocks, later >> 5, earlier >> 5] > time)
        return met & (earlier >> 5 == later >> 5) | handed_over


class Entry(NamedTuple):
    offsets: Value
    width: int
    lanes: Lanes
    stamp: int  # its time and line


class History:
    """A shared variable's accesses since the last barrier.

    They are only listed until one comes that could conflict with them. Then they are folded into a
    table of stamps for each cell, which has one row while all blocks behave alike.
    """

    def __init__(self, region: Region, order: Order) -> None:
        self.region, self.order = region, order
        self.grain, self.rows = 16, 1
        self.lists: dict[Kind, list[Entry]] = {}
        self.tables: dict[Kind, np.ndarray] = {}  # [mirrored or not, block, cell]

    def forget(self, blocks: np.ndarray | None) -> None:
        if blocks is None:
            self.lists, self.tables, self.rows = {}, {}, 1
        elif self.lists:
            self.refine(self.grain, len(blocks))
            for kind in self.lists:
                self.fold(kind)[:, blocks] = 0

    def refine(self, grain: int, rows: int) -> None:
        for kind, table in self.tables.items():
            self.tables[kind] = table.repeat(self.grain // grain, 2).repeat(rows // self.rows, 1)
        self.grain, self.rows = grain, rows

    def cells(self, entry: Entry) -> tuple[Value, np.ndarray, np.ndarray]:
        """The block, the thread and the first cell of each lane."""
        lanes, cells = entry.lanes, entry.offsets >> self.grain.bit_length() - 1
        if self.rows == 1:
            blocks = np.arange(lanes.shape[0])[:, None]
            return blocks, lanes.threads, spread(cells, (1, lanes.shape[1]))[0, lanes.threads]
        blocks, threads = lanes.indices
        return (
            blocks,
            threads,
            lanes.pick(cells) + blocks * (self.region.data.shape[1] // self.grain),
        )

    def fold(self, kind: Kind) -> np.ndarray:
        if kind not in self.tables:
            self.tables[kind] = np.zeros(
                (2, self.rows, self.region.data.shape[1] // self.grain), I64
            )
        table = self.tables[kind]
        for entry in self.lists[kind]:
            _, threads, cells = self.cells(entry)
            threads = threads ^ MIRROR
            stamps = ((threads >> 5) + 1) << WARP_SHIFT | (threads & 31) << LINE_BITS | entry.stamp
            for side in (0, 1):
                for cell in range(entry.width // self.grain):
                    np.maximum.at(table[side].ravel()[cell:], cells, stamps[side])
        self.lists[kind].clear()
        return table

    def note(
        self,
        group: Group,
        site: AccessSite,
        writes: bool,
        offsets: Value,
        lanes: Lanes,
        values: list[Value] | None = None,
    ) -> None:
        """Check an access against those before it, and keep it. `values` are a plain store's."""
        alike = same_in_all_blocks(offsets) and same_in_all_blocks(lanes.mask)
        grain, rows = min(self.grain, site.width), self.rows if alike else lanes.shape[0]
        if (grain, rows) != (self.grain, self.rows):
            self.refine(grain, rows)
        line = self.order.lines.setdefault(group.line(site.instruction), len(self.order.lines))
        entry = Entry(offsets, site.width, lanes, self.order.time << TIME_SHIFT | line)
        rivals = [kind for kind in self.lists if _can_race(kind, (writes, site.strength))]
        if rivals or values:
            check = _Check(self, group, site, writes, entry, values)
            for kind in rivals:
                check.against(kind)
            if values and site.strength != "atomic":
                check.against_itself(values)
        listed = self.lists.setdefault((writes, site.strength), [])
        listed.append(entry)
        if len(listed) * self.rows * lanes.shape[1] > 1 << 20 or len(listed) > 4096:
            self.fold((writes, site.strength))


def _can_race(a: Kind, b: Kind) -> bool:
    strengths = {a[1], b[1]}
    return (a[0] or b[0]) and ("plain" in strengths or strengths == {"volatile"})


class _Check:
    """One access, held against a history. Two writes of the same value are not a race."""

    def __init__(
        self,
        history: History,
        group: Group,
        site: AccessSite,
        writes: bool,
        entry: Entry,
        values: list[Value] | None,
    ) -> None:
        self.history, self.group, self.site = history, group, site
        self.writes, self.entry, self.values = writes, entry, values
        self.blocks, self.threads, self.cells = history.cells(entry)

    def against(self, kind: Kind) -> None:
        history, threads = self.history, self.threads
        table = history.fold(kind).reshape(2, -1)
        for cell in range(self.entry.width // history.grain):
            both = table.take(self.cells + cell, axis=1)
            if not both.any():
                continue
            owners = ((both >> WARP_SHIFT) - 1 << 5 | both >> LINE_BITS & 31) ^ MIRROR
            foreign = (both != 0) & (owners != threads)
            if not foreign.any():
                continue
            for stamps, others, clash in zip(both, owners * foreign, foreign, strict=True):
                time = stamps % (1 << WARP_SHIFT) >> TIME_SHIFT
                clash = clash & ~history.order.orders(self.blocks, others, time, threads)
                if kind[0] and kind[1] != "atomic" and self.values and clash.any():
                    clash = clash & self.changes(self.values)
                if clash.any():
                    self.report(clash, threads, others, stamps % (1 << LINE_BITS), kind[0])

    def changes(self, values: list[Value]) -> Value:
        size, shape = self.site.dtype.itemsize, self.entry.lanes.shape
        index = spread(self.entry.offsets, shape)[self.blocks, self.threads] // size
        table = unsigned(self.history.region.data.view(self.site.dtype))
        new = [spread(unsigned(value), shape)[self.blocks, self.threads] for value in values]
        return np.any([table[self.blocks, index + n] != new[n] for n in range(len(new))], axis=0)

    def against_itself(self, values: list[Value]) -> None:
        cells = self.cells
        if (cells[1:] > cells[:-1]).all():
            return
        order = cells.argsort(kind="stable")
        twins = (cells[order[1:]] == cells[order[:-1]]).nonzero()[0]
        if not twins.size:
            return
        first, second = self.threads[order[twins]], self.threads[order[twins + 1]]
        blocks = self.blocks if self.history.rows == 1 else self.blocks[order[twins]]
        for value in values:
            whole = spread(unsigned(value), self.entry.lanes.shape)
            clash = whole[blocks, first] != whole[blocks, second]
            if clash.any():
                lines = np.full(len(twins), self.entry.stamp % (1 << LINE_BITS))
                self.report(clash, second, first, lines, True, blocks)

    def report(
        self,
        clash: Value,
        threads: np.ndarray,
        others: np.ndarray,
        lines: np.ndarray,
        other_writes: bool,
        blocks: Value = None,
    ) -> None:
        batch = self.group.batch
        arrays = np.broadcast_arrays(
            clash, self.blocks if blocks is None else blocks, threads, others, lines
        )
        _, block, thread, other, line = (int(array.flat[arrays[0].argmax()]) for array in arrays)
        argument, what = name_region(batch, self.history.region)
        cure = "__syncwarp() or __syncthreads()" if thread >> 5 == other >> 5 else "__syncthreads()"
        other_line = list(self.history.order.lines)[line]
        where = name_line(other_line, self.group.line(self.site.instruction))
        offset = at(self.entry.offsets, (block, thread))
        message = (
            f"{'wrote' if self.writes else 'read'} byte {offset:,} "
            f"of {what}, which thread {format_index(batch.run.thread_index(other))} "
            f"{'wrote' if other_writes else 'read'} at {where}, with no {cure} between them"
        )
        fields = {"argument": argument, "other_line": other_line}
        self.group.report("race", message, self.site.instruction, (block, thread), **fields)
