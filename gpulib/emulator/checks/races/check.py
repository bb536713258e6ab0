"""Adds the steps of `comparing.py` to each access, and judges the pairs that those suspect."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np

from gpulib.emulator.access import MemoryAccess, Transfer
from gpulib.emulator.checks.races import comparing
from gpulib.emulator.checks.races.block_order import (
    ACQUIRE,
    SHARED_ACQUIRE,
    BlockOrder,
    Clock,
    sync_lanes,
    sync_warps,
)
from gpulib.emulator.checks.races.comparing import Findings, Site
from gpulib.emulator.checks.races.handover import Handovers, Threads
from gpulib.emulator.checks.races.kinds import KINDS, Kind, Rival, is_strong, kind_of, report_race
from gpulib.emulator.checks.races.phases import free_of_races
from gpulib.emulator.checks.races.screening import ATOMIC, READ, STORE
from gpulib.emulator.checks.races.shadow import (
    NEVER,
    NOT_NEEDED,
    PLACE_BITS,
    PastLimit,
    Shadow,
    ShadowBudget,
    Stamp,
)
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import Operand, Span
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Check, check
from gpulib.emulator.pointers import is_device_atomic
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import I32, lazy

SHADOW_LIMIT, SMALL_ARRAY = 2 << 30, 64 << 10  # bytes
FEW_THREADS, SPARES = 1024, 64

_spare: dict[tuple[Code, int], Shadow | None] = {}  # of the small arguments of earlier launches


def _bits(kinds: Any) -> int:
    return sum(1 << KINDS.index(kind) for kind in kinds)


@cache
def _rivals_of(kind: Kind) -> dict[str, int]:
    return {
        "kind": KINDS.index(kind),
        "way": STORE
        if kind.is_store
        else READ
        if kind.strength in ("plain", "volatile")
        else ATOMIC,
        "rivals": _bits(filter(kind.races_between_blocks, KINDS)),
        "rivals_in_block": _bits(filter(kind.races_in_block, KINDS)),
        "stores": _bits(other for other in KINDS if kind.is_store and other.is_store),
    }


FLAG_WRITES = _bits(kind for kind in KINDS if kind.writes and kind.strength != "plain")


def _sites(code: Code, transfer: Transfer) -> Any:
    """For global memory and for shared, side by side."""
    site, size = transfer.site, transfer.site.dtype.itemsize
    elements = site.used or range(site.elements)
    has_line = site.instruction.line or code.program is code.kernel.program
    sites = (Site * 2)()
    for in_shared in {"": (False, True), "shared": (True,)}.get(site.space, (False,)):
        kind = kind_of(code.program, transfer, in_shared)
        sites[in_shared] = Site(
            **_rivals_of(kind._replace(is_allowed=code.allows("race", site.instruction.line))),
            width=site.width,
            size=size,
            used=sum((1 << size) - 1 << size * element for element in elements),
            narrowest=size if site.used else min(site.width, 16),
            place=code.place_number() if has_line else 0,
            needs_shadow=transfer.writes and not is_device_atomic(site.instruction),
            has_copies=code.program.function.maps_tiles and not (transfer.writes or in_shared),
        )
    first = sites[0]
    first.in_shared = sites[1]
    return first, sites[1]


@check
class Races(Check):
    """An allocation costs nothing if the kernel cannot write it, or reaches it only by atomics."""

    kinds = ("race",)

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        self.budget = ShadowBudget(SHADOW_LIMIT)
        self.handovers = Handovers(self.budget) if run.kernel.has_fences else None
        self.is_on = True
        self.small: dict[int, Span] = {}  # by the place of their parameters

    @classmethod
    def steps_at_start(cls, code: Code) -> None:
        code.states |= {Clock, Findings}

    @classmethod
    def steps_before_access(cls, code: Code, transfer: Transfer) -> None:
        space = transfer.site.space
        if space == "shared" and code.place.block in free_of_races(code.program):
            return
        if space in ("", "global", "shared"):
            transfer.kept[cls] = _sites(code, transfer)
            cls.add_comparison(code, transfer, comparing.check_access)

    @classmethod
    def steps_after_access(cls, code: Code, transfer: Transfer) -> None:
        if cls not in transfer.kept:
            return
        site, sites = transfer.site, transfer.kept[cls]
        if any(one.rivals >> one.kind & 1 for one in sites):
            cls.add_comparison(code, transfer, comparing.check_lanes)
        is_flag = KINDS[sites[0].kind].strength in ("atomic", "block") and site.space != "shared"
        if is_flag and transfer.looks and is_strong(site):
            code.add(comparing.see_flag, sites[0], FLAG_WRITES, transfer.writes)

    @classmethod
    def add_comparison(cls, code: Code, transfer: Transfer, function: Any) -> None:
        code.add(
            function,
            transfer.kept[cls][0],
            sources=transfer.registers if transfer.writes else (),
            setup=lambda run: run.observers.of(cls)[0].supply(transfer),
            python=lambda group: group.batch.observers.of(cls)[0].judge(group, transfer),
        )

    @classmethod
    def steps_at_barrier(cls, code: Code, instruction: Instruction) -> None:
        code.add(comparing.at_barrier)

    @classmethod
    def steps_at_warp_sync(cls, code: Code, instruction: Instruction, members: Operand) -> None:
        if members != code.constant(I32.type(-1)):
            code.add(comparing.before_partial_sync)
        code.add(sync_lanes, sources=[members])

    @classmethod
    def steps_at_numbered_barrier(cls, code: Code, number: Operand, waits: bool) -> None:
        code.add(comparing.before_partial_sync)
        code.add(sync_warps, waits, sources=[number])
        if code.place.instruction.has("cluster"):
            code.python(lambda group: group.batch.state(BlockOrder).sync_cluster(waits))

    def start_launch(self, run: KernelRun) -> None:
        """What is settled now, for the arguments, machine code need not stop and ask for."""
        for start in run.kernel.raced_for.parameters:
            if not (span := run.bind(run.region_given(start))):
                continue
            if start not in run.kernel.written.parameters and not run.may_write(span.region):
                span.shadow = NOT_NEEDED
            elif span.size <= SMALL_ARRAY and not self.handovers:
                self.small[start] = span
                if (shadow := _spare.pop((run.code, start), None)) and shadow.reuse(span.size):
                    span.kept_for[Races], span.shadow = shadow, shadow.address

    def end_launch(self, run: KernelRun) -> None:
        """Making a small array's shadow takes longer than the launch. The next may use this one."""
        if len(_spare) > SPARES:
            _spare.clear()
        for start, span in self.small.items():
            _spare[run.code, start] = span.kept_for.get(Races)

    def supply(self, transfer: Transfer) -> None:
        """Give a span what its shadow lacks for an access, or else have it skipped."""
        run, m = self.run, self.run.machine
        span = run.span_at(m.missed)
        region, site = span.region, transfer.kept[Races][span.region.space == "shared"]
        if region.internal or not (self.is_on or region.space == "shared"):
            span.shadow = NEVER
            return
        if span.shadow <= NOT_NEEDED:
            if not (span.shadow or region.space == "shared" or self.can_race(span)):
                span.shadow = NOT_NEEDED
                return
            is_sparse = len(run.blocks) * run.threads <= FEW_THREADS and not run.code.loops
            span.kept_for[Races] = Shadow.of(region, is_sparse)
            span.shadow = span.kept_for[Races].address
        shadow: Shadow = span.kept_for[Races]
        budget = ShadowBudget(1 << 62) if region.space == "shared" else self.budget
        try:
            if m.state(Clock).time >> m.state(Findings).shift - PLACE_BITS:
                span.shadow, m.is_spoilt = NEVER, True
                raise PastLimit("it has too many barriers and fences for so many threads")
            shadow.narrow_to(site.narrowest, budget)
            if site.kind not in shadow.made:
                shadow.add_table(site.kind, budget)
            if not shadow.made[site.kind].lowest and (m.missed_address or shadow.words):
                shadow.add_lowest(site.kind, budget, bool(self.handovers) and not shadow.words)
        except PastLimit as reason:
            self.give_up(reason)

    def can_race(self, span: Span) -> bool:
        return self.run.may_write(span.region) and not self.run.only_atomics_reach(span.region)

    def give_up(self, reason: PastLimit) -> None:
        self.is_on, self.handovers = False, None
        for span in self.run.spans.values():
            span.shadow = NEVER
            span.kept_for.pop(Races, None)
        self.run.give_up(
            "race",
            f"this launch was not checked for races in global memory, because {reason}. "
            "Try it with smaller arrays or fewer blocks",
        )

    def judge(self, group: Group, transfer: Transfer) -> None:
        findings = group.batch.machine.state(Findings)
        suspects = findings.array("suspects")[: findings.suspect_count].copy()
        findings.suspect_count = 0
        keys = suspects[:, 0] * len(KINDS) + suspects[:, 1]
        try:
            while keys.size:
                (address, kind), alike = suspects[0, :2].tolist(), keys == keys[0]
                span = self.run.span_at(address)
                pairs = _Pairs(self, group, transfer, span, kind)
                pairs.judge(*suspects[alike].T[2:].copy())
                suspects, keys = suspects[~alike], keys[~alike]
        except PastLimit as reason:
            self.give_up(reason)


