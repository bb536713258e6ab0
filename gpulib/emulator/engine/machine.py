"""The state of a batch: some blocks of a launch that run together.

Each warp has a frame of registers for each depth of calls. A register is a row of 32 lanes. The
threads that are running are all at one step, and `masks` has a bit for each.

A step's function takes the machine, the step and its settings. It goes on to the next step unless
it gives another, or stops to ask Python:

    def swap(m, step):
        for warp in running(m):
            a, b = (warp.read(operand(step, n), I32) for n in (0, 1))
            ...
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from math import prod
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from gpulib.emulator.memory import ON_CHIP_BITS, Region
from gpulib.emulator.native import (
    Record,
    Variable,
    as_flags,
    count,
    give,
    load,
    lowest_bit,
    record,
    skip_if,
    store,
    when,
)
from gpulib.emulator.values import I64, LANE, Lanes, by_warp, spread

State = TypeVar("State", bound="MachineState")

HUGE_PAGE, MAP_NORESERVE = 2 << 20, 0x4000
WHOLE = 0xFFFFFFFF  # a warp's mask
PLANES = 4  # copies of every frame; the others hold the guesses of `guesses.py`

# A slot has room for one register of each size. Threads that have parted may use one slot for
# different registers, so no two sizes may overlap. Nine cache lines spread the slots over a cache.
SLOT_BYTES = 576
PLACE_IN_SLOT = {8: 0, 4: 256, 2: 384, 1: 448}


class Operand(NamedTuple):
    """A row of 32 values of `size` bytes: a register, or a constant.

    A register's `word` is its place in the frame, plus its size. A constant's is its address.
    """

    word: int
    size: int

    @property
    def is_constant(self) -> bool:
        return not self.word & 31

    @classmethod
    def in_slot(cls, slot: int, size: int) -> Operand:
        return cls(slot * SLOT_BYTES + PLACE_IN_SLOT[size] + size, size)


class Request(IntEnum):
    """Why the machine code has stopped."""

    PYTHON = 0  # a step has work for Python
    SETUP = 1  # it lacks something, such as shadow memory, and will then try again
    DOUBT = 2  # an operand that matters is undefined
    TICK = 3  # time for Ctrl-C and the like
    PAUSE = 4  # the threads seem to wait for other blocks
    WAITS = 5  # no thread is ready, and Python must see whether some can meet
    END = 6


@record
class Step(Record):
    """Its settings follow it."""

    function: int
    next: int
    rank: int  # its basic block's: of the threads that can run, those of the lowest go first
    on_doubt: int  # see `guesses.py`
    results: int  # how many of its operands are; they come first
    count: int
    operands: int
    family: int  # threads that wait at steps of one family may be able to meet
    ends: int  # whether a thread that gets here has nothing left to do


@record
class Span(Record):
    """A region, as machine code sees it."""

    base: int
    low: int  # the first byte that may be used
    size: int
    space: int  # a bit of `SPACE_BITS`
    data: int
    extent: int  # of all its copies
    block_pitch: int  # bytes between the copies of a shared or a local variable
    thread_pitch: int
    written: int
    known: int  # for each block's copy, the offset up to which it is known to be all written
    is_aliased: int  # in a cluster, other spans change its bytes, so `known` is of no use
    row_mask: int  # all ones if `known` has an entry for each block, or else 0
    stored: int
    shadow: int  # the race check's
    kept: int  # the rewind's
    # The precision check's: three planes like `data`, the bytes for which they are up to date, and
    # whether the launch has written here.
    error: int
    blame: int
    rest: int
    shadow_from: int
    shadow_to: int
    has_results: int
    # The footprint's.
    read_from: int
    read_to: int
    read_comb: int
    written_from: int
    written_to: int
    written_comb: int
    touched: int
    ways: int
    lowest: int
    highest: int

    region: Region
    kept_for: dict[object, Any]  # what the fields of a check point at

    @classmethod
    def of(cls, region: Region, threads: int = 0) -> Span:
        data, space = region.host_address, SPACE_BITS[region.space]
        span = cls(region.base, region.skip, region.size, space, data)
        span.region, span.kept_for = region, {}
        span.extent = region.size if len(region.data) == 1 else region.data.size
        if region.space in ("shared", "local") and not region.view_of:
            pitch = region.data.shape[1]
            span.thread_pitch = pitch if region.space == "local" else 0
            span.block_pitch = span.thread_pitch * threads or pitch
        if region.written is not None:
            span.refresh()
        return span

    def refresh(self) -> None:
        """Call after Python has changed which bytes are written."""
        written = self.region.written
        if written is not None or self.written:
            self.point("written", written)
            copies = len(self.region.data) if self.space == SPACE_BITS["shared"] else 1
            self.point("known", np.zeros(copies, I64))
            self.row_mask = -(copies > 1)


SPACE_BITS = {"global": 1, "host": 2, "const": 4, "shared": 8, "local": 16, "param": 32}


@record
class Launch(Record):
    """What all batches of a launch share."""

    parameters: int
    grid_x: int
    grid_y: int
    grid_z: int
    block_count: int
    cluster_x: int  # the blocks of a cluster
    cluster_y: int
    cluster_z: int
    blocks: int  # the numbers of those to run, or 0 for all in turn
    dynamic_shared: int
    total_shared: int
    workspace: int  # where `grid.sync()` counts
    spans: int  # a hash table of the regions in use, by their windows
    span_mask: int
    awake: int  # a bit for each observer that wants its events
    fuel: int  # about how many steps, for one warp each, until the next tick
    shuffles: int  # whether warps run in a random order
    seed: int


@record
class Machine(Record):
    launch: int
    step: int  # at which it stopped
    resume: int
    request: int
    excused: int  # a step whose undefined operand Python has dealt with

    # The blocks. A row is one of them.
    first: int  # how many blocks of the launch started before these
    limit: int  # it goes on to further blocks by itself, up to this many
    rows: int
    capacity: int  # in rows
    threads: int  # in a block
    block_warps: int
    warps: int
    row_of: int  # each warp's
    block_index: int  # [row, axis]
    block_size: int  # [axis]
    thread_index: int  # [axis, thread], as 32-bit numbers
    full: int  # each warp's mask at the start
    on_chip: int  # the spans of shared and local variables, by their windows
    windows: int
    states: int  # see `MachineState`
    start: int  # the first step of the batch that Python has given it
    restart: int  # that of any batch but its first of a launch

    # The registers.
    registers: int
    warp_bytes: int
    frame_bytes: int
    plane_bytes: int
    doubts: int  # how many registers have guesses
    has_guesses: int  # a byte for each, by its place among a warp's frames

    # The threads.
    depth: int
    masks: int  # of those that are running
    active: int  # the warps that have any
    active_count: int
    living: int
    queue: int  # the others: see `control.py`
    queued: int
    is_aside: int  # side code is running, maybe for only some of the threads
    lowest: int
    focus: int
    barriers: int  # how many each warp has passed, if warps run in a random order
    progress: int
    in_step: int  # no threads have yet been let past others that were behind them
    may_pause: int
    spins: int
    spin_count: int

    # The access that is under way: see `transfer.py`.
    parts: int
    part_count: int
    fresh_parts: int  # room for any access. Each memo has a part for each warp, just before it
    memos: int  # how many parts each holds
    memo_count: int
    accesses: int  # how many there have been
    cursor: int
    missed: int  # for a `SETUP` request: the lane or the span that lacks something
    missed_address: int

    # Only Python has these.
    placed: dict[object, Region]  # shared and local variables, and parameters
    spans: dict[int, Span]  # theirs, by address
    kept: dict[type[MachineState], Any]
    queued_masks: np.ndarray  # [entry, warp]
    is_spoilt = False  # no later launch may use it
    batch: Any  # what stands for these blocks in Python, once anything has needed that

    def state(self, kind: type[State]) -> State:
        if kind not in self.kept:
            state = self.kept[kind] = kind.make(self)
            self.array("states")[MachineState.kinds.index(kind)] = state.address
        return self.kept[kind]

    def place(self, key: object, region: Region) -> None:
        window, span = region.base >> ON_CHIP_BITS, Span.of(region, self.threads)
        self.placed[key], self.spans[span.address] = region, span
        self.array("on_chip")[window], self.windows = span.address, max(self.windows, window + 1)

    def masks_of(self, lanes: Lanes) -> np.ndarray:
        if lanes.full:
            return self.array("full")[: self.warps].copy()
        flags = np.ascontiguousarray(by_warp(spread(lanes.mask, lanes.shape), self.threads))
        return np.packbits(flags, bitorder="little").view(np.uint32).astype(I64)

    def run_only(self, masks: np.ndarray) -> None:
        active = masks.nonzero()[0]
        self.array("masks")[: len(masks)] = masks
        self.array("active")[: len(active)], self.active_count = active, len(active)


class MachineState(Record):
    """What an instruction or a check keeps for each batch. A subclass is a `@record`."""

    kinds: ClassVar[list[type[MachineState]]] = []

    def __init_subclass__(cls) -> None:
        MachineState.kinds.append(cls)

    @classmethod
    def make(cls, machine: Machine) -> Self:
        """One for a new machine, which will run many batches, of many launches."""
        return cls()

    @classmethod
    def reset(cls, m: Any) -> None:
        """Machine code for the start of each batch."""

    @classmethod
    def of(cls, m: Any) -> Any:
        """In machine code."""
        return cls.at(m.states[MachineState.kinds.index(cls)])


def untouched(shape: Any, dtype: np.dtype = I64, in_huge_pages: bool = False) -> np.ndarray:
    """Zeros of which few may be used. The system supplies only those pages."""
    nbytes = (shape if isinstance(shape, int) else prod(shape)) * dtype.itemsize
    if nbytes < (HUGE_PAGE if in_huge_pages else 1 << 16):
        return np.zeros(shape, dtype)
    # Linux aligns only a whole number of huge pages.
    length = -(-nbytes // HUGE_PAGE) * HUGE_PAGE if in_huge_pages else nbytes
    memory = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
    if in_huge_pages:
        with suppress(OSError):  # Linux may be built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, nbytes // dtype.itemsize).reshape(shape)


# What follows is for steps' functions.


def operand(step: Any, position: Any) -> Any:
    return step.operands[position]


class Row(NamedTuple):
    """An operand's word, taken apart. A step does that once, and not for each warp."""

    start: Any
    of_frame: Any  # all ones for a register, and 0 for a constant

    @classmethod
    def of(cls, word: Any) -> Row:
        if isinstance(word, Row):
            return word
        return cls(word & ~31, np.where(word & 31 == 0, 0, np.int64(-1)))


