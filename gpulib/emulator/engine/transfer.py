"""The steps of an access to memory. `locate` comes first, and the others use only what it found.

It sorts the running lanes into parts: those of one warp that reach one region. Every lane of a
part is within that region and aligned, which is why no kernel can touch the host's memory.

An access to `tile[threadIdx.x]` has the same parts whenever the same lanes run it. So it keeps
them in a memo, from one turn of a loop or one batch to the next.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from gpulib.emulator.engine.machine import (
    SPACE_BITS,
    WHOLE,
    Launch,
    Machine,
    Operands,
    Request,
    Row,
    Span,
    Warp,
    ask,
    operand,
    row_address,
    running,
    warp_finder,
)
from gpulib.emulator.engine.table import Calculation
from gpulib.emulator.memory import ON_CHIP, ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS
from gpulib.emulator.native import (
    Record,
    Variable,
    as_bits,
    as_flags,
    bits,
    break_if,
    callable_from_python,
    count,
    extremes,
    fill,
    forever,
    give,
    load,
    lowest_bit,
    record,
    routine,
    skip_if,
    store,
    store_where,
    take,
    take_by_halves,
    traced,
    when,
)
from gpulib.emulator.values import BOOL, I32, I64, LANE, SIGNED, U32, U64, address_of


class Shape(IntEnum):
    SCATTERED = 0
    RUN = 1  # all 32 lanes, side by side
    SAME = 2  # all its lanes have one address
    GAPPED = 3  # a run in which some lanes take no part


@record
class Part(Record):
    """Each lane's distance from `start` follows it, as a 32-bit number: 0 if it takes no part."""

    span: int
    warp: int
    row: int
    mask: int
    shape: int
    start: int  # the first lane's offset, in bytes among all copies of the region
    end: int  # no lane reaches this offset


PART_HEAD, PART_BYTES = 64, 64 + 32 * 4
FURTHEST = 1 << 30  # lanes that are further apart go into different parts


def part_at(parts: Any, number: Any) -> Any:
    return Part.at(parts + number * PART_BYTES)


def distances_of(part: Any) -> Any:
    return load(part.address + PART_HEAD, I32, 32)


def offset_of(part: Any, lane: Any) -> Any:
    return part.start + load(part.address + PART_HEAD + 4 * lane, I32)


def each_part(m: Any, first: Any = 0) -> Iterator[tuple[Any, Any]]:
    """With its span."""
    parts = m.parts
    for number in count(m.part_count, first):
        part = part_at(parts, number)
        yield part, Span.at(part.span)


def each_lane(part: Any, lanes: Any = None) -> Iterator[tuple[Any, Any]]:
    """With its offset."""
    start = part.start
    for lane in bits(part.mask if lanes is None else lanes):
        yield lane, start + load(part.address + PART_HEAD + 4 * lane, I32)


def has_shape(part: Any, shape: Shape) -> Any:
    return part.shape == shape.value


def run_start(part: Any, width: Any) -> Any:
    """The offset that lane 0 has in a run, or would have in a gapped one."""
    return part.start - lowest_bit(part.mask) * width


def spaces_for(space: str, writes: bool) -> int:
    """The bits of the spaces that an instruction for `space` may reach. "" is for any."""
    names = {"": SPACE_BITS, "global": ("global", "host")}.get(space, (space,))
    return sum(SPACE_BITS[name] for name in names if not (writes and name in ("const", "param")))


def find_span(m: Any, address: Any, space: str) -> tuple[Any, Any]:
    """The span that an address may be in, or 0; and what its base is counted from."""
    found, origin = Variable(0), traced(0)
    is_on_chip = traced(space in ON_CHIP)
    if not space:
        is_on_chip = address >> WINDOW_BITS == ON_CHIP_WINDOW >> WINDOW_BITS
        origin = np.where(is_on_chip, ON_CHIP_WINDOW, origin)
    window = address - origin >> ON_CHIP_BITS
    with when(is_on_chip & (window.view(U64) < m.windows.view(U64))):
        found.set(m.on_chip[window])
    with when(~is_on_chip):
        launch, position = Launch.at(m.launch), Variable(address >> WINDOW_BITS)
        for _ in forever():
            found.set(launch.spans[position & launch.span_mask])
            break_if(found == 0)
            span = Span.at(found.get())
            break_if((address >= span.base + span.low) & (address < span.base + span.size))
            position.set(position + 1)
    return found.get(), origin


