"""In machine code: holds an access against the earlier ones, and then records it.

A pair that neither a barrier nor a sync of its warp orders is a suspect, for `check.py` to judge.

In shared memory, a barrier makes all accesses before it harmless. So most are only logged, and
reach the tables only if `screening.py` sees what could be a race before the next barrier.
"""

from typing import Any, Self

import numpy as np

from gpulib.emulator.checks.races.block_order import Clock, pass_barrier
from gpulib.emulator.checks.races.screening import Moment, is_suspected, screen, suspect
from gpulib.emulator.checks.races.shadow import (
    CROWDED,
    LISTED,
    NEVER,
    NOT_NEEDED,
    PLACE_BITS,
    Shadow,
    Table,
    each_byte,
    each_cell,
    is_row_of_cells,
    outer_lanes,
)
from gpulib.emulator.code import CALLERS_PLACE
from gpulib.emulator.engine.machine import (
    SPACE_BITS,
    Launch,
    Machine,
    MachineState,
    Request,
    Span,
    ask,
    frame_of,
    operand,
    row_address,
    untouched,
)
from gpulib.emulator.engine.solo import Thread, solo_form
from gpulib.emulator.engine.transfer import (
    PART_BYTES,
    Part,
    Shape,
    each_part,
    has_shape,
    offset_of,
)
from gpulib.emulator.native import (
    Record,
    Variable,
    as_bits,
    bits,
    break_if,
    count,
    fill,
    give,
    highest_bit,
    load,
    lowest_bit,
    record,
    routine,
    skip_if,
    store,
    when,
)
from gpulib.emulator.values import I32, I64, LANE, U8, U32, U64

LOG_BYTES = 4 << 20
SUSPECTS = 1 << 15  # before Python is asked; one part can give as many again
SUSPECT_FIELDS = 5  # the span, the earlier kind, the lane in the batch, the cell, the earlier stamp
SHARED, GLOBAL = SPACE_BITS["shared"], SPACE_BITS["global"] | SPACE_BITS["host"]


@record
class Site(Record):
    """An access in the code. A set of kinds has a bit for each of `KINDS`."""

    kind: int
    way: int  # its kind, as `screening.py` sorts them
    width: int
    size: int  # of an element
    used: int  # a bit for each byte that counts: the compiler widens loads
    narrowest: int
    place: int  # or 0 in a library's function, for which its caller's stands
    rivals: int  # the kinds that it can race with
    rivals_in_block: int
    stores: int  # those with which it races only if it changes the value
    needs_shadow: int  # even where none was thought to be needed
    has_copies: int  # it is Triton's load, of which only a block's first for each cell counts

    in_shared: "Site"  # the one that follows it


@record
class Findings(MachineState):
    shift: int  # the bits of a stamp below the thread
    log: int
    log_end: int
    suspects: int
    suspect_count: int
    is_crowded: int  # the access under way shares a cell with another thread's

    @classmethod
    def make(cls, machine: Machine) -> Self:
        state = cls()
        state.point("log", untouched(LOG_BYTES, U8))
        state.point("suspects", untouched((2 * SUSPECTS, SUSPECT_FIELDS)))
        return state

    @classmethod
    def reset(cls, m: Any) -> None:
        state = cls.of(m)
        state.shift = 61 - highest_bit(Launch.at(m.launch).block_count * m.block_warps * 32)
        state.log_end, state.suspect_count = state.log, 0
        for window in count(m.windows, 1):
            address = Span.at(m.on_chip[window]).shadow
            skip_if(address <= NEVER)
            shadow = Shadow.at(address)
            fill(shadow.suspected, 8 * m.rows)
            fill(shadow.words, 4 * shadow.cells)
            for kind in bits(np.where(shadow.is_used, shadow.kinds, 0)):
                fill(Table.at(shadow.tables[kind]).highest, 8 * shadow.cells)
            shadow.is_used = 0


