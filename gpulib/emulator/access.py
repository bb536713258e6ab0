"""Loads, stores and atomics: their steps, and what observers see of them.

Each is held to the allocation that its address came from.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.batch import Batch, running_group
from gpulib.emulator.code import Code
from gpulib.emulator.engine import transfer
from gpulib.emulator.engine.machine import SPACE_BITS, Operand, Span
from gpulib.emulator.engine.transfer import PART_BYTES
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP, ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS, Region
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.undefined import first_guess
from gpulib.emulator.values import BOOL, I64, U8, U32, Lanes, Value, address_of, at, lazy


class AccessSite(NamedTuple):
    """What is known of an access before it runs."""

    instruction: Instruction
    space: str  # "" for a generic address
    dtype: np.dtype
    elements: int = 1  # in a vector
    strength: str = "plain"  # or "volatile", or "atomic"
    used: tuple[int, ...] | None = None  # a vector's elements that are used, if not all are
    scope: str = "gpu"  # the threads for which it is atomic: "cta", "gpu" or "sys"
    releases: bool = False
    is_barrier: bool = False  # it is to an mbarrier

    @property
    def width(self) -> int:
        return self.dtype.itemsize * self.elements


@dataclass(eq=False)
class Transfer:
    """An access in the code. An atomic both reads and writes."""

    site: AccessSite
    reads: bool
    writes: bool
    registers: list[Operand]  # one for each element; an atomic's operands
    found: Operand | None = None  # what an atomic found
    looks: bool = False  # it is a load, or an atomic whose result is used
    reserves: bool = False  # it stands in for an asynchronous store, and leaves nothing defined
    kept: dict[object, Any] = field(default_factory=dict)  # by the checks, between their steps

    def accesses(self, group: Group) -> list[MemoryAccess]:
        """While its steps run."""
        return group.batch.state(_Latest).of(self, group)

    def tell(self, code: Code, cls: Any, event: str) -> None:
        def call(observer: Any, group: Group) -> None:
            for access in self.accesses(group):
                if access.region.space in cls.spaces:
                    getattr(observer, event)(group, access)

        spaces = sum(SPACE_BITS[space] for space in cls.spaces)
        if spaces & transfer.spaces_for(self.site.space, self.writes):
            code.tell(cls, call, spaces)


@dataclass(eq=False)
class MemoryAccess:
    """The lanes of one instruction that reach one region. It is of no use after its event."""

    group: Group
    transfer: Transfer
    span: Span

    def __post_init__(self) -> None:
        self.batch, self.site, self.region = self.group.batch, self.transfer.site, self.span.region
        self.reads, self.writes = self.transfer.reads, self.transfer.writes

    @lazy
    def _gathered(self) -> tuple[np.ndarray, np.ndarray]:
        return transfer.gather(self.batch.machine, self.span)

    @lazy
    def offsets(self) -> Value:
        """In bytes. They are within the region in every lane, active or not."""
        return self._gathered[0]

    @lazy
    def lanes(self) -> Lanes:
        return self.batch.lanes_of(self._gathered[1])

    @property
    def guesses(self) -> list[Value]:
        """What a store stores, or an atomic's operands, with any guesses."""
        return [self.group.get(one, self.site.dtype) for one in self.transfer.registers]

    @property
    def values(self) -> list[Value]:
        """A store's or a load's, one for each element; an atomic's operands."""
        return list(map(first_guess, self.guesses)) if self.writes else self.peek()

    @property
    def found(self) -> Value:
        """After an atomic, what each lane found."""
        assert self.transfer.found
        return self.group.plain(self.transfer.found, self.site.dtype)

    def index_in(self, table: np.ndarray) -> Value:
        """Each lane's first element. The table has a row for each copy, or one for them all."""
        copy = self.batch.copy_seen(self.region) if len(table) > 1 else 0
        start = copy * self.region.data.shape[1]
        return self.offsets + start >> self.site.dtype.itemsize.bit_length() - 1

    def flat_index(self) -> np.ndarray:
        return self.lanes.pick(self.index_in(self.region.data))

    def peek(self, table: np.ndarray | None = None) -> list[Value]:
        """What these addresses hold now: in memory, or in a shadow table of the same layout."""
        if table is None:
            table = self.region.data.view(self.site.dtype)
        index = self.index_in(table)
        return [table.take(index + n, mode="clip") for n in range(self.site.elements)]

    def scatter(self, table: np.ndarray, values: list[Value]) -> None:
        """Store into a shadow table of the memory's layout."""
        index = self.flat_index()
        for element, value in enumerate(values):
            table.ravel()[element:][index] = self.lanes.pick(value)


class _Latest:
    """A batch's latest access, which several observers may ask for."""

    def __init__(self, batch: Batch) -> None:
        self.number, self.accesses = -1, list[MemoryAccess]()

    def of(self, transfer: Transfer, group: Group) -> list[MemoryAccess]:
        m, run = group.batch.machine, group.batch.run
        if self.number != m.accesses:
            first = (m.parts - address_of(m.array("parts"))) // PART_BYTES
            spans = m.array("parts")[first : first + m.part_count, 0]  # a `Part`'s first field
            is_one = spans.tobytes() == spans[:1].tobytes() * len(spans)
            distinct = dict.fromkeys((spans[:1] if is_one else spans).tolist())
            self.accesses = [MemoryAccess(group, transfer, run.span_at(one)) for one in distinct]
            self.number = m.accesses
        return self.accesses