class Operands(NamedTuple):
    """Stands for a step, to `operand`."""

    operands: list[Any]

    @classmethod
    def of(cls, step: Any, count: int) -> Operands:
        return cls([Row.of(operand(step, position)) for position in range(count)])


def row_address(frame: Any, word: Any) -> Any:
    start, of_frame = Row.of(word)
    return start + (frame & of_frame)


class Warp:
    """One with running threads."""

    lanes = 32  # of the values that it reads
    lane: Any = LANE

    def __init__(self, m: Any, number: Any, frame: Any, mask: Any, living: Any = None) -> None:
        self.m, self.number, self.frame, self.mask = m, number, frame, mask
        self.living = m.living if living is None else living

    @property
    def row(self) -> Any:
        return self.m.row_of[self.number]

    @property
    def first_thread(self) -> Any:
        return 32 * (self.number - self.row * self.m.block_warps)

    def lanes_from(self, address: Any, dtype: np.dtype) -> Any:
        """A value for each lane, from a row in memory."""
        return load(address, dtype, 32)

    def read(self, word: Any, dtype: np.dtype) -> Any:
        return load(row_address(self.frame, word), dtype, 32)

    def read_first(self, word: Any, dtype: np.dtype) -> Any:
        """The first running lane's value."""
        return load(row_address(self.frame, word) + dtype.itemsize * lowest_bit(self.mask), dtype)

    def write(self, word: Any, value: Any) -> None:
        """`value` has the register's size, and 32 lanes."""
        address, whole = self.frame + Row.of(word).start, Variable(value)
        with when(self.mask != self.living[self.number]):
            whole.set(np.where(as_flags(self.mask), value, load(address, value.dtype, 32)))
        store(address, whole)