def fits(span: Any, offsets: Any, width: Any) -> Any:
    return (offsets >= span.low) & (offsets <= span.size - width) & (offsets & width - 1 == 0)


def _lanes_beside(span: Any, first: Any, distances: Any, width: int) -> Any:
    """The lanes that fit, given one that does, at the offset `first`."""
    least = np.maximum(span.low - first, -FURTHEST).astype(I32)
    most = np.minimum(span.size - width - first, FURTHEST).astype(I32)
    is_inside = (distances - least).view(U32) <= (most - least).view(U32)
    return as_bits(is_inside & (distances & width - 1 == 0))


class LastSpan:
    """Most lanes reach the span that the last did, so its fields are kept in variables."""

    def __init__(self) -> None:
        self.address, self.base, self.low, self.size = (Variable(0) for _ in range(4))
        self.block_pitch, self.thread_pitch = Variable(0), Variable(0)

    def look_up(self, m: Any, address: Any, space: str, spaces: Any) -> None:
        """Nothing fits it, if the address has no span in one of `spaces`."""
        where, origin = find_span(m, address, space)
        self.size.set(0)
        with when(where), when(Span.at(where).space & spaces):
            span = Span.at(where)
            self.address.set(where)
            self.base.set(span.base + origin)
            for name in ("low", "size", "block_pitch", "thread_pitch"):
                getattr(self, name).set(getattr(span, name))


class LastPattern:
    """Most warps' lanes lie as the last one's did, seen from the first. So that is kept too."""

    def __init__(self, dtype: np.dtype) -> None:
        self.mask, self.shape, self.end, self.low, self.room = (Variable(0) for _ in range(5))
        self.apart, self.distances = (Variable(np.zeros(32, one)) for one in (dtype, I32))

    def holds(self, first: Any, apart: Any, lanes: Any, width: int) -> Any:
        """Whether these lanes lie so, and all fit the same span, given the first one's offset."""
        is_inside = (first - self.low).view(U64) <= self.room.view(U64)
        differences = lanes ^ self.mask | as_bits(apart != self.apart) & lanes | first & width - 1
        return is_inside & (differences == 0)

    def learn(self, span: LastSpan, first: Any, apart: Any, lanes: Any, width: int) -> None:
        """From those of the lanes that fit, as the first must."""
        distances, places = apart.astype(I32), LANE - lowest_bit(lanes).astype(I32)
        mask = _lanes_beside(span, first, distances, width) & lanes
        if apart.itemsize == 8:
            mask &= as_bits(distances == apart)
        self.mask.set(mask)
        self.apart.set(apart)
        self.distances.set(np.where(as_flags(mask), distances, 0))
        least, most = extremes(self.distances.get())
        self.low.set(span.low - least)
        self.room.set(span.size - width - most - self.low)
        self.end.set(most + width + 31 * span.thread_pitch)
        with when(span.thread_pitch):
            distances = self.distances + places * span.thread_pitch.astype(I32)
            self.distances.set(np.where(as_flags(mask), distances, 0))
        run = np.where(mask == WHOLE, Shape.RUN.value, Shape.GAPPED.value)
        is_run = as_bits(self.distances != places * width) & mask == 0
        is_same = as_bits(self.distances != 0) == 0
        self.shape.set(
            np.where(is_same, Shape.SAME.value, np.where(is_run, run, Shape.SCATTERED.value))
        )


