"""Keeps track of which bits of memory have been written, and makes a load of others undefined.

`Region.written` has a 1 for each bit that has a value. A store of an undefined value clears the
bits in which its guesses disagree, so the value stays undefined on its way through memory.

In global memory, though, an undefined value is a wrong result, unless it is only a copy:

    y[i] = x[i];        if `x` is global and unwritten, `y` now is too. Its use is the fault
    y[i] = 2 * x[i];    a fault
    y[i] = tile[i];     a fault if the kernel never wrote `tile[i]`, unless that may be in a struct
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import and_, or_
from typing import Any

import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.access import AccessSite, MemoryAccess, Transfer
from gpulib.emulator.background import BulkCopy
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import SPACE_BITS, Request, Span
from gpulib.emulator.engine.reach import Reach, for_each_reach
from gpulib.emulator.group import Group
from gpulib.emulator.idioms import stores_alone
from gpulib.emulator.instructions.asynchronous import pending_into
from gpulib.emulator.memory import Region
from gpulib.emulator.naming import count_bytes, name_element, name_region
from gpulib.emulator.native import (
    Variable,
    as_bits,
    break_if,
    count,
    fill,
    load,
    skip_if,
    store,
    traced,
    when,
)
from gpulib.emulator.observer import Check, check
from gpulib.emulator.pointers import accessed_through
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import (
    I8,
    SIGNED,
    U8,
    UNSIGNED,
    Lane,
    Value,
    at,
    cast,
    unsigned,
)
from gpulib.faults import Access, Fault, Line

ALL_WRITTEN = {size: ~dtype.type(0) for size, dtype in UNSIGNED.items()}


@dataclass(eq=False, kw_only=True)
class UnwrittenLoad(undefined.Origin):
    offsets: Value
    site: AccessSite
    program: Program
    copy_line: Line | None  # of a `cp.async` into the region that was still on its way

    def fault(self, batch: Batch, lane: Lane, effect: str, other_line: Line | None) -> Fault:
        assert self.region is not None
        through = accessed_through(self.program, self.site.instruction)
        argument, what = name_region(batch, self.region, through)
        offset = at(self.offsets, lane)
        offsets = tuple(dict.fromkeys([offset, *self.lanes.pick(self.offsets).tolist()]))[:64]
        element = name_element(batch, self.region, offset, self.site.dtype.itemsize, through)
        read = f"read {count_bytes(self.site.width)} at byte {offset:,} of {what}"
        if element:
            read += f", at {element}"
        if self.copy_line:
            kind, other_line = "race", self.copy_line
            message = f"{read} without waiting for the asynchronous copy that fills it"
        else:
            kind, message = "uninitialized_read", f"{read}, which was never written, and {effect}"
        access = Access(self.region.size, self.site.width, offsets)
        return batch.fault(
            kind, message, self.stack, lane, argument=argument, other_line=other_line, access=access
        )


class Passing:
    """What undefined values a batch has loaded, and has stored in shared or local memory."""

    def __init__(self, batch: Batch) -> None:
        self.may_copy_words = False  # a whole word that nothing wrote may be a harmless copy
        self.copies: set[Region] = set()  # these were given values that may be copied
        self.results: set[Region] = set()  # and these, values that may not


@check
class Unwritten(Check):
    kinds = ("uninitialized_read",)

    @cached_property
    def has_structs(self) -> bool:
        """Whether an argument is an array of structs, whose members need not all be set."""
        return any(argument.has_members for argument in self.run.describe(0, 1 << 63))

    @classmethod
    def steps_at_start(cls, code: Code) -> None:
        if code.kernel.variables:
            code.add(_forget_on_chip)

    @classmethod
    def steps_before_access(cls, code: Code, transfer: Transfer) -> None:
        def use_old_values(group: Group) -> None:
            for access in transfer.accesses(group):
                (old,) = _with_guesses(group, access)
                group.part(access.lanes).require(access.site.instruction, old, "an atomic's result")

        def mark_guesses(group: Group) -> None:
            for access in transfer.accesses(group):
                _mark(group, access)
            group.skip_step()

        if not transfer.writes:
            return
        width = transfer.site.width
        if transfer.reads:
            code.add(find_gaps, python=use_old_values, width=width)
        values = [] if transfer.found else transfer.registers
        byte = 0 if transfer.reserves else 255
        code.add(mark, sources=values, on_doubt=mark_guesses, width=width, byte=byte)

    @classmethod
    def steps_after_access(cls, code: Code, transfer: Transfer) -> None:
        def add_guesses(group: Group) -> None:
            for access in transfer.accesses(group):
                values = _with_guesses(group, access)
                for register, value in zip(transfer.registers, values, strict=True):
                    group.part(access.lanes).put(register, value)

        if not transfer.writes:
            code.add(find_gaps, python=add_guesses, width=transfer.site.width)

    @classmethod
    def steps_before(cls, code: Code, instruction: Instruction) -> None:
        """Once a function has returned, whatever still points at its variables finds nothing."""
        if instruction.name != "ret" or code.program is code.kernel.program:
            return
        variables = [one for one in code.program.body.variables.values() if one.space == "local"]

        def forget(group: Group) -> None:
            regions = (group.batch.region_of(variable, group.depth) for variable in variables)
            for region in filter(None, regions):
                region.shadow()[group.lanes.flat] = 0

        if variables:
            code.python(forget)

    def before_copy(self, group: Group, copy: BulkCopy) -> None:
        gaps, passing = copy.source.gaps(), group.batch.state(Passing)
        if gaps is None:
            return
        region = copy.source.region
        is_copy = region.space != "shared" or region in passing.copies - passing.results
        if copy.writes:
            (passing.copies if is_copy else passing.results).add(copy.writes.region)
        elif not is_copy:
            argument, what = name_region(group.batch, region)
            message = (
                f"a TMA copy took byte {copy.source.offsets[gaps != 0].min():,} of {what} to "
                "global memory, and nothing had given that a value"
            )
            group.report("uninitialized_read", message, group.place.instruction, argument=argument)


def _forget_on_chip(m: Any, step: Any) -> None:
    for window in count(m.windows, 1):
        span = Span.at(m.on_chip[window])
        skip_if((span.written == 0) | (span.stored == 0))
        span.stored = 0
        fill(span.written, m.capacity * span.block_pitch)
        with when(span.space == SPACE_BITS["shared"]):
            fill(span.data, m.capacity * span.block_pitch)
            fill(span.known, 8 * m.capacity)


def _has_gap(address: Any, nbytes: int) -> Any:
    if nbytes <= 8:
        return load(address, SIGNED[nbytes]) != -1
    if nbytes < 32:
        return load(address) & load(address + 8) != -1
    chunks = (load(address + start, I8, 32) for start in range(0, nbytes, 32))
    return as_bits(reduce(and_, chunks) != -1) != 0


def _is_written_to(reach: Reach, end: Any) -> Any:
    """Whether its block's copy is known to be all written below `end`. Each call looks further."""
    span = reach.span
    row = reach.row & span.row_mask
    known = Variable(span.known[row])
    with when(known < end), when(span.thread_pitch | span.is_aliased == 0):
        start = row * span.block_pitch
        known.set(np.maximum(known, start))
        for _ in count(16):
            break_if((known + 64 > start + span.size) | (known >= end))
            break_if(_has_gap(span.written + known, 64))
            known.set(known + 64)
        span.known[row] = known
    return known >= end


