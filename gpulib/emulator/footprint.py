"""Notes which bytes of global memory a launch reads, and which it writes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.access import Transfer
from gpulib.emulator.background import BulkCopy
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import SPACE_BITS, Request, Span, ask
from gpulib.emulator.engine.solo import Thread, solo_form
from gpulib.emulator.engine.transfer import Shape, each_lane, each_part, has_shape
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP, Region
from gpulib.emulator.native import load, skip_if, store, traced, when
from gpulib.emulator.observer import Observer
from gpulib.emulator.run import KernelRun
from gpulib.emulator.stretches import Marks
from gpulib.emulator.values import U8

# Most launches read one unbroken stretch of an array, or write one, which two numbers can hold.
# For all else, `span.touched` has a byte for each of the region's, with a bit for each way of use:
# by whether it writes, and whether it is atomic.
_BITS = {(False, False): 1, (True, False): 2, (False, True): 4, (True, True): 8}
_STRETCHES = {1: ("read_from", "read_to"), 2: ("written_from", "written_to")}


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
        bit = _BITS[transfer.writes, site.strength != "plain"]
        # A compiler may widen a load to a vector, and then not use all of that.
        used = site.used if site.used is not None and not transfer.writes else range(site.elements)
        size = site.dtype.itemsize
        pieces = [(0, site.width)]
        if len(used) < site.elements:
            pieces = [(size * element, size) for element in used]
        for skip, nbytes in pieces:
            code.add(_touch, setup=_make_room, width=site.width, skip=skip, nbytes=nbytes, bit=bit)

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
            span.array("touched")[extent.offsets[:, None] + np.arange(extent.itemsize)] |= _BITS[
                way
            ]
            span.ways |= _BITS[way]
            span.lowest = min(span.lowest, int(extent.offsets.min()))
            span.highest = max(span.highest, int(extent.offsets.max()) + extent.itemsize)

    def end_launch(self, run: KernelRun) -> None:
        for span in run.spans.values():
            if not span.region.internal:
                self.touched += _gathered(span)


def _touch(m: Any, step: Any, *, width: int, skip: int, nbytes: int, bit: int) -> None:
    for part, span in each_part(m):
        skip_if(span.space > SPACE_BITS["host"])

        def note(offset: Any, length: int, part: Any = part, span: Any = span) -> None:
            with when(~_extends_stretch(span, offset, length, bit)):
                with when(span.touched == 0):
                    m.missed = part.span
                    ask(m, step, Request.SETUP)
                _set_bit(span, offset, length, bit)

        is_whole_run = has_shape(part, Shape.RUN) & (nbytes == width)
        with when(is_whole_run):
            note(part.start, 32 * width)
        with when(has_shape(part, Shape.SAME)):
            note(part.start + skip, nbytes)
        with when(~is_whole_run & ~has_shape(part, Shape.SAME)):
            for _, offset in each_lane(part):
                note(offset + skip, nbytes)


@solo_form(_touch)
def _(thread: Thread, step: Any, *, width: int, skip: int, nbytes: int, bit: int) -> None:
    span, offset = thread.span, thread.offset + skip
    with when(span.space <= SPACE_BITS["host"]), when(~_extends_stretch(span, offset, nbytes, bit)):
        thread.leave_if(span.touched == 0)
        _set_bit(span, offset, nbytes, bit)


def _extends_stretch(span: Any, offset: Any, nbytes: int, bit: int) -> Any:
    """Join an access to the one stretch of its kind, if it is the first or lies next to that."""
    if bit not in _STRETCHES:
        return traced(False)
    names = _STRETCHES[bit]
    start, end = (getattr(span, name) for name in names)
    start = np.where(end == 0, offset, start)
    joins = (end == 0) | ((offset <= end) & (offset + nbytes >= start))
    with when(joins):
        setattr(span, names[0], np.minimum(start, offset))
        setattr(span, names[1], np.maximum(end, offset + nbytes))
    return joins


def _set_bit(span: Any, offset: Any, nbytes: int, bit: int) -> None:
    address = span.touched + offset
    store(address, load(address, U8, nbytes) | np.uint8(bit))
    span.ways = span.ways | bit
    span.lowest = np.minimum(span.lowest, offset)
    span.highest = np.maximum(span.highest, offset + nbytes)


def _make_room(run: KernelRun) -> None:
    _make_room_in(run.span_at(run.machine.missed))


def _make_room_in(span: Span) -> None:
    """The system gives the zeros no memory until they are changed."""
    span.point("touched", np.zeros(span.size, U8))
    span.lowest = span.size


def _gathered(span: Span) -> Iterator[Touched]:
    region, first = span.region, span.data
    if span.read_to:
        yield Touched(region, Marks(first + span.read_from, first + span.read_to), False, False)
    if span.written_to:
        stretch = Marks(first + span.written_from, first + span.written_to)
        yield Touched(region, stretch, True, False)
    for (writes, is_atomic), bit in _BITS.items():
        if span.ways & bit:
            marks = span.array("touched")[span.lowest : span.highest]
            bits = np.packbits(marks if span.ways == bit else marks & bit)
            place = Marks(first + span.lowest, first + span.highest, bits)
            yield Touched(region, place, writes, is_atomic)
