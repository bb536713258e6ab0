"""Notes which bytes of global memory a launch reads, and which it writes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.access import Transfer
from gpulib.emulator.background import BulkCopy
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import SPACE_BITS, WHOLE, Request, Span, ask
from gpulib.emulator.engine.solo import Thread, solo_form
from gpulib.emulator.engine.transfer import (
    PART_HEAD,
    Shape,
    distances_of,
    each_lane,
    each_part,
    has_shape,
)
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP, Region
from gpulib.emulator.native import Variable, as_bits, count, load, skip_if, store, traced, when
from gpulib.emulator.observer import Observer
from gpulib.emulator.run import KernelRun
from gpulib.emulator.stretches import Marks
from gpulib.emulator.values import I32, I64, LANE, U8, U64

# Most launches read one stretch of an array, or write one, which a few numbers can hold. Its `comb`
# is 0 if it is unbroken, or else the pitch of its elements and, in the lowest 8 bits, their size.
# For all else, `span.touched` has a bit map of the region's bytes for each way of use: by whether
# it writes, and whether it is atomic.
_WAYS = {(False, False): 0, (True, False): 1, (False, True): 2, (True, True): 3}
_ALL = np.uint64(2**64 - 1)
_STRETCHES = {
    0: ("read_from", "read_to", "read_comb"),
    1: ("written_from", "written_to", "written_comb"),
}


class Touched(NamedTuple):
    region: Region
    place: Marks  # by their addresses on the host
    writes: bool
    is_atomic: bool  # or volatile


class Footprint(Observer):
    """`touched` is filled in when the launch ends without a fault."""

    def __init__(self) -> None:
        self.touched: list[Touched] = []

    @classmethod
    def steps_before_access(cls, code: Code, transfer: Transfer) -> None:
        site = transfer.site
        if site.space in ON_CHIP:
            return
        way = _WAYS[transfer.writes, site.strength != "plain"]
        # A compiler may widen a load to a vector, and then not use all of that.
        used = site.used if site.used is not None and not transfer.writes else range(site.elements)
        size = site.dtype.itemsize
        pieces = [(0, site.width)]
        if len(used) < site.elements:
            pieces = [(size * element, size) for element in used]
        for skip, nbytes in pieces:
            code.add(_touch, setup=_make_room, width=site.width, skip=skip, nbytes=nbytes, way=way)

    def before_copy(self, group: Group, copy: BulkCopy) -> None:
        run, reduces = group.batch.run, group.place.instruction.has("reduce")
        for extent, way in ((copy.source, (False, False)), (copy.target, (True, reduces))):
            if extent.region.space in ON_CHIP or not extent.offsets.size:
                continue
            run.bind(extent.region)
            span = run.span_of(extent.region)
            assert span is not None
            if not span.touched:
                _make_room_in(span)
            first = int(extent.offsets.min()) // 8 * 8
            end = int(extent.offsets.max()) + extent.itemsize
            flags = np.zeros(end - first, bool)
            flags[extent.offsets[:, None] + np.arange(-first, extent.itemsize - first)] = True
            _bit_map(span, _WAYS[way], first, end)[:] |= np.packbits(flags, bitorder="little")
            span.ways |= 1 << _WAYS[way]
            span.lowest, span.highest = min(span.lowest, first), max(span.highest, end)

    def end_launch(self, run: KernelRun) -> None:
        for span in run.spans.values():
            if not span.region.internal:
                self.touched += _gathered(span)


def _touch(m: Any, step: Any, *, width: int, skip: int, nbytes: int, way: int) -> None:
    for part, span in each_part(m):
        skip_if(span.space > SPACE_BITS["host"])

        def make_room(part: Any = part, span: Any = span) -> None:
            with when(span.touched == 0):
                m.missed = part.span
                ask(m, step, Request.SETUP)

        start, is_same = part.start + skip, has_shape(part, Shape.SAME)
        with when(is_same | (has_shape(part, Shape.RUN) & (nbytes == width))):
            length = np.where(is_same, nbytes, 32 * width)
            with when(~_extends_stretch(span, start, length, way)):
                make_room()
                _set_bits(span, start, length, way)
            skip_if(True)
        pitch = load(part.address + PART_HEAD + 4, I32)  # from the first lane to the second
        is_even = (part.mask == WHOLE) & (as_bits(distances_of(part) != LANE * pitch) == 0)
        with when(is_even & (pitch > nbytes)):
            pitch = pitch.astype(I64)
            skip_if(_extends_stretch(span, start, 32 * pitch, way, pitch << 8 | nbytes))
        with when(span.touched == 0):  # the last, short warp of an array needs no map
            for _, offset in each_lane(part):
                with when(~_extends_stretch(span, offset + skip, nbytes, way)):
                    make_room()
            skip_if(True)
        _set_bits_of_lanes(span, part, skip, nbytes, way)


@solo_form(_touch)
def _(thread: Thread, step: Any, *, width: int, skip: int, nbytes: int, way: int) -> None:
    span, offset = thread.span, thread.offset + skip
    with when(span.space <= SPACE_BITS["host"]), when(~_extends_stretch(span, offset, nbytes, way)):
        thread.leave_if(span.touched == 0)
        _set_bits(span, offset, nbytes, way)


def _extends_stretch(span: Any, offset: Any, length: Any, way: int, comb: Any = None) -> Any:
    """Join an access to the one stretch of its kind, if it is the first or lies next to that."""
    if way not in _STRETCHES:
        return traced(False)
    names = _STRETCHES[way]
    start, end, its_comb = (getattr(span, name) for name in names)
    start = np.where(end == 0, offset, start)
    fits = its_comb == (0 if comb is None else comb)
    if comb is not None:
        fits &= (offset - start) % (comb >> 8) == 0
    joins = (end == 0) | (fits & (offset <= end) & (offset + length >= start))
    with when(joins):
        setattr(span, names[0], np.minimum(start, offset))
        setattr(span, names[1], np.maximum(end, offset + length))
        if comb is not None:
            setattr(span, names[2], comb)
    return joins


def _set_bits(span: Any, offset: Any, nbytes: Any, way: int) -> None:
    end, bit_map = offset + nbytes, span.touched + way * _map_bytes(span)
    for word in count((end + 63) >> 6, offset >> 6):
        below, above = np.maximum(offset - 64 * word, 0), np.maximum(64 * word + 64 - end, 0)
        bits = (_ALL << below.view(U64)) & (_ALL >> above.view(U64))
        store(bit_map + 8 * word, load(bit_map + 8 * word, U64) | bits)
    span.ways = span.ways | 1 << way
    span.lowest = np.minimum(span.lowest, offset)
    span.highest = np.maximum(span.highest, end)


def _set_bits_of_lanes(span: Any, part: Any, skip: int, nbytes: int, way: int) -> None:
    """As `_set_bits` for each lane, with less to do for each, since a gather has little else."""
    bit_map, ones = span.touched + way * _map_bytes(span), _ALL >> np.uint64(64 - nbytes)
    lowest, highest = Variable(span.lowest), Variable(span.highest)
    for _, offset in each_lane(part):
        first = offset + skip
        word, shift = bit_map + 8 * (first >> 6), first & 63
        store(word, load(word, U64) | ones << shift.view(U64))
        with when(shift + nbytes > 64):
            store(word + 8, load(word + 8, U64) | ones >> (64 - shift).view(U64))
        lowest.set(np.minimum(lowest.get(), first))
        highest.set(np.maximum(highest.get(), first + nbytes))
    span.ways, span.lowest, span.highest = span.ways | 1 << way, lowest.get(), highest.get()


def _map_bytes(span: Any) -> Any:
    """A wide load may reach a little past the end."""
    return 8 * ((span.size >> 6) + 2)


def _bit_map(span: Span, way: int, first: int, end: int) -> np.ndarray:
    return span.array("touched").reshape(len(_WAYS), -1)[way, first // 8 : (end + 7) // 8]


def _make_room(run: KernelRun) -> None:
    _make_room_in(run.span_at(run.machine.missed))


def _make_room_in(span: Span) -> None:
    """The system gives the zeros no memory until they are changed."""
    span.point("touched", np.zeros(len(_WAYS) * _map_bytes(span), U8))
    span.lowest = span.size


def _stretch(start: int, end: int, comb: int) -> Marks:
    pitch, size = divmod(comb, 256)
    return Marks(start, end - pitch + size, None, pitch, size)


def _gathered(span: Span) -> Iterator[Touched]:
    region, first = span.region, span.data
    if span.read_to:
        read = _stretch(first + span.read_from, first + span.read_to, span.read_comb)
        yield Touched(region, read, False, False)
    if span.written_to:
        written = _stretch(first + span.written_from, first + span.written_to, span.written_comb)
        yield Touched(region, written, True, False)
    if ways := span.ways:
        lowest, highest = span.lowest // 8 * 8, span.highest
        for (writes, is_atomic), way in _WAYS.items():
            if ways >> way & 1:
                bits = _bit_map(span, way, lowest, highest).copy()
                yield Touched(
                    region, Marks(first + lowest, first + highest, bits), writes, is_atomic
                )