@routine
def _is_as_before(m: Any, memo: Any) -> Any:
    """Whether a memo's parts are those of the running lanes."""
    differences, part = Variable(m.memos[memo] ^ m.active_count), Variable(m.parts)
    for warp in running(m):
        break_if(differences)
        differences.set(Part.at(part).warp ^ warp.number | Part.at(part).mask ^ warp.mask)
        part.set(part + PART_BYTES)
    return differences == 0


def locate(
    m: Any,
    step: Any,
    offset: Any,
    spaces: Any,
    memo: Any,
    *,
    size: int,
    width: int,
    space: str,
    guarded: bool,
) -> None:
    """Its operands are the addresses and, if it is `guarded`, which lanes take part."""
    memo_parts = m.capacity * m.block_warps
    m.parts = parts = part_at(m.fresh_parts, -memo * memo_parts).address
    m.accesses, m.cursor = m.accesses + 1, 0
    with when(memo), when(_is_as_before(m, memo)):
        m.part_count = m.active_count
        give(step.next)
    dtype, word, row_of = I64 if size == 8 else U32, Row.of(operand(step, 0)), m.row_of
    found, last, pattern = Variable(0), LastSpan(), LastPattern(dtype)
    for warp in running(m):
        left, row = Variable(warp.mask), row_of[warp.number]
        if guarded:
            left.set(left & as_bits(warp.read(operand(step, 1), BOOL)))
        for _ in forever():
            break_if(left == 0)
            lane = lowest_bit(left)
            pointer = load(row_address(warp.frame, word) + size * lane, dtype)
            address, apart = pointer.astype(I64) + offset, warp.read(word, dtype) - pointer
            with when(~pattern.holds(address - last.base, apart, left.get(), width)):
                with when(~fits(last, address - last.base, width)):
                    last.look_up(m, address, space, spaces)
                    with when(~fits(last, address - last.base, width)):
                        m.missed, m.missed_address = 32 * warp.number + lane, address
                        ask(m, step, Request.SETUP)
                pattern.learn(last, address - last.base, apart, left.get(), width)
            start = address - last.base
            if space != "global":
                start += row * last.block_pitch
            if space in ("", "local"):
                start += (warp.first_thread + lane) * last.thread_pitch
            part = part_at(parts, found)
            part.span, part.warp, part.row, part.mask = last.address, warp.number, row, pattern.mask
            part.shape, part.start, part.end = pattern.shape, start, start + pattern.end
            store(part.address + PART_HEAD, pattern.distances)
            found.set(found + 1)
            left.set(left ^ pattern.mask)
    m.part_count = m.memos[memo] = found
    with when(found > memo_parts):  # they may have run over into other memos
        fill(m.memos, 8 * (m.memo_count + 1))


def _with_rows(m: Any, step: Any, operands: int) -> Iterator[tuple[Any, Any, Warp, list[Any]]]:
    """Each part with its span, its warp, and the addresses of that warp's operands."""
    words, find_warp = Operands.of(step, operands).operands, warp_finder(m)
    for part, span in each_part(m):
        warp = find_warp(part.warp, part.mask)
        yield part, span, warp, [row_address(warp.frame, word) for word in words]