@for_each_reach
def find_gaps(reach: Reach, *, width: int) -> None:
    written = reach.span.written
    with when(written):
        for offset, nbytes in reach.stretches(width, partial(_is_written_to, reach)):
            reach.ask_if(_has_gap(written + offset, nbytes), Request.PYTHON)


@for_each_reach
def mark(reach: Reach, *, width: int, byte: int) -> None:
    span, written, stored = reach.span, reach.span.written, Variable(0)
    with when(written):
        if not byte:
            span.known[reach.row & span.row_mask] = 0
        is_done_to = partial(_is_written_to, reach) if byte else None
        for offset, nbytes in reach.stretches(width, is_done_to):
            store(written + offset, traced(byte, U8, nbytes))
            stored.set(stored + nbytes)
        span.stored += stored


def _with_guesses(group: Group, access: MemoryAccess) -> list[Value]:
    """What the addresses hold, with guesses in the bits that nothing wrote."""
    site, region, batch, values = access.site, access.region, group.batch, access.peek()
    if region.written is None:
        return values
    dtype = UNSIGNED[site.dtype.itemsize]
    written = region.written
    if region.space == "shared" and (written == written[0]).all():  # one block stands for all
        written = written[:1]
    gaps = [~marks for marks in access.peek(written.view(dtype))]
    if not access.lanes.full:
        gaps = [gap * access.lanes.mask for gap in gaps]
    if not any(map(np.count_nonzero, gaps)):
        return values
    copy = pending_into(batch, region) if region.space == "shared" else None
    origin = UnwrittenLoad(
        group.lanes.where(reduce(or_, gaps) != 0),
        group.stack(site.instruction),
        region,
        offsets=access.offsets,
        site=site,
        program=group.program,
        copy_line=group.line(copy) if copy else None,
    )
    batch.observers.undefined_made(group, site.instruction, origin)
    is_copyable = _is_copyable(batch, access, written, is_awaited=copy is not None)
    guesses = np.where(is_copyable, undefined.copyable(dtype), undefined.arbitrary(dtype))
    return [
        cast(unsigned(value) & ~gap | guesses & gap, site.dtype) if gap.any() else value
        for value, gap in zip(values, gaps, strict=True)
    ]