class Viewpoint:
    """What is needed to tell whether a stamp comes before a part's lanes. It holds stamps' bits."""

    def __init__(self, m: Any, warp: Any, row: Any) -> None:
        clock = Clock.of(m)
        self.unit = 1 << (Findings.of(m).shift & 63)  # one thread
        self.first_lane = 32 * (m.first * m.block_warps + warp) * self.unit
        self.first_in_block = 32 * (m.first + row) * m.block_warps * self.unit
        self.block_size = 32 * m.block_warps * self.unit
        self.barrier = clock.barrier[row] << PLACE_BITS
        self.warp_met = clock.warp_met[warp] << PLACE_BITS
        self.clock, self.warp, self.block_warps = clock, warp, m.block_warps

    def thread(self, lane: Any) -> Any:
        return self.first_lane + lane * self.unit

    def is_in_block(self, stamp: Any) -> Any:
        return (stamp - self.first_in_block).view(U64) < self.block_size.view(U64)

    def is_in_warp(self, stamp: Any) -> Any:
        return (stamp - self.first_lane).view(U64) < (32 * self.unit).view(U64)

    def is_untouched_or_own(self, stamp: Any, thread: Any) -> Any:
        return (stamp == 0) | (stamp ^ thread < self.unit)

    def is_settled(self, stamp: Any, thread: Any) -> Any:
        """Whether it is no access, the thread's own, or from before a barrier or a warp's sync.

        A crowded cell's is none of these.
        """
        moment = stamp & self.unit - 1
        return (
            self.is_untouched_or_own(stamp, thread)
            | self.is_in_block(stamp) & (moment < self.barrier)
            | self.is_in_warp(stamp) & (moment < self.warp_met)
        )

    def is_foreign(self, stamp: Any, lane: Any) -> Any:
        """For one lane: not settled, nor ordered by a sync among some threads."""
        result = Variable(~self.is_settled(stamp, self.thread(lane)))
        with when(self.clock.has_pairs), when(result & self.is_in_warp(stamp)):
            other = (stamp - self.first_lane) // self.unit
            met = load(self.clock.pairs + 4 * (32 * (32 * self.warp + lane) + other), I32)
            result.set(stamp & self.unit - 1 >= met.astype(I64) << PLACE_BITS)
        with when(self.clock.has_warps), when(result & self.is_in_block(stamp)):
            other = (stamp - self.first_in_block) // self.unit >> 5
            met = self.clock.warps[self.block_warps * self.warp + other]
            result.set(stamp & self.unit - 1 >= met << PLACE_BITS)
        return result.get()


def _unsettled_in_row(view: Viewpoint, row: Any) -> Any:
    return as_bits(~view.is_settled(load(row, I64, 32), view.thread(LANE.astype(I64))))


@routine
def _changes(m: Any, step: Any, part: Any, site: Any, lane: Any, first: Any, grain: Any) -> Any:
    """Whether memory holds another value than a lane stores, in so many bytes from `first`."""
    frame, data = frame_of(m, part.warp), Span.at(part.span).data + offset_of(part, lane)
    for byte in count(first + grain, first):
        element = byte >> lowest_bit(site.size)
        row = row_address(frame, operand(step, element)) + lane * site.size
        with when(load(row + (byte & site.size - 1), U8) != load(data + byte, U8)):
            give(1)


@routine
def _look_into(m: Any, step: Any, part: Any, site: Any, kind: Any, byte: Any, lanes: Any) -> None:
    """Note the suspects among lanes whose cells are not settled."""
    shadow, state = Shadow.at(Span.at(part.span).shadow), Findings.of(m)
    table, view = Table.at(shadow.tables[kind]), Viewpoint(m, part.warp, part.row)
    for side in count(2):
        for lane, cell in each_cell(part, shadow, byte, lanes):
            stamp = Variable(table.highest[cell] & ~CROWDED)
            with when(side):
                skip_if(table.highest[cell] & CROWDED == 0)
                stamp.set(table.lowest[cell])
            skip_if(~view.is_foreign(stamp.get(), lane))
            skip_if(view.is_in_block(stamp) & (site.rivals_in_block >> kind & 1 == 0))
            with when(site.stores >> kind & 1):
                skip_if(_changes(m, step, part, site, lane, byte, 1 << shadow.grain_bits) == 0)
            found = state.suspects + 8 * SUSPECT_FIELDS * state.suspect_count
            for field, value in enumerate((part.span, kind, 32 * part.warp + lane, cell, stamp)):
                found[field] = value
            state.suspect_count += 1


@routine
def _compare(m: Any, step: Any, part: Any, site: Any, kinds: Any) -> None:
    shadow, view = Shadow.at(Span.at(part.span).shadow), Viewpoint(m, part.warp, part.row)
    for kind in bits(kinds):
        highest = Table.at(shadow.tables[kind]).highest
        is_row = is_row_of_cells(part, site, shadow)
        for byte in each_byte(site, shadow):
            lanes = Variable(0)
            with when(is_row):
                lanes.set(_unsettled_in_row(view, highest + 8 * (part.start >> shadow.grain_bits)))
            for lane, cell in each_cell(part, shadow, byte, np.where(is_row, 0, part.mask)):
                is_open = ~view.is_settled(highest[cell], view.thread(lane))
                lanes.set(lanes | is_open.astype(I64) << (lane & 63))
            with when(lanes):
                _look_into(m, step, part, site, kind, byte, lanes.get())


