"""Moving data: between registers, to and from memory, and between address spaces."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import ON_CHIP, Site
from gpulib.emulator.lowering import listed
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS
from gpulib.emulator.program import Program, Registers, Step, Unsupported, rule
from gpulib.emulator.syntax import Instruction, integer
from gpulib.emulator.undefined import require
from gpulib.emulator.values import (
    BOOL,
    DTYPES,
    I32,
    I64,
    SIGNED,
    U8,
    U32,
    U64,
    Lanes,
    Value,
    choose,
    join,
    resize,
    split,
    unsigned,
)

if TYPE_CHECKING:
    from gpulib.emulator.batch import Group

SPACES = "global shared shared::cta local const param"
SCOPES = "cta gpu sys relaxed acquire release acq_rel"
HINTS = r"ca cg cs lu cv wb wt nc L1::\w+ L2::\w+"  # for caches, which the emulator has none of
CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")


def space_of(item: Instruction) -> str:
    return item.which(*SPACES.split()).removesuffix("::cta")


@rule("mov")
def move(program: Program, item: Instruction) -> Step:
    target, source = item.operands
    dtype = DTYPES[item.types[0]]
    if isinstance(target, list) and len(target) > 1:
        return program.compute(item, lambda whole: split(whole, len(target)), dtype)
    if isinstance(source, list) and len(source) > 1:
        return program.compute(item, join, *[SIGNED[dtype.itemsize // len(source)]] * len(source))
    (target,), (source,) = listed(target), listed(source)
    out = program.target(target)
    if source in CLOCKS:

        def tell_time(registers: Registers, group: Group) -> None:
            registers[out] = resize(np.int64(time.monotonic_ns()), dtype.itemsize)

        return tell_time
    slot = program.source(source, dtype)

    def step(registers: Registers, group: Group) -> None:
        registers[out] = registers[slot]

    return step


@rule("getparam")
def get_parameter(program: Program, item: Instruction) -> Step:
    dtype, size = DTYPES[item.types[0]], program.size(item.operands[0])
    part = dtype if dtype.kind != "f" else SIGNED[dtype.itemsize]
    return program.compute(item, lambda word, n: resize((word >> n).astype(part), size), U64, U64)


@rule("setparam")
def set_parameter(program: Program, item: Instruction) -> Step:
    dtype = DTYPES[item.types[0]]
    mask = np.uint64(256**dtype.itemsize - 1)

    def insert(word: Value, value: Value, shift: Value) -> Value:
        return word & ~(mask << shift) | unsigned(value).astype(U64) << shift

    return program.compute(item, insert, U64, dtype, U64)


@rule("cvta", f"to {SPACES}")
def convert_address(program: Program, item: Instruction) -> Step:
    if item.types != ("u64",):
        raise Unsupported
    if space_of(item) not in ON_CHIP:
        return move(program, item)
    origin = np.int64(-ON_CHIP_WINDOW if item.has("to") else ON_CHIP_WINDOW)
    return program.compute(item, lambda address: address + origin, I64)


@rule("isspacep", SPACES)
def is_in_space(program: Program, item: Instruction) -> Step:
    space, read = space_of(item), program.reader(item.operands[1], I64)
    out = program.target(item.operands[0])

    def step(registers: Registers, group: Group) -> None:
        address, batch = read(registers), group.batch
        if space in ON_CHIP:
            windows = [n for n, region in batch.on_chip.items() if region.space == space]
            inside = np.isin(address - ON_CHIP_WINDOW >> ON_CHIP_BITS, windows)
        else:
            variables = program.module.regions.values()
            constants = [v.base >> WINDOW_BITS for v in variables if v.space == "const"]
            inside = np.isin(address >> WINDOW_BITS, constants)
            if space == "global":
                inside = ~inside & (address >> WINDOW_BITS != ON_CHIP_WINDOW >> WINDOW_BITS)
        registers[out] = inside

    return step


def _site(item: Instruction, count: int) -> Site:
    dtype = DTYPES[item.types[0]]
    strength = "atomic" if item.which("relaxed", "acquire", "release") else "plain"
    return Site(item, space_of(item), dtype, count, item.which("volatile") or strength)


@rule("ld ldu", f"v2 v4 weak volatile {SPACES} {SCOPES} {HINTS}")
def load(program: Program, item: Instruction) -> Step:
    names, (base, offset) = listed(item.operands[0]), item.operands[1]
    site = _site(item, len(names))
    targets = [(program.target(name), program.size(name) or site.dtype.itemsize) for name in names]
    if site.dtype.kind == "u" and all(size == site.dtype.itemsize for _, size in targets):
        site = site._replace(dtype=SIGNED[site.dtype.itemsize])
    if item.types[0][0] == "b" and targets[0][1] > site.dtype.itemsize:
        site = site._replace(dtype=DTYPES["u" + item.types[0][1:]])
    if site.space == "param" and base in program.function.offsets:
        start = program.function.offsets[base] + offset

        def load_argument(registers: Registers, group: Group) -> None:
            values = np.frombuffer(group.batch.launch.parameters, site.dtype, site.count, start)
            for element, (slot, size) in enumerate(targets):
                registers[slot] = resize(values[element], size)

        return load_argument
    if site.space == "param" and not program.function.is_kernel:
        site = site._replace(space="local")
    pointer = program.source(base, I64)

    def step(registers: Registers, group: Group) -> None:
        values = access.load(group, site, registers[pointer], offset)
        for element, (slot, size) in enumerate(targets):
            registers[slot] = resize(values[element], size)
        if site.strength != "plain":
            group.batch.order.happen("acquire", group.lanes)

    return step


@rule("st", f"v2 v4 weak volatile {SPACES} {SCOPES} {HINTS}")
def store(program: Program, item: Instruction) -> Step:
    (base, offset), names = item.operands[0], listed(item.operands[1])
    site, pointer = _site(item, len(names)), program.source(base, I64)
    readers = [program.reader(name, site.dtype) for name in names]

    def step(registers: Registers, group: Group) -> None:
        if item.has("release"):
            group.batch.order.happen("release", group.lanes)
        access.store(group, site, registers[pointer], offset, [read(registers) for read in readers])

    return step


@rule("membar fence", f"gl sc {SCOPES}")
def fence(program: Program, item: Instruction) -> Step:
    return lambda registers, group: group.batch.order.happen("release", group.lanes)


@rule("prefetch prefetchu nanosleep pmevent", f"L1 L2 mask {SPACES} {HINTS}")
def no_effect(program: Program, item: Instruction) -> None:
    return None


@dataclass
class Copy:
    """A `cp.async` on its way. It lands when it is waited for, so a missing wait shows."""

    site: Site
    lanes: Lanes
    address: Value
    words: list[Value]
    commits: Value  # how many groups each thread had committed before it


def _land(group: Group, keep: int) -> None:
    """Finish each thread's copies, but for those in its `keep` latest groups."""
    state = group.batch.state
    for copy in state.get("copies", []):
        due = group.lanes.mask & (copy.commits < state.get("commits", np.int32(0)) - keep)
        lanes = copy.lanes.where(due)
        if lanes.count:
            access.store(group.part(lanes), copy.site, copy.address, 0, copy.words)
            copy.lanes = copy.lanes.where(~due)
    state["copies"] = [copy for copy in state.get("copies", []) if copy.lanes.count]