def move_in(m: Any, step: Any, *, size: int, elements: int, plane: str = "data") -> None:
    dtype, targets = SIGNED[size], Operands.of(step, elements).operands
    for part, span, warp, rows in _with_rows(m, step, elements):
        data = getattr(span, plane)
        first = data + part.start
        with when(has_shape(part, Shape.RUN)):
            whole = load(first, dtype, 32 * elements)
            for element, row in enumerate(rows):
                store(row, take(whole, LANE * elements + element))
            skip_if(True)
        with when(has_shape(part, Shape.SAME)):
            for element, target in enumerate(targets):
                warp.write(target, traced(load(first + size * element, dtype), None, 32))
            skip_if(True)
        if (size, elements) == (4, 1):  # half a warp that stays close picks from one vector
            middle = load(part.address + PART_HEAD + 4 * 16, I32)
            distances = distances_of(part) - np.where(traced(LANE < 16), 0, middle)
            is_close = as_bits(distances.view(U32) >= 128) & warp.mask == 0
            with when(is_close & (part.start + np.maximum(middle, 0) + 128 <= span.extent)):
                vectors = [load(start, I32, 32) for start in (first, first + middle)]
                warp.write(targets[0], take_by_halves(vectors, distances >> 2))
                skip_if(True)
        if elements == 1:
            with when(warp.mask == WHOLE):  # LLVM unrolls this loop
                distances = part.address + PART_HEAD
                for lane in count(32):
                    value = load(first + load(distances + 4 * lane, I32), dtype)
                    store(rows[0] + size * lane, value)
                skip_if(True)
        for lane, offset in each_lane(part):
            for element, row in enumerate(rows):
                store(row + size * lane, load(data + offset + size * element, dtype))


def move_out(m: Any, step: Any, *, size: int, elements: int, plane: str = "data") -> None:
    dtype = SIGNED[size]
    for part, span, warp, rows in _with_rows(m, step, elements):
        data = getattr(span, plane)
        if elements == 1:
            with when(has_shape(part, Shape.RUN)):
                store(data + part.start, load(rows[0], dtype, 32))
                skip_if(True)
        if elements == 1 and size >= 4:  # few processors can mask narrower lanes
            with when(has_shape(part, Shape.GAPPED)):
                values = load(rows[0], dtype, 32)
                store_where(as_flags(warp.mask), data + run_start(part, size), values)
                skip_if(True)
        for lane, offset in each_lane(part):
            for element, row in enumerate(rows):
                store(data + offset + size * element, load(row + size * lane, dtype))


def update(m: Any, step: Any, *, calculation: Calculation) -> None:
    """An atomic: the lanes take turns. The function gets the span, the old value and operands."""
    dtype = calculation.sources[0][1]
    for part, span, _, (found, *rows) in _with_rows(m, step, 1 + len(calculation.sources)):
        data = span.data
        for lane, offset in each_lane(part):
            old = load(data + offset, dtype)
            operands = [load(row + dtype.itemsize * lane, dtype) for row in rows]
            store(data + offset, calculation.function(span, old, *operands).view(dtype))
            store(found + dtype.itemsize * lane, old)


@callable_from_python
def _gather(machine: Any, address: Any, offsets: Any, masks: Any) -> Any:
    """Gives 1 if all blocks have the same offsets, as they mostly do in shared memory."""
    m, span, first = Machine.at(machine), Span.at(address), Variable(-1)
    for part, _ in each_part(m):
        skip_if(part.span != address)
        threads = 32 * (part.warp - part.row * m.block_warps) + LANE.astype(I64)
        copy = part.row * span.block_pitch + threads * span.thread_pitch
        lanes, row = part.start + distances_of(part) - copy, offsets + 32 * 8 * part.warp
        with when(first < 0):  # it stands in for the lanes that take no part
            first.set(take(lanes, lowest_bit(part.mask)))
            for warp in count(m.warps):
                store(offsets + 32 * 8 * warp, traced(first.get(), None, 32))
        store(row, np.where(as_flags(part.mask), lanes, load(row, I64, 32)))
        masks[part.warp] |= part.mask
    for warp in count(m.warps, m.block_warps):
        here, before = (load(offsets + 32 * 8 * n, I64, 32) for n in (warp, warp - m.block_warps))
        with when(as_bits(here != before)):
            give(0)
    return 1


def gather(m: Machine, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """For Python: the offsets of the parts in one span as [block, thread], and each warp's mask."""
    offsets, masks = np.empty((m.rows, 32 * m.block_warps), I64), np.zeros(m.warps, I64)
    if _gather(m.address, span.address, address_of(offsets), address_of(masks)):
        offsets = offsets[:1].copy()
    return offsets[:, : m.threads], masks
