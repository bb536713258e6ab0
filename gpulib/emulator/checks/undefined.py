"""Values that stem from memory or registers that nothing wrote.

Loading such a value is no fault: compilers load early and wide, and structs have padding. The value
gets a leading axis of four guesses at what the memory held, and broadcasting carries them through
every instruction. It is a fault once the guesses disagree on something that matters.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpulib.emulator.checks.diagnosis import count_bytes, name_region
from gpulib.emulator.checks.idioms import copies_struct, sets_bit_field
from gpulib.emulator.memory import Region
from gpulib.emulator.ptx.parse import Address, Instruction
from gpulib.emulator.values import BOOL, U8, Lane, Lanes, Value, at, cast, unsigned
from gpulib.faults import Access, DeviceError

if TYPE_CHECKING:
    from gpulib.emulator.access import Site
    from gpulib.emulator.batch import Group

# Zero, NaN or -1, and huge numbers of either sign. Bytes that could be padding differ in the last.
GUESSES = np.array([0x00, 0xFF, 0x7F, 0xFE], U8)
PADDING = np.array([0x00, 0xFF, 0x7F, 0xFD], U8)


class Hole(NamedTuple):
    """Where undefined values came in: by a load or, without a region, by a shuffle."""

    lanes: Lanes
    line: int
    region: Region | None = None
    offsets: Value = None
    width: int = 0
    copy: Instruction | None = None  # a `cp.async` into the region that was still on its way


def _filled(guesses: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return guesses.repeat(dtype.itemsize).view(dtype).reshape(-1, 1, 1)


def never_written(dtype: np.dtype) -> Value:
    """A register's first value. Compilers store such registers into padding."""
    return arbitrary(BOOL) if dtype is BOOL else _filled(PADDING, dtype)


def arbitrary(dtype: np.dtype) -> Value:
    return _filled(GUESSES == 0xFF if dtype is BOOL else GUESSES, dtype)


def doubtful(value: Value) -> Value:
    """The lanes in which the guesses disagree."""
    if value.ndim < 3:
        return np.False_
    bits = unsigned(value)
    return (bits[1:] != bits[0]).any(axis=0)


def simplify(value: Value, lanes: Lanes) -> Value:
    """Drop the guesses, if they agree."""
    return value if value.ndim < 3 or lanes.where(doubtful(value)).count else value[0]


def require(group: Group, item: Instruction, value: Value, use: str) -> Value:
    """A value that is about to matter, without its guesses."""
    if value.ndim < 3:
        return value
    lanes = group.lanes.where(doubtful(value))
    if lanes.count:
        _report(group, item, lanes.first, use)
    return value[0]


def record(group: Group, item: Instruction, hole: Hole) -> None:
    holes = group.batch.holes.setdefault(item, [])
    holes[8:] = [*holes[8:][-7:], hole]  # the first few and the latest, however long a loop runs


def loaded(
    group: Group,
    site: Site,
    region: Region,
    offsets: Value,
    values: list[Value],
    gaps: list[Value],
    near_data: Value,
) -> list[Value]:
    """Put guesses into the bits of `values` that are set in `gaps`."""
    item, dtype = site.instruction, gaps[0].dtype
    lanes = group.lanes.where(reduce(or_, gaps) != 0)
    pending = (copy.site.instruction for copy in group.batch.state.get("copies", ()))
    copy = next((copy for copy in pending if copy in group.batch.carriers.get(region, ())), None)
    record(group, item, Hole(lanes, group.line(item), region, offsets, site.width, copy))
    guesses = arbitrary(dtype)
    if site.dtype.kind != "f" or site.elements > 1:
        padding = reduce(or_, (~gap for gap in gaps)) != 0  # it came with data
        if copies_struct(group.program, item):
            padding = near_data
        padding = padding | sets_bit_field(group.program, item)
        guesses = np.where(padding, never_written(dtype), guesses)
    return [
        cast(unsigned(value) & ~gap | guesses & gap, site.dtype) if gap.any() else value
        for value, gap in zip(values, gaps, strict=True)
    ]