def _list(table: Any, cell: Any, stamp: Any) -> None:
    position = 2 * (table.listed_count & LISTED - 1)
    table.listed[position], table.listed[position + 1] = cell, stamp
    table.listed_count += 1


@routine
def _share_cell(m: Any, warp: Any, lane: Any, table: Any, cell: Any, mine: Any, copies: Any) -> Any:
    """Record an access to a cell that is not settled. Gives 1 if the table needs a second side."""
    view, found = Viewpoint(m, warp, m.row_of[warp]), table.highest[cell]
    high, low = Variable(found & ~CROWDED), Variable(0)
    with when(found & CROWDED):
        low.set(table.lowest[cell])
    for earlier in (high, low):  # what is ordered before this access is replaced by it
        is_copy = (
            (copies != 0) & view.is_in_block(earlier) & ((earlier ^ mine) & view.unit - 1 == 0)
        )
        with when(is_copy & (earlier < mine)):
            give(0)
        is_foreign = view.is_foreign(earlier.get(), lane)
        earlier.set(np.where(is_foreign & ~is_copy, earlier, mine))
    with when((high == mine) & (low == mine)):
        table.highest[cell] = mine
        give(0)
    with when(table.lowest == 0):
        give(1)
    Findings.of(m).is_crowded = 1
    with when(table.listed):
        _list(table, cell, mine)
        with when(found & CROWDED == 0):
            _list(table, cell, high)
    table.highest[cell] = np.maximum(np.maximum(high, low), mine) | CROWDED
    table.lowest[cell] = np.minimum(np.minimum(high, low), mine)


@routine
def _record(m: Any, part: Any, site: Any, moment: Any) -> Any:
    """Gives 1 if two threads share a cell, and the table has no second side for them yet."""
    shadow = Shadow.at(Span.at(part.span).shadow)
    table, view = Table.at(shadow.tables[site.kind]), Viewpoint(m, part.warp, part.row)
    highest, shadow.is_used = table.highest, 1
    with when(is_row_of_cells(part, site, shadow)):
        row = highest + 8 * (part.start >> shadow.grain_bits)
        with when(_unsettled_in_row(view, row) == 0):
            store(row, view.thread(LANE.astype(I64)) + moment)
            give(0)
    lanes = np.where(table.listed, part.mask, outer_lanes(part))
    for byte in each_byte(site, shadow):
        for lane, cell in each_cell(part, shadow, byte, lanes):
            mine = view.thread(lane) + moment
            with when(view.is_settled(highest[cell], mine)):
                highest[cell] = mine
                skip_if(True)
            with when(_share_cell(m, part.warp, lane, table, cell, mine, site.has_copies)):
                give(1)


@routine
def _record_log(m: Any) -> None:
    state = Findings.of(m)
    for entry in count(state.log_end, state.log, PART_BYTES):
        part = Part.at(entry)
        site, moment = part.address[6], part.address[7]
        with when(moment >> PLACE_BITS >= Clock.of(m).barrier[part.row]):
            _record(m, part, Site.at(site), moment)
    state.log_end = state.log


def _moment(m: Any, part: Any, site: Any) -> Any:
    place = Variable(site.place)
    with when(place == 0):
        row = row_address(frame_of(m, part.warp), CALLERS_PLACE.word)
        place.set(load(row + 4 * lowest_bit(part.mask), U32))
    return Clock.of(m).time << PLACE_BITS | place


def _each_followed(m: Any, sites: Any, first: Any = 0) -> Any:
    """The parts in regions that have a shadow, with the site for their space."""
    for part, span in each_part(m, first):
        skip_if(span.shadow <= NEVER)
        yield part, Shadow.at(span.shadow), Site.at(sites, span.space == SHARED)


