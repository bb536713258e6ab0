"""Moving data: between registers, to and from memory, and between address spaces."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import ON_CHIP, Site
from gpulib.emulator.checks.idioms import starts_swap, watches_flag
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS
from gpulib.emulator.program import Program, Registers, Step, Unsupported, rule
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import (
    DTYPES,
    I64,
    SIGNED,
    U64,
    Value,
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
            values = np.frombuffer(group.batch.launch.parameters, site.dtype, site.elements, start)
            for element, (slot, size) in enumerate(targets):
                registers[slot] = resize(values[element], size)

        return load_argument
    if site.strength == "volatile" and watches_flag(program, item) or starts_swap(program, item):
        site = site._replace(strength="atomic")
    if site.space == "param" and not program.function.is_kernel:
        site = site._replace(space="local")
    used = tuple(element for element, name in enumerate(names) if name in program.read)
    if 0 < len(used) < len(names):
        site = site._replace(used=used)
    pointer = program.source(base, I64)

    def step(registers: Registers, group: Group) -> None:
        values = access.load(group, site, registers[pointer], offset)
        for element, (slot, size) in enumerate(targets):
            registers[slot] = resize(values[element], size)
        if site.strength == "atomic":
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


@rule("createpolicy", f"fractional range cvt L2 {SPACES} {HINTS}")
def cache_policy(program: Program, item: Instruction) -> Step:
    return move(program, Instruction("mov.b64", [item.operands[0], "0"]))


@rule("prefetch prefetchu applypriority discard nanosleep pmevent", f"L1 L2 mask {SPACES} {HINTS}")
def no_effect(program: Program, item: Instruction) -> None:
    return None
