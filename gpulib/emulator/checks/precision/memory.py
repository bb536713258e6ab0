"""The shadows of memory, and the steps that take them along with each access."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpulib.emulator.background import Extent
from gpulib.emulator.checks.precision import arithmetic
from gpulib.emulator.checks.precision.shadow import PLANES, Cell, corrected, pack, size_of
from gpulib.emulator.checks.precision.sites import Mode
from gpulib.emulator.engine.machine import (
    Request,
    ask,
    frame_of,
    operand,
    row_address,
    untouched,
)
from gpulib.emulator.engine.solo import Thread, solo_form
from gpulib.emulator.engine.transfer import distances_of, each_lane, each_part, offset_of
from gpulib.emulator.instructions.rounding import narrow, odd_sum
from gpulib.emulator.memory import Region
from gpulib.emulator.native import as_bits, load, lowest_bit, store, when
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import F64, I32, I64, SIGNED, U8, U64


@dataclass
class RegionShadow:
    planes: np.ndarray  # [plane, copy, byte]
    left_as: np.ndarray | None = None  # the data, as the launches that wrote it left it

    def forget_changes(self, region: Region, window: slice) -> None:
        """Libraries write to memory unseen. What they have put there counts as exact."""
        if self.left_as is not None:
            is_same = region.data[0, window].view(U64) == self.left_as[window].view(U64)
            if not is_same.all():
                self.planes[:, 0, window].view(U64)[:] *= is_same

    def remember(self, region: Region, window: slice) -> None:
        if self.left_as is None:
            self.left_as = untouched(region.data.size, U8)
        self.left_as[window] = region.data[0, window]


shadows: WeakKeyDictionary[Region, RegionShadow] = WeakKeyDictionary()


def planes_of(region: Region) -> np.ndarray:
    if region.view_of:
        whole, rank = region.view_of
        return planes_of(whole)[:, rank : rank + 1]
    if region not in shadows:
        shadows[region] = RegionShadow(untouched((len(PLANES), *region.data.shape), U8))
    return shadows[region].planes


def planes_at(extent: Extent) -> list[np.ndarray]:
    return [extent.of(plane)[extent.index] for plane in planes_of(extent.region)]


def find_planes(m: Any, step: Any, *, writes: bool) -> None:
    """Before an access: ask for the planes that a span lacks, or for a wider window of them."""
    for part, span in each_part(m):
        offsets = part.start + distances_of(part).astype(I64)
        with when(lanes := as_bits(_lacks(span, offsets, writes)) & part.mask):
            m.missed, m.missed_address = part.span, offset_of(part, lowest_bit(lanes))
            ask(m, step, Request.SETUP)


@solo_form(find_planes)
def _(thread: Thread, step: Any, *, writes: bool) -> None:
    thread.leave_if(_lacks(thread.span, thread.offset, writes))


def _lacks(span: Any, offsets: Any, writes: bool) -> Any:
    is_outside = (offsets < span.shadow_from) | (offsets >= span.shadow_to)
    return is_outside | (span.has_results == 0) if writes else is_outside


def atomic(m: Any, step: Any, *, opcode: str, planes: int, mode: Mode) -> None:
    """After an atomic, each lane's turn again, for the shadows.

    The operands are planes and then bits of what it found, and then bits and planes of what it
    was given: first and last, which differ for a compare-and-swap. Its sites follow.
    """
    instruction, width = Instruction(opcode, []), 1 + planes
    kind, size = instruction.types[0].removesuffix("x2"), size_of(instruction.types[0])

    def in_memory(span: Any, offset: Any) -> Cell:
        return Cell([getattr(span, name) for name in ("data", *PLANES[:planes])]).at(offset)

    for part, span in each_part(m):
        frame = frame_of(m, part.warp)
        rows = [row_address(frame, operand(step, n)) for n in range(3 * width + 3)]
        sites = arithmetic.Sites(*(load(row, I32) for row in rows[-3:]))
        cells = [rows[planes], *rows[:planes]], rows[width : 2 * width], rows[2 * width : -3]
        for lane, offset in each_lane(part):
            found, expected, given = (Cell(one).at(size * lane) for one in cells)
            cell = in_memory(span, offset)
            found.set_planes(cell.word(size)[1:])
            if instruction.has("add") and kind[0] in "fb":
                for half in range(0, size, size_of(kind)):
                    terms = [one.at(half).read(kind) for one in (found, given)]
                    _add(kind, terms, cell.at(half), sites, mode)
            elif instruction.has("cas"):
                with when(found.word(size)[0] == expected.word(size)[0]):
                    _swap(size, found, expected, given, cell)
            else:
                with when(cell.word(size)[0] == given.word(size)[0]):
                    cell.set_planes(given.word(size)[1:])
    # Only now, since each lane found what the last had left without a correction.
    for part, span in each_part(m) if mode.corrects else ():
        for _, offset in each_lane(part):
            for its_kind, at in (cell := in_memory(span, offset)).numbers(size):
                _correct(its_kind, cell.at(at))


def _add(kind: str, terms: list[Any], cell: Cell, sites: arithmetic.Sites, mode: Mode) -> None:
    a, b = (term.value for term in terms)
    total = a + b if kind in ("f32", "f64") else narrow(odd_sum(a.astype(F64), b.astype(F64)), kind)
    (result,) = arithmetic.values_in(kind, total)
    number = arithmetic.follow(Instruction(f"add.{kind}", []), result, terms, sites, mode)
    cell.set_planes(pack(kind, [number]))


def _swap(size: int, found: Cell, expected: Cell, given: Cell, cell: Cell) -> None:
    """Since this thread looked, others may have added terms too small to change the bits."""
    cell.set_planes(given.word(size)[1:])
    for kind, at in cell.numbers(size):
        now, then, new = (one.at(at).read(kind) for one in (found, expected, cell))
        cell.at(at).set_planes(pack(kind, [new._replace(error=new.error + now.error - then.error)]))


def _correct(kind: str, cell: Cell) -> None:
    bits, number = corrected(kind, load(cell.addresses[0], SIGNED[size_of(kind)]), cell.read(kind))
    store(cell.addresses[0], bits)
    cell.set_planes(pack(kind, [number]))
