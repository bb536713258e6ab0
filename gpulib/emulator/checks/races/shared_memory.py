"""Finds races in shared memory. A barrier forgets all accesses before it, so this is cheap."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.races.block_order import BlockOrder
from gpulib.emulator.checks.races.kinds import CodePlace, Kind, Rival, kind_to_keep, report_race
from gpulib.emulator.group import Group
from gpulib.emulator.memory import Region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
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

# A stamp packs an access as (warp + 1, time, lane, place in the code), so that the greatest stamp
# is the latest access of the highest warp. With thread numbers mirrored, it is that of the lowest.
PLACE_BITS, TIME_SHIFT, WARP_SHIFT = 21, 26, 56
MIRROR = np.array([[0], [1023]])


class Histories(dict[Region, "History"]):
    """A batch's shared variables."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()


@check
class SharedRaces(Check):
    kinds = ("race",)

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        self.places: dict[CodePlace, int] = {}
        self.classified: dict[tuple[Instruction, str, bool], tuple[int, Kind]] = {}

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        site, region = access.site, access.region
        if region.space != "shared" or region.internal:
            return
        histories = group.batch.state(Histories)
        if region not in histories:
            histories[region] = History(region, group.batch.state(BlockOrder), self.places)
        history = histories[region]
        key = site.instruction, site.strength, access.writes
        place, kind = self.classified.get(key) or self.classify(group, access)
        if site.instruction.line:  # without one, the place depends on the caller
            self.classified[key] = place, kind
        stamp = history.order.time << TIME_SHIFT | place
        if site.used is None:
            entry = ListedAccess(access.offsets, site.width, access.lanes, stamp)
            history.note(group, access, kind, entry)
            return
        size = site.dtype.itemsize  # the compiler widened the load, and the rest cannot race
        for element in site.used:
            entry = ListedAccess(access.offsets + element * size, size, access.lanes, stamp)
            history.note(group, access, kind, entry)

    def classify(self, group: Group, access: MemoryAccess) -> tuple[int, Kind]:
        """The number of an access's place in the code, and its kind."""
        instruction = access.site.instruction
        code = CodePlace(group.program, instruction, group.line(instruction))
        return self.places.setdefault(code, len(self.places)), kind_to_keep(group, access)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        passing = blocks_of(group.lanes.mask)
        for history in group.batch.state(Histories).values():
            history.forget(None if passing.all() else passing[:, 0])


class ListedAccess(NamedTuple):
    offsets: Value
    width: int
    lanes: Lanes
    stamp: int  # its time and place


class History:
    """A shared variable's accesses since the last barrier.

    They are only listed until one comes that could conflict with them. Then they are folded into a
    table of stamps for each cell, which has one row while all blocks behave alike.
    """

    def __init__(self, region: Region, order: BlockOrder, places: dict[CodePlace, int]) -> None:
        self.region, self.order, self.places = region, order, places
        self.grain, self.rows = 16, 1
        self.has_writes = False  # reads alone need no comparing
        order.in_use = True
        self.lists: dict[Kind, list[ListedAccess]] = {}
        self.tables: dict[Kind, np.ndarray] = {}  # [mirrored or not, block, cell]

    def forget(self, blocks: np.ndarray | None) -> None:
        if blocks is None:
            self.lists, self.tables, self.rows, self.has_writes = {}, {}, 1, False
        elif self.lists:
            self.refine(self.grain, len(blocks))
            for kind in self.lists:
                self.fold(kind)[:, blocks] = 0

    def refine(self, grain: int, rows: int) -> None:
        for kind, table in self.tables.items():
            self.tables[kind] = table.repeat(self.grain // grain, 2).repeat(rows // self.rows, 1)
        self.grain, self.rows = grain, rows

    def cells(self, entry: ListedAccess) -> tuple[Value, np.ndarray, np.ndarray]:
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
            stamps = ((threads >> 5) + 1) << WARP_SHIFT | (threads & 31) << PLACE_BITS | entry.stamp
            for side in (0, 1):
                for cell in range(entry.width // self.grain):
                    np.maximum.at(table[side].ravel()[cell:], cells, stamps[side])
        self.lists[kind].clear()
        return table

    def note(self, group: Group, access: MemoryAccess, kind: Kind, entry: ListedAccess) -> None:
        """Check an access against those before it, and keep it."""
        lanes = entry.lanes
        alike = same_in_all_blocks(entry.offsets) and same_in_all_blocks(lanes.mask)
        grain, rows = min(self.grain, entry.width), self.rows if alike else lanes.shape[0]
        if (grain, rows) != (self.grain, self.rows):
            self.refine(grain, rows)
        if kind.writes or self.has_writes:
            self.compare(group, access, kind, entry)
            self.has_writes = True
        listed = self.lists.setdefault(kind, [])
        listed.append(entry)
        if len(listed) * self.rows * lanes.shape[1] > 1 << 20 or len(listed) > 4096:
            self.fold(kind)

    def compare(self, group: Group, access: MemoryAccess, kind: Kind, entry: ListedAccess) -> None:
        rivals = [other for other in self.lists if other.races_in_block(kind)]
        if rivals or kind.races_in_block(kind):
            comparison = _Comparison(self, group, access, kind, entry)
            for other in rivals:
                comparison.against(other)
            if kind.races_in_block(kind):
                comparison.against_itself(access.values)


class _Comparison:
    """One access, held against a history. Two stores of the same value are not a race."""

    def __init__(
        self, history: History, group: Group, access: MemoryAccess, kind: Kind, entry: ListedAccess
    ) -> None:
        self.history, self.group, self.access = history, group, access
        self.site, self.kind, self.entry = access.site, kind, entry
        self.stores = access.writes and access.site.instruction.name not in ("atom", "red")
        self.blocks, self.threads, self.cells = history.cells(entry)

    def against(self, kind: Kind) -> None:
        history, threads = self.history, self.threads
        table = history.fold(kind).reshape(2, -1)
        for cell in range(self.entry.width // history.grain):
            both = table.take(self.cells + cell, axis=1)
            if not both.any():
                continue
            owners = ((both >> WARP_SHIFT) - 1 << 5 | both >> PLACE_BITS & 31) ^ MIRROR
            foreign = (both != 0) & (owners != threads)
            if not foreign.any():
                continue
            for stamps, others, clash in zip(both, owners * foreign, foreign, strict=True):
                time = stamps % (1 << WARP_SHIFT) >> TIME_SHIFT
                clash = clash & ~history.order.orders(self.blocks, others, time, threads)
                if kind.writes and kind.strength != "atomic" and self.stores and clash.any():
                    clash = clash & self.changes(self.access.values)
                if clash.any():
                    self.report(clash, threads, others, stamps % (1 << PLACE_BITS), kind)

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
                places = np.full(len(twins), self.entry.stamp % (1 << PLACE_BITS))
                self.report(clash, second, first, places, self.kind, blocks)

    def report(
        self,
        clash: Value,
        threads: np.ndarray,
        others: np.ndarray,
        places: np.ndarray,
        kind: Kind,
        blocks: Value = None,
    ) -> None:
        batch = self.group.batch
        arrays = np.broadcast_arrays(
            clash, self.blocks if blocks is None else blocks, threads, others, places
        )
        _, row, thread, other, place = (int(array.flat[arrays[0].argmax()]) for array in arrays)
        code = list(self.history.places)[place]
        rival = Rival(int(batch.blocks[row]), other, kind, code)
        offset = at(self.entry.offsets, (row, thread))
        report_race(self.group, self.access, (row, thread), offset, rival)