def frame_of(m: Any, warp: Any) -> Any:
    return m.registers + m.depth * m.frame_bytes + warp * m.warp_bytes


def warp_finder(m: Any) -> Callable[[Any, Any], Warp]:
    """Given a number and a mask. It reads the machine's fields once, and not for each warp."""
    frames, warp_bytes, living = frame_of(m, 0), m.warp_bytes, m.living
    return lambda number, mask: Warp(m, number, frames + number * warp_bytes, mask, living)


def running(m: Any) -> Iterator[Warp]:
    find_warp, active, masks = warp_finder(m), m.active, m.masks
    for position in count(m.active_count):
        number = active[position]
        yield find_warp(number, masks[number])


def running_rows(m: Any) -> Iterator[Any]:
    is_all, last = m.active_count == m.warps, Variable(-1)
    for position in count(m.active_count, 0, np.where(is_all, m.block_warps, 1)):
        row = m.row_of[m.active[position]]
        skip_if(row == last)
        last.set(row)
        yield row


def warps_in(m: Any, row: Any) -> Iterator[Any]:
    return count((row + 1) * m.block_warps, row * m.block_warps)


def ask(m: Any, step: Any, request: Request = Request.PYTHON, resume: Any = None) -> None:
    """Stop for Python. Then go on with the next step or, after `SETUP`, with this one again."""
    if resume is None:
        resume = step.address if request is Request.SETUP else step.next
    m.step, m.request, m.resume = step.address, int(request), resume
    give(0)
