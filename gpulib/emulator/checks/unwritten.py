"""Keeps track of which bits of memory have been written, and makes a load of others undefined.

`Region.written` has a 1 for each bit that has a value. A store of an undefined value clears the
bits in which its guesses disagree, so the value stays undefined on its way through shared and local
memory. Only a struct's padding may take that way into global memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.access import AccessSite, MemoryAccess, gather
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.idioms import copies_struct, sets_bit_field, stores_alone
from gpulib.emulator.instructions.asynchronous import Copies
from gpulib.emulator.naming import count_bytes, name_element, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.pointers import accessed_through
from gpulib.emulator.program import Program
from gpulib.emulator.values import I64, UNSIGNED, Lane, Value, at, cast, unsigned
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


@check
class Unwritten(Check):
    kinds = ("uninitialized_read",)

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        if not access.writes or access.region.written is None and access.guesses is None:
            return
        if access.reads:  # an atomic
            (old,) = _with_guesses(group, access, access.peek())
            undefined.require(
                group.part(access.lanes), access.site.instruction, old, "an atomic's result"
            )
        _mark(group, access)

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        if access.region.written is not None and not access.writes:
            access.values = _with_guesses(group, access, access.values)


def _with_guesses(group: Group, access: MemoryAccess, values: list[Value]) -> list[Value]:
    """`values`, with guesses in the bits that nothing wrote."""
    site, region, batch = access.site, access.region, group.batch
    region.settle()
    if region.written is None:
        return values
    dtype = UNSIGNED[site.dtype.itemsize]
    gaps = [~marks for marks in access.peek(region.written.view(dtype))]
    if not access.lanes.full:
        gaps = [gap * access.lanes.mask for gap in gaps]
    if not any(map(np.count_nonzero, gaps)):
        return values
    copy = batch.state(Copies).pending_into(region)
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
    guesses = np.where(
        _could_be_padding(group, access, gaps), undefined.padding(dtype), undefined.arbitrary(dtype)
    )
    return [
        cast(unsigned(value) & ~gap | guesses & gap, site.dtype) if gap.any() else value
        for value, gap in zip(values, gaps, strict=True)
    ]


def _could_be_padding(group: Group, access: MemoryAccess, gaps: list[Value]) -> Value:
    site, region = access.site, access.region
    if site.dtype.kind == "f" and site.elements == 1:
        return np.False_
    if sets_bit_field(group.program, site.instruction):
        return np.True_
    if not copies_struct(group.program, site.instruction):
        return reduce(or_, (~gap for gap in gaps)) != 0  # it came in one load with data
    # Padding always has a member of its struct within the same 16 bytes.
    table, first = region.written.view(I64), access.offsets >> 4 << 1
    low, high = (gather(group.batch, region, table, first | half) for half in (0, 1))
    return low | high != 0


def _mark(group: Group, access: MemoryAccess) -> None:
    """Record which bits a store gives a value."""
    site, region = access.site, access.region
    if access.guesses is None:
        marks = [ALL_WRITTEN[site.dtype.itemsize]] * site.elements
    else:
        marks = [_defined_bits(group, access, unsigned(value)) for value in access.guesses]
    if any(mark.ndim for mark in marks):
        region.shadow(len(region.data))
    elif region.written is None:
        return
    elif not access.is_alike_in_all_copies():
        region.shadow(len(region.data))
    access.scatter(region.written.view(UNSIGNED[site.dtype.itemsize]), marks)
    region.stored += access.lanes.count * site.width * len(region.written) // len(region.data)


def _defined_bits(group: Group, access: MemoryAccess, guesses: Value) -> Value:
    if not access.lanes.where(undefined.doubtful(guesses)).count:
        return ALL_WRITTEN[guesses.itemsize]
    unknown = np.bitwise_or.reduce(guesses ^ guesses[0])
    if access.region.space not in ("shared", "local"):
        not_padding = ((guesses ^ undefined.padding(guesses.dtype)) & unknown).any(axis=0)
        if stores_alone(group.program, access.site.instruction):
            not_padding = not_padding | (unknown == ALL_WRITTEN[guesses.itemsize])
        wrong = access.lanes.where(not_padding)
        if wrong.count:
            use = "a result in global memory"
            group.batch.observers.undefined_used(group, access.site.instruction, wrong, use)
            unknown = unknown * ~not_padding  # it has been reported, and the run goes on
    return ~unknown
