"""The steps of an access to memory. `locate` comes first, and the others use only what it found.

It sorts the running lanes into parts: those of one warp that reach one region. Every lane of a
part is within that region and aligned, which is why no kernel can touch the host's memory.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from gpulib.emulator.engine.machine import (
    SPACE_BITS,
    WHOLE,
    Launch,
    Request,
    Span,
    Warp,
    ask,
    frame_of,
    operand,
    row_address,
    running,
)
from gpulib.emulator.engine.table import Calculation
from gpulib.emulator.memory import ON_CHIP, ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS
from gpulib.emulator.native import (
    Record,
    Variable,
    as_bits,
    bits,
    break_if,
    count,
    forever,
    load,
    lowest_bit,
    record,
    store,
    take,
    traced,
    when,
)
from gpulib.emulator.values import BOOL, I64, LANE, SIGNED, U32, U64


class Shape(IntEnum):
    SCATTERED = 0
    RUN = 1  # all 32 lanes, side by side
    SAME = 2  # all its lanes have one address


@record
class Part(Record):
    """Each lane's offset follows it, in bytes among all copies of the region."""

    span: int
    warp: int
    row: int
    mask: int
    shape: int
    start: int  # the first lane's offset


PART_BYTES = 64 + 32 * 8


def part_at(parts: Any, number: Any) -> Any:
    return Part.at(parts + number * PART_BYTES)


def offsets_of(part: Any) -> Any:
    """The address of its offsets."""
    return part.address + 64


def each_part(m: Any, first: Any = 0) -> Iterator[tuple[Any, Any]]:
    """With its span."""
    parts = m.parts
    for number in count(m.part_count, first):
        part = part_at(parts, number)
        yield part, Span.at(part.span)


def each_lane(part: Any) -> Iterator[tuple[Any, Any]]:
    """With its offset."""
    for lane in bits(part.mask):
        yield lane, offsets_of(part)[lane]


def has_shape(part: Any, shape: Shape) -> Any:
    return part.shape == shape.value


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


def locate(
    m: Any, step: Any, offset: Any, width: Any, spaces: Any, *, size: int, space: str, guarded: bool
) -> None:
    """Its operands are the addresses and, if it is `guarded`, which lanes take part."""
    dtype, word, parts, found = I64 if size == 8 else U32, operand(step, 0), m.parts, Variable(0)
    for warp in running(m):
        addresses, left = warp.read(word, dtype).astype(I64) + offset, Variable(warp.mask)
        if guarded:
            left.set(left & as_bits(warp.read(operand(step, 1), BOOL)))
        for _ in forever():
            break_if(left == 0)
            lane = lowest_bit(left)
            address = load(row_address(warp.frame, word) + size * lane, dtype).astype(I64) + offset
            where, origin = find_span(m, address, space)
            span, mask = Span.at(where), Variable(0)
            with when(where), when(span.space & spaces):
                mask.set(as_bits(fits(span, addresses - (origin + span.base), width)) & left)
            with when(mask & left & -left == 0):
                m.missed, m.missed_address = 32 * warp.number + lane, address
                ask(m, step, Request.SETUP)
            row = warp.row
            shift = row * span.block_pitch - origin - span.base
            offsets, start = addresses + shift, address + shift
            if space in ("", "local"):
                offsets += (warp.first_thread + LANE) * span.thread_pitch
                start += (warp.first_thread + lane) * span.thread_pitch
            is_same = as_bits(offsets != start) & mask == 0
            is_run = (mask == WHOLE) & (as_bits(offsets != start + _run(width)) == 0)
            part = part_at(parts, found)
            part.span, part.warp, part.row, part.mask = where, warp.number, row, mask
            part.start, part.shape = start, is_same * Shape.SAME.value + is_run * Shape.RUN.value
            store(offsets_of(part), offsets)
            found.set(found + 1)
            left.set(left ^ mask)
    m.part_count, m.cursor = found, 0
    m.accesses += 1


def _run(width: Any) -> Any:
    return (LANE * width.astype(np.int32)).astype(I64)


def _rows(m: Any, step: Any, part: Any, operands: int) -> list[Any]:
    frame = frame_of(m, part.warp)
    return [row_address(frame, operand(step, position)) for position in range(operands)]


def move_in(m: Any, step: Any, *, size: int, elements: int) -> None:
    dtype = SIGNED[size]
    for part, span in each_part(m):
        data, rows = span.data, _rows(m, step, part, elements)
        with when(has_shape(part, Shape.RUN)):
            whole = load(data + part.start, dtype, 32 * elements)
            for element, row in enumerate(rows):
                store(row, take(whole, LANE * elements + element))
        with when(has_shape(part, Shape.SAME)):
            warp = Warp(m, part.warp, frame_of(m, part.warp), part.mask)
            for element in range(elements):
                value = load(data + part.start + size * element, dtype)
                warp.write(operand(step, element), traced(value, None, 32))
        with when(has_shape(part, Shape.SCATTERED)):
            for lane, offset in each_lane(part):
                for element, row in enumerate(rows):
                    store(row + size * lane, load(data + offset + size * element, dtype))


def move_out(m: Any, step: Any, *, size: int, elements: int) -> None:
    dtype = SIGNED[size]
    for part, span in each_part(m):
        data, rows = span.data, _rows(m, step, part, elements)
        at_once = has_shape(part, Shape.RUN) & (elements == 1)
        with when(at_once):
            store(data + part.start, load(rows[0], dtype, 32))
        with when(~at_once):
            for lane, offset in each_lane(part):
                for element, row in enumerate(rows):
                    store(data + offset + size * element, load(row + size * lane, dtype))


def update(m: Any, step: Any, *, calculation: Calculation) -> None:
    """An atomic: the lanes take turns. The function gets the span, the old value and operands."""
    dtype = calculation.sources[0][1]
    for part, span in each_part(m):
        data, (found, *rows) = span.data, _rows(m, step, part, 1 + len(calculation.sources))
        for lane, offset in each_lane(part):
            old = load(data + offset, dtype)
            operands = [load(row + dtype.itemsize * lane, dtype) for row in rows]
            store(data + offset, calculation.function(span, old, *operands).view(dtype))
            store(found + dtype.itemsize * lane, old)