@routine
def _screen_and_log(m: Any, sites: Any) -> Any:
    """Gives 1 if every part is cleared. If not, none is logged.

    An entry is the part, with the site and the moment in the last two words of its head.
    """
    state, site, is_cleared = Findings.of(m), Site.at(sites, 1), Variable(True)
    with when(state.log_end - state.log + m.part_count * PART_BYTES > LOG_BYTES):
        _record_log(m)
    entry, now = Variable(state.log_end), Moment(m)
    for part, shadow, _ in _each_followed(m, sites):
        with when(shadow.words == 0):
            is_cleared.set(False)
            skip_if(True)
        with when(screen(now, part, site, shadow) | is_suspected(m, shadow, part.row)):
            suspect(m, shadow, part.row)
            is_cleared.set(False)
        store(entry, load(part.address, I64, PART_BYTES // 8))
        entry[6], entry[7] = site.address, _moment(m, part, site)
        entry.set(entry + PART_BYTES)
    with when(is_cleared):
        state.log_end, state.is_crowded = entry, 0
        give(1)


def _prepare(m: Any, step: Any, sites: Any) -> None:
    """Ask for what the shadows lack, and give up at once if there are none."""
    is_followed, last = Variable(False), Variable(0)
    for part, span in each_part(m):
        skip_if(part.span == last)
        last.set(part.span)
        site = Site.at(sites, span.space == SHARED)
        skip_if((span.space & (GLOBAL | SHARED) == 0) | (span.shadow == NEVER))
        skip_if((span.shadow == NOT_NEEDED) & (site.needs_shadow == 0))
        is_followed.set(True)
        with when(span.shadow > NEVER):
            shadow, shift = Shadow.at(span.shadow), Findings.of(m).shift
            is_fine = 1 << shadow.grain_bits <= site.narrowest
            is_early = Clock.of(m).time >> shift - PLACE_BITS == 0
            skip_if(is_fine & is_early & (shadow.kinds >> site.kind & 1 != 0))
        m.missed, m.missed_address = part.span, 0
        ask(m, step, Request.SETUP)
    with when(~is_followed):
        Findings.of(m).is_crowded = 0
        give(step.next)


def _ask_about_suspects(m: Any, step: Any, following: Any, least: int) -> None:
    """The step is then run again, and compares only the parts from `following` on."""
    with when(Findings.of(m).suspect_count >= least):
        m.cursor = following
        ask(m, step, Request.PYTHON, step.address)


def _number(m: Any, part: Any) -> Any:
    return (part.address - m.parts) // PART_BYTES


@routine
def _unclaim(m: Any, sites: Any, last: Any, its_lanes: Any) -> None:
    for part, shadow, site in _each_followed(m, sites):
        highest, is_last = Table.at(shadow.tables[site.kind]).highest, part.address == last.address
        for _, cell in each_cell(part, shadow, 0, np.where(is_last, its_lanes, part.mask)):
            highest[cell] = 0
        break_if(is_last)


@routine
def _claim(m: Any, sites: Any) -> Any:
    """Most stores fill an array that nothing else touches. One pass then checks and records them.

    At the first cell that is taken it gives 0, and leaves all as it was.
    """
    for part, shadow, site in _each_followed(m, sites):
        is_only_rival = shadow.kinds & site.rivals == 1 << site.kind
        with when(~is_only_rival | (shadow.words != 0) | (site.width != 1 << shadow.grain_bits)):
            give(_unclaim(m, sites, part, 0))
        highest = Table.at(shadow.tables[site.kind]).highest
        view, moment = Viewpoint(m, part.warp, part.row), _moment(m, part, site)
        with when(has_shape(part, Shape.RUN)):
            row = highest + 8 * (part.start >> shadow.grain_bits)
            with when(as_bits(load(row, I64, 32) != 0)):
                give(_unclaim(m, sites, part, 0))
            store(row, view.thread(LANE.astype(I64)) + moment)
            skip_if(True)
        for lane, cell in each_cell(part, shadow, 0, part.mask):
            with when(highest[cell]):
                give(_unclaim(m, sites, part, part.mask & (1 << lane) - 1))
            highest[cell] = view.thread(lane) + moment
    Findings.of(m).is_crowded = 0
    return 1


def check_access(m: Any, step: Any, sites: Any) -> None:
    """`sites` are two: for global memory, and for shared. A store's values are its operands."""
    _prepare(m, step, sites)
    with when((m.cursor == 0) & (Site.at(sites).stores != 0)), when(_claim(m, sites)):
        give(step.next)
    with when((m.cursor == 0) & (Site.at(sites, 1).width != 0)), when(_screen_and_log(m, sites)):
        give(step.next)
    for part, shadow, site in _each_followed(m, sites, m.cursor):
        with when(shadow.words):
            _record_log(m)
            skip_if(~is_suspected(m, shadow, part.row))
        skip_if(shadow.kinds & site.rivals == 0)
        _compare(m, step, part, site, shadow.kinds & site.rivals)
        _ask_about_suspects(m, step, _number(m, part) + 1, SUSPECTS)
    _ask_about_suspects(m, step, m.part_count, 1)
    Findings.of(m).is_crowded = 0
    for part, _, site in _each_followed(m, sites):
        with when(_record(m, part, site, _moment(m, part, site))):
            m.cursor, m.missed, m.missed_address = m.part_count, part.span, 1
            ask(m, step, Request.SETUP)
    m.cursor = 0


@solo_form(check_access)
def _(thread: Thread, step: Any, sites: Site) -> None:
    span = thread.span
    for site, spaces in zip((sites, sites.in_shared), (GLOBAL, SHARED), strict=True):
        if not site.width:
            continue  # the instruction is not for that space
        with when((span.space & spaces != 0) & (span.shadow != NEVER)):
            thread.leave_if(span.shadow <= (NOT_NEEDED if site.needs_shadow else 0))
            with when(span.shadow != NOT_NEEDED):
                thread.leave_if(not site.place)
                _check_alone(thread, site, Shadow.at(span.shadow), spaces == SHARED)


def _check_alone(thread: Thread, site: Site, shadow: Any, in_shared: bool) -> None:
    m, grain_bits = thread.m, shadow.grain_bits & 7
    thread.leave_if((1 << grain_bits > site.narrowest) | (shadow.kinds >> site.kind & 1 == 0))
    if in_shared:
        with when(Findings.of(m).log_end != Findings.of(m).log):
            _record_log(m)
        suspect(m, shadow, thread.row)
        shadow.is_used = 1
    view, time = thread.once(_viewpoint)
    thread.leave_if(time >= view.unit)
    mine = view.thread(thread.index) + time + site.place
    table = Table.at(shadow.tables[site.kind])
    for byte in each_byte(site, shadow):
        cell = thread.offset + byte >> grain_bits
        for kind in bits(shadow.kinds & site.rivals):
            stamp = Table.at(shadow.tables[kind]).highest[cell]
            with when(~view.is_untouched_or_own(stamp, mine)):
                thread.leave_if(~view.is_settled(stamp, mine))
        with when(view.is_untouched_or_own(table.highest[cell], mine)):
            table.highest[cell] = mine
            skip_if(True)
        thread.leave_if(
            _share_cell(m, thread.number, thread.index, table, cell, mine, site.has_copies)
        )


def _viewpoint(thread: Thread) -> tuple[Viewpoint, Any]:
    return Viewpoint(thread.m, thread.number, thread.row), Clock.of(thread.m).time << PLACE_BITS


def check_lanes(m: Any, step: Any, sites: Any) -> None:
    """Memory has changed. Lanes of one store race if the value that stayed is not theirs."""
    with when(Findings.of(m).is_crowded):
        for part, shadow, site in _each_followed(m, sites, m.cursor):
            with when(shadow.words):
                skip_if(~is_suspected(m, shadow, part.row))
            _compare(m, step, part, site, site.rivals & 1 << site.kind)
            _ask_about_suspects(m, step, _number(m, part) + 1, SUSPECTS)
        _ask_about_suspects(m, step, m.part_count, 1)
        m.cursor = 0


@solo_form(check_lanes)
def _(thread: Thread, step: Any, sites: Site) -> None:
    pass


def see_flag(m: Any, step: Any, sites: Any, flag_kinds: Any, writes: Any) -> None:
    """Whoever has seen a flag's or a counter's value comes after the writes that made it.

    That lets the last block reset the counter with a plain store.
    """
    for part, shadow, site in _each_followed(m, sites):
        skip_if(shadow.words)
        view, moment = Viewpoint(m, part.warp, part.row), _moment(m, part, site)
        for kind in bits(shadow.kinds & flag_kinds):
            table, is_mine = Table.at(shadow.tables[kind]), (kind == site.kind) & (writes != 0)
            table.listed_count = 0
            for byte in each_byte(site, shadow):
                for lane, cell in each_cell(part, shadow, byte, part.mask):
                    table.highest[cell] = np.where(is_mine, view.thread(lane) + moment, 0)


def at_barrier(m: Any, step: Any) -> None:
    with when(pass_barrier(m) == m.rows):
        Findings.of(m).log_end = Findings.of(m).log


def before_partial_sync(m: Any, step: Any) -> None:
    """Logged accesses go into the tables first, or a later sync would seem to order them."""
    _record_log(m)