def _fetch(group: Group, site: Site, address: Value, length: Value) -> list[Value]:
    """The first `length` bytes at an address, and zeros after them."""
    words = [np.int32(0)] * site.count
    whole = group.lanes.where(length >= site.width)
    if whole.count:
        loaded = access.load(group.part(whole), site, address)
        words = [choose(whole.mask, word, np.int32(0)) for word in loaded]
    for byte in range(site.width - 1 if whole.count < group.lanes.count else 0):
        lanes = group.lanes.where((length > byte) & (length < site.width))
        if not lanes.count:
            break
        (octet,) = access.load(
            group.part(lanes), Site(site.instruction, "global", U8), address, byte
        )
        words[byte // 4] = words[byte // 4] | (octet * lanes.mask).astype(I32) << 8 * (byte % 4)
    return words


@rule("cp", f"async commit_group wait_group wait_all {SPACES} {HINTS}")
def copy_async(program: Program, item: Instruction) -> Step:
    def commit(registers: Registers, group: Group) -> None:
        state = group.batch.state
        state["commits"] = state.get("commits", np.int32(0)) + group.lanes.mask

    if item.has("commit_group"):
        return commit
    if item.which("wait_group", "wait_all"):
        keep = integer(item.operands[0]) if item.operands else -1
        return lambda registers, group: _land(group, keep)
    target, source, width, *rest = item.operands[: -1 if item.has("L2::cache_hint") else None]
    into, out_of = (Site(item, space, I32, integer(width) // 4) for space in ("shared", "global"))
    to, origin = program.source(target.base, I64), program.source(source.base, I64)
    skips = bool(rest) and program.body.registers.get(rest[0].lstrip("!")) == "pred"
    read_length = program.reader(rest[0] if rest else width, BOOL if skips else U32)

    def step(registers: Registers, group: Group) -> None:
        length = read_length(registers)
        length = ~length * np.uint32(into.width) if skips else length
        length = require(group, item, length, "the size of a copy")
        words = _fetch(group, out_of, registers[origin] + source.offset, length)
        address, state = registers[to] + target.offset, group.batch.state
        access.locate(group, into, address, 0, True)
        copy = Copy(into, group.lanes, address, words, state.get("commits", np.int32(0)))
        state.setdefault("copies", []).append(copy)

    return step
