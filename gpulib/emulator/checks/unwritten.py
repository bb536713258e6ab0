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
from functools import cached_property, reduce
from operator import and_, or_

import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.access import AccessSite, MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.idioms import stores_alone
from gpulib.emulator.instructions.asynchronous import Copies
from gpulib.emulator.memory import Region
from gpulib.emulator.naming import count_bytes, name_element, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.pointers import accessed_through
from gpulib.emulator.program import Program
from gpulib.emulator.values import UNSIGNED, Lane, Value, at, cast, unsigned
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
        self.run = batch.run
        self.may_copy_words = False  # a whole word that nothing wrote may be a harmless copy
        self.copies: set[Region] = set()  # these were given values that may be copied
        self.results: set[Region] = set()  # and these, values that may not

    @cached_property
    def has_structs(self) -> bool:
        """Whether an argument is an array of structs, whose members need not all be set."""
        return any(argument.has_members for argument in self.run.describe(0, 1 << 63))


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
    is_copyable = _is_copyable(batch, access, is_awaited=copy is not None)
    guesses = np.where(is_copyable, undefined.copyable(dtype), undefined.arbitrary(dtype))
    return [
        cast(unsigned(value) & ~gap | guesses & gap, site.dtype) if gap.any() else value
        for value, gap in zip(values, gaps, strict=True)
    ]


def _is_copyable(batch: Batch, access: MemoryAccess, is_awaited: bool) -> Value:
    """Whether the unwritten bits that a load found may go on, unchanged, into global memory."""
    region, passing = access.region, batch.state(Passing)
    holds_only_copies = not is_awaited and region not in passing.results
    if region.space not in ("shared", "local") or holds_only_copies and passing.has_structs:
        passing.may_copy_words = True
        return np.True_
    if holds_only_copies and region in passing.copies:
        return np.True_
    # A cast can hide a struct. But padding is shorter than the variable's alignment, so an aligned
    # stretch of that length always holds a byte of a member.
    align = min(region.align, 16)
    if region in passing.results:
        align = min(align, access.site.dtype.itemsize)
    stretches = region.written.reshape(len(region.written), -1, align)
    copy = batch.copy_seen(region) if len(stretches) > 1 else 0
    first, count = access.offsets // align, max(access.site.width // align, 1)
    return reduce(and_, (stretches[copy, first + n].max(axis=-1) == 255 for n in range(count)))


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
    changed = ((guesses ^ undefined.copyable(guesses.dtype)) & unknown).any(axis=0)
    is_result = access.lanes.where(changed).count > 0  # not by lane: adding 0 is no copy
    region, instruction = access.region, access.site.instruction
    passing = group.batch.state(Passing)
    if region.space in ("shared", "local"):
        if not is_result:
            passing.copies.add(region)
        elif instruction.name != "cp":  # which only stands in for what it has yet to deliver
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