def _is_copyable(
    batch: Batch, access: MemoryAccess, written: np.ndarray, is_awaited: bool
) -> Value:
    """Whether the unwritten bits that a load found may go on, unchanged, into global memory."""
    region, passing = access.region, batch.state(Passing)
    holds_only_copies = not is_awaited and region not in passing.results
    (unwritten,) = batch.observers.of(Unwritten)
    if region.space not in ("shared", "local") or holds_only_copies and unwritten.has_structs:
        passing.may_copy_words = True
        return np.True_
    if holds_only_copies and region in passing.copies:
        return np.True_
    # A cast can hide a struct. But padding is shorter than the variable's alignment, so an aligned
    # stretch of that length always holds a byte of a member.
    align = min(region.align, 16)
    if region in passing.results:
        align = min(align, access.site.dtype.itemsize)
    stretches = written.reshape(-1, align)
    first = access.index_in(written) * access.site.dtype.itemsize // align
    length = max(access.site.width // align, 1)
    return reduce(and_, ((stretches[first + n] == 255).any(axis=-1) for n in range(length)))


def _mark(group: Group, access: MemoryAccess) -> None:
    """Record which bits a store of values with guesses leaves defined."""
    site, region, span = access.site, access.region, access.span
    marks = [_defined_bits(group, access, unsigned(value)) for value in access.guesses]
    if any(mark.ndim for mark in marks):
        group.batch.observers.undefined_stored(group, access)
    access.scatter(region.shadow().view(UNSIGNED[site.dtype.itemsize]), marks)
    span.stored += access.lanes.count * site.width
    span.refresh()


def _defined_bits(group: Group, access: MemoryAccess, guesses: Value) -> Value:
    if not access.lanes.where(undefined.doubtful(guesses)).count:
        return ALL_WRITTEN[guesses.itemsize]
    unknown = np.bitwise_or.reduce(guesses ^ guesses[0])
    changed = ((guesses ^ undefined.copyable(guesses.dtype)) & unknown).any(axis=0)
    is_result = access.lanes.where(changed).count > 0  # not by lane: adding 0 is no copy
    region, instruction = access.region, access.site.instruction
    passing = group.batch.state(Passing)
    if region.space in ("shared", "local"):
        if not is_result:
            passing.copies.add(region)
        else:
            passing.results.add(region)
        return ~unknown
    is_wrong = (unknown != 0) & is_result
    if not passing.may_copy_words and stores_alone(group.program, instruction):
        is_wrong = is_wrong | (unknown == ALL_WRITTEN[guesses.itemsize])  # so it is no padding
    wrong = access.lanes.where(is_wrong)
    if wrong.count:
        use = "a result in global memory"
        group.batch.observers.undefined_used(group, instruction, wrong, use)
    return ~(unknown * ~is_wrong)  # what has been reported counts as written from here on