class StrayAccess(NamedTuple):
    """An access that is out of bounds, misaligned or forbidden in the first of `lanes`."""

    site: AccessSite
    writes: bool
    region: Region | None  # that its address came from
    base: int  # the region's, in the same kind of address
    addresses: Value
    lanes: Lanes


class Pointer(NamedTuple):
    base: Operand
    offset: int = 0
    guard: Operand | None = None  # only the lanes in which it holds take part


def find_region(batch: Batch, address: int, space: str = "") -> tuple[Region | None, int]:
    """The region that an address came from, and its base in the same kind of address."""
    if space not in ON_CHIP and address >> WINDOW_BITS != ON_CHIP_WINDOW >> WINDOW_BITS:
        region = batch.heap.find(address)
        return region, region.base if region else 0
    origin = 0 if space in ON_CHIP else ON_CHIP_WINDOW
    region = batch.on_chip.get(address - origin >> ON_CHIP_BITS)
    return region, origin + region.base if region else 0


def locate(code: Code, site: AccessSite, pointer: Pointer, writes: bool) -> None:
    base, offset, guard = pointer

    def missed(run: KernelRun) -> None:
        m = run.machine
        if site.space in ON_CHIP or not run.bind(run.module.heap.find(m.missed_address)):
            group, (row, thread) = running_group(run), divmod(m.missed, 32 * m.block_warps)
            lanes = group.lanes.where(group.batch.lane_numbers >= row * m.threads + thread)
            if guard:
                lanes = lanes.where(group.plain(guard, BOOL))
            addresses = group.plain(base, I64 if base.size == 8 else U32)
            found = find_region(group.batch, m.missed_address, site.space)
            stray = StrayAccess(site, writes, *found, addresses.astype(I64) + offset, lanes)
            run.observers.stray_access(group, stray)
            raise AssertionError("no observer stopped a stray access")

    def require(group: Group) -> None:
        if guard:
            group = group.part(group.lanes.where(group.plain(guard, BOOL)))
        group.require(site.instruction, group.get(base), "an address")

    code.add(
        transfer.locate,
        offset,
        transfer.spaces_for(site.space, writes),
        code.memo_for(base) if site.space == "shared" and not guard else 0,
        sources=[base, guard] if guard else [base],
        setup=missed,
        on_doubt=require,
        size=base.size,
        width=site.width,
        space={"const": "global", "param": "shared"}.get(site.space, site.space),
        guarded=bool(guard),
    )


def _add(
    code: Code, one: Transfer, pointer: Pointer, function: Callable[..., Any], **options: Any
) -> None:
    first = len(code.notes)
    locate(code, one.site, pointer, one.writes)
    code.hook("steps_before_access", one)
    code.add(function, **options)
    code.hook("steps_after_access", one)
    for note in code.notes[first:]:
        note.start = code.notes[first]


def load(code: Code, site: AccessSite, pointer: Pointer, targets: list[Operand]) -> None:
    """Here and below, the registers have the size of the site's type."""
    one, size = Transfer(site, True, False, targets, looks=True), site.dtype.itemsize
    _add(code, one, pointer, transfer.move_in, results=targets, size=size, elements=len(targets))


def store(
    code: Code, site: AccessSite, pointer: Pointer, values: list[Operand], reserves: bool = False
) -> None:
    one, size = Transfer(site, False, True, values, reserves=reserves), site.dtype.itemsize
    _add(code, one, pointer, transfer.move_out, sources=values, size=size, elements=len(values))


def update(
    code: Code,
    site: AccessSite,
    pointer: Pointer,
    function: Callable[..., Value],
    operands: list[Operand],
    looks: bool,
    reads: bool = True,
) -> Operand:
    """An atomic that leaves `function(span, old, *operands)`. Gives what each lane found."""
    found = code.temporary(site.dtype.itemsize)
    calculation = code.calculation(function, [found], [(one, site.dtype) for one in operands])
    one = Transfer(site, reads, True, operands, found, looks)
    options = {"results": [found], "sources": operands, "calculation": calculation}
    _add(code, one, pointer, transfer.update, **options)
    return found


def load_now(group: Group, site: AccessSite, addresses: Value) -> Value:
    """For a step in Python: load one value, with every check."""
    code = group.batch.run.code

    def emit() -> tuple[Operand, Operand]:
        pointer, result = code.temporary(8), code.temporary(site.dtype.itemsize)
        load(code, site, Pointer(pointer), [result])
        return pointer, result

    group.put(group.prepare(site, emit)[0], addresses)
    return group.get(group.call(site, emit)[1], site.dtype)


def read_string(group: Group, instruction: Instruction, address: int) -> str:
    """The C string at `address`, as the group's first lane sees it."""
    region, base = find_region(group.batch, address)
    text = b""
    if region and region.skip <= address - base < region.size:
        row = at(group.batch.copy_seen(region), group.lanes.first)
        rest = region.data[row, address - base : region.size][: 1 << 20].tobytes()
        text, ends, _ = rest.partition(b"\0")
        if ends:
            return text.decode(errors="replace")
    load_now(group, AccessSite(instruction, "", U8), np.int64(address + len(text)))  # it faults
    return text.decode(errors="replace")