def stored(
    group: Group, item: Instruction, region: Region, lanes: Lanes, values: list[Value]
) -> tuple[list[Value], list[Value]]:
    """What to store, and which of its bits count as written. Only padding may leave the chip."""
    marks = []
    for bits in map(unsigned, values):
        if not lanes.where(doubtful(bits)).count:
            marks.append(~bits.dtype.type(0))
            continue
        unknown = np.bitwise_or.reduce(bits ^ bits[0])
        if region.space not in ("shared", "local"):
            wrong = lanes.where(((bits ^ never_written(bits.dtype)) & unknown).any(axis=0))
            if wrong.count:
                _report(group, item, wrong.first, "a result in global memory")
        group.batch.carriers.setdefault(region, set()).add(item)
        marks.append(~unknown)
    return [value[0] if value.ndim == 3 else value for value in values], marks


def _feeding(group: Group, item: Instruction) -> tuple[set[Instruction], set[str]]:
    """The instructions and registers of this function whose values can flow into `item`."""
    effects = group.program.effects
    writers: dict[str, list[Instruction]] = {}
    for writer, (results, _) in effects.items():
        for name in results:
            writers.setdefault(name, []).append(writer)
    found, names, pending = {item}, set(), [item]
    while pending:
        reader = pending.pop()
        sources = effects[reader][1] if reader in effects else []
        names.update(sources)
        earlier = {writer for name in sources for writer in writers.get(name, [])}
        for hole in group.batch.holes.get(reader, []):
            earlier |= group.batch.carriers.get(hole.region, set())
        pending += earlier - found
        found |= earlier
    return found, names


def _report(group: Group, item: Instruction, lane: Lane, use: str) -> None:
    """Blame the load that brought the value in, and name the use as the other line."""
    batch = group.batch
    if batch.suspicion:
        return
    feeding, names = _feeding(group, item)
    unwritten = sorted(names & group.program.blocks[0].live)
    in_block = batch.owners["shared"] == lane[0]
    holes = [
        (source, hole)
        for source, listed in batch.holes.items()
        for hole in listed
        if (source in feeding or not unwritten) and hole.lanes.where(in_block).count
    ]
    if not holes:
        bases = [operand.base for operand in item.operands if isinstance(operand, Address)]
        culprits = [name.partition("@")[0] for name in [*bases, *unwritten] if name in unwritten]
        name = f" ({culprits[0]})" if culprits else ""
        message = f"{use} comes from a register{name} that was never written"
        raise group.fault("uninitialized_read", message, item, lane)
    _, hole = min(
        holes,
        key=lambda pair: (
            pair[0] not in feeding,
            pair[1].region in batch.carriers,
            pair[1].region not in batch.carriers and not at(pair[1].lanes.mask, lane),
        ),
    )
    if not at(hole.lanes.mask, lane):
        lane = hole.lanes.where(in_block).first
    line = group.line(item)
    other = batch.source_line(line) if line != hole.line else None
    effect = f"{use} depends on it" + (f" at line {line}" if other else "")
    if hole.region is None:
        message = f"a shuffle read from a lane that took no part in it, and {effect}"
        raise DeviceError(batch.fault("partial_warp", message, hole.line, lane, other_line=other))
    argument, what = name_region(batch, hole.region)
    offset = at(hole.offsets, lane)
    offsets = tuple(dict.fromkeys([offset, *hole.lanes.pick(hole.offsets).tolist()]))[:64]
    read = f"read {count_bytes(hole.width)} at byte {offset:,} of {what}"
    kind, message = "uninitialized_read", f"{read}, which was never written, and {effect}"
    if hole.copy:
        other = batch.source_line(group.line(hole.copy))
        kind, message = "race", f"{read} without waiting for the asynchronous copy that fills it"
    access = Access(hole.region.size, hole.width, offsets)
    fields = {"argument": argument, "other_line": other, "access": access}
    batch.suspicion = DeviceError(batch.fault(kind, message, hole.line, lane, **fields))
    if hole.copy or hole.region.space != "shared":
        raise batch.suspicion