class _Pairs:
    """Some lanes of one access, each with an earlier access of one kind to one of its cells."""

    def __init__(
        self, races: Races, group: Group, transfer: Transfer, span: Span, kind: int
    ) -> None:
        self.group, self.transfer, self.batch = group, transfer, group.batch
        self.region, self.in_shared = span.region, span.region.space == "shared"
        self.handovers = None if self.in_shared else races.handovers
        self.shadow: Shadow = span.kept_for[Races]
        self.site = transfer.kept[Races][self.in_shared]
        self.theirs, self.mine = KINDS[kind], KINDS[self.site.kind]
        self.table = self.shadow.made[kind]
        m = self.batch.machine
        self.unpack = partial(Stamp.of, shift=m.state(Findings).shift, block_warps=m.block_warps)

    @lazy
    def access(self) -> MemoryAccess:
        return next(one for one in self.transfer.accesses(self.group) if one.region is self.region)

    def judge(self, lanes: np.ndarray, cells: np.ndarray, stamps: np.ndarray) -> None:
        if self.site.has_copies:
            counts = self.is_first_copy(lanes)
            lanes, cells, stamps = lanes[counts], cells[counts], stamps[counts]
        ordered = self.report_unordered(lanes, cells, stamps)
        if not ordered.any():
            return
        lanes, cells = lanes[ordered], cells[ordered]
        recent, stamps = self.table.recent(cells)
        if stamps.size:
            self.report_unordered(lanes[recent], cells[recent], stamps)
        if self.mine.is_store:  # whatever follows this store also follows those
            self.table.forget(cells)

    def is_first_copy(self, lanes: np.ndarray) -> np.ndarray:
        """Triton gives a small tile to several threads. All load it, and only the first counts."""
        rows, threads = self.access.lanes.indices
        keys = self.access.lanes.pick(self.access.offsets) * self.batch.shape[0] + rows
        firsts = np.unique(keys, return_index=True)[1]
        return np.isin(lanes, (32 * self.batch.machine.block_warps * rows + threads)[firsts])

    def report_unordered(
        self, lanes: np.ndarray, cells: np.ndarray, stamps: np.ndarray
    ) -> np.ndarray:
        """Report the first race among them. Gives the pairs that are known to be none."""
        rows, threads = divmod(lanes, 32 * self.batch.machine.block_warps)
        earlier, order = self.unpack(stamps), self.batch.state(BlockOrder)
        in_block = earlier.block == self.batch.first + rows
        is_fine = in_block & (earlier.thread == threads)
        if not self.theirs.races_in_block(self.mine):
            is_fine = in_block
        elif in_block.any():
            acquire = ACQUIRE if self.in_shared else SHARED_ACQUIRE  # global flags are followed
            is_fine |= in_block & order.orders(rows, earlier.thread, earlier.time, threads, acquire)
        if self.batch.run.cluster_size > 1:
            in_cluster = np.isin(earlier.block - self.batch.first, self.batch.rows)
            is_fine = is_fine | in_cluster & (earlier.time < order.cluster_met)
        parts = [~is_fine]
        if self.batch.run.kernel.program.function.maps_tiles:
            # A race within a warp is only a warning there, and must not hide a wider one.
            in_warp = in_block & (earlier.thread >> 5 == threads >> 5)
            parts = [~is_fine & ~in_warp, ~is_fine & in_warp]
        for part in filter(np.any, parts):
            pairs = part.nonzero()[0]
            first: int | None = 0
            if self.handovers:
                flat = rows[pairs] * self.batch.shape[1] + threads[pairs]
                first = self.handovers.first_unordered(
                    self.batch.state(Threads), flat, *(field[pairs] for field in earlier[:3])
                )
            if first is None:
                is_fine = is_fine | part
            else:
                pair = pairs[first]
                self.report((int(rows[pair]), int(threads[pair])), cells[pair], stamps[pair])
        return is_fine

    def report(self, lane: tuple[int, int], cell: int, stamp: int) -> None:
        run, (block, thread, _, place) = self.batch.run, self.unpack(int(stamp))
        rival = Rival(int(run.blocks[block]), thread, self.theirs, list(run.code.places)[place - 1])
        offset = (int(cell) << self.shadow.grain_bits) % self.region.data.shape[1]
        report_race(self.group, self.access, lane, offset, rival, self.advice())

    def advice(self) -> str:
        if not self.theirs.races_in_block(self.mine):
            return ". An atomic of block scope is not atomic for other blocks"
        if self.batch.run.cooperative:
            return ". A grid.sync() between the two would order them"
        if self.handovers or self.batch.run.kernel.polls:
            return (
                ". A flag orders them only with __threadfence() before it is set, and a barrier if "
                "another thread sets it. Taking a lock, or a relaxed load, needs a fence after it "
                "too. A fence or an atomic of block scope does not count"
            )
        return ""
