"""Moving data: between registers, to and from memory, and between address spaces."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import ON_CHIP, AccessSite
from gpulib.emulator.memory import ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS
from gpulib.emulator.program import Action, Program, Registers, Unsupported, rule
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction, malformed
from gpulib.emulator.special import CLOCKS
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
    from gpulib.emulator.group import Group

SPACES = "global shared shared::cta local const param"
SCOPES = "cta gpu sys relaxed acquire release acq_rel"
HINTS = r"ca cg cs lu cv wb wt nc L1::\w+ L2::\w+"  # for caches, which the emulator has none of


def space_of(instruction: Instruction) -> str:
    return instruction.which(*SPACES.split()).removesuffix("::cta")


@rule("mov")
def move(program: Program, instruction: Instruction) -> Action:
    target, source = instruction.operands
    kind, dtype = instruction.types[0], DTYPES[instruction.types[0]]
    for operand, is_result in ((target, True), (source, False)):
        names = listed(operand)
        if len(names) > 1 and (len(names) not in (2, 4) or dtype.itemsize < len(names)):
            raise malformed(instruction, f"cannot be cut into {len(names)} parts")
        part = kind if len(names) == 1 else f"b{8 * dtype.itemsize // len(names)}"
        program.expect(instruction, names, part, is_result)
    if isinstance(target, list) and isinstance(source, list):
        raise Unsupported
    if isinstance(target, list):
        return program.compute(instruction, lambda whole: split(whole, len(target)), dtype)
    if isinstance(source, list):
        return program.compute(
            instruction, join, *[SIGNED[dtype.itemsize // len(source)]] * len(source)
        )
    if source.startswith("!"):
        return program.compute(instruction, lambda value: value, dtype)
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
def get_parameter(program: Program, instruction: Instruction) -> Action:
    dtype, size = DTYPES[instruction.types[0]], program.size(instruction.operands[0])
    part = dtype if dtype.kind != "f" else SIGNED[dtype.itemsize]
    return program.compute(
        instruction, lambda word, n: resize((word >> n).astype(part), size), U64, U64
    )


@rule("setparam")
def set_parameter(program: Program, instruction: Instruction) -> Action:
    dtype = DTYPES[instruction.types[0]]
    mask = np.uint64(256**dtype.itemsize - 1)

    def insert(word: Value, value: Value, shift: Value) -> Value:
        return word & ~(mask << shift) | unsigned(value).astype(U64) << shift

    return program.compute(instruction, insert, U64, dtype, U64)


@rule("cvta", f"to {SPACES}")
def convert_address(program: Program, instruction: Instruction) -> Action:
    if instruction.types != ("u64",):
        raise Unsupported
    if space_of(instruction) not in ON_CHIP:
        return move(program, instruction)
    origin = np.int64(-ON_CHIP_WINDOW if instruction.has("to") else ON_CHIP_WINDOW)
    return program.compute(instruction, lambda address: address + origin, I64)


@rule("isspacep", SPACES)
def is_in_space(program: Program, instruction: Instruction) -> Action:
    space, read = space_of(instruction), program.reader(instruction.operands[1], I64)
    out = program.target(instruction.operands[0])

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


def site_of(instruction: Instruction, dtype: np.dtype, count: int, strength: str) -> AccessSite:
    return AccessSite(
        instruction,
        space_of(instruction),
        dtype,
        count,
        strength,
        scope=instruction.which("cta", "sys") or "gpu",
        acquires=bool(instruction.which("acquire", "acq_rel")),
        releases=bool(instruction.which("release", "acq_rel")),
    )


def _site(instruction: Instruction, count: int) -> AccessSite:
    dtype = DTYPES[instruction.types[0]]
    strength = "atomic" if instruction.which("relaxed", "acquire", "release") else "plain"
    return site_of(instruction, dtype, count, instruction.which("volatile") or strength)


@rule("ld ldu", f"v2 v4 weak volatile {SPACES} {SCOPES} {HINTS}")
def load(program: Program, instruction: Instruction) -> Action:
    names, (base, offset) = listed(instruction.operands[0]), instruction.operands[1]
    site = _site(instruction, len(names))
    targets = [(program.target(name), program.size(name) or site.dtype.itemsize) for name in names]
    if site.dtype.kind == "u" and all(size == site.dtype.itemsize for _, size in targets):
        site = site._replace(dtype=SIGNED[site.dtype.itemsize])
    if instruction.types[0][0] == "b" and targets[0][1] > site.dtype.itemsize:
        site = site._replace(dtype=DTYPES["u" + instruction.types[0][1:]])
    if site.space == "param" and base in program.function.offsets:
        start = program.function.offsets[base] + offset
        size = next(one.size for one in program.function.parameters if one.name == base)
        if not 0 <= offset <= size - site.width:
            raise malformed(instruction, "reaches outside its parameter")

        def load_argument(registers: Registers, group: Group) -> None:
            values = np.frombuffer(group.batch.run.parameters, site.dtype, site.elements, start)
            for element, (slot, size) in enumerate(targets):
                registers[slot] = resize(values[element], size)

        return load_argument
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

    return step


@rule("st", f"v2 v4 weak volatile {SPACES} {SCOPES} {HINTS}")
def store(program: Program, instruction: Instruction) -> Action:
    (base, offset), names = instruction.operands[0], listed(instruction.operands[1])
    site, pointer = _site(instruction, len(names)), program.source(base, I64)
    readers = [program.reader(name, site.dtype) for name in names]

    def step(registers: Registers, group: Group) -> None:
        access.store(group, site, registers[pointer], offset, [read(registers) for read in readers])

    return step


@rule("membar fence", f"gl sc {SCOPES}")
def fence(program: Program, instruction: Instruction) -> Action:
    scope = instruction.which("cta", "sys") or "gpu"
    return lambda registers, group: group.batch.observers.fence(group, instruction, scope)


@rule("createpolicy", f"fractional range cvt L2 {SPACES} {HINTS}")
def cache_policy(program: Program, instruction: Instruction) -> Action:
    return move(program, Instruction("mov.b64", [instruction.operands[0], "0"]))


@rule("prefetch prefetchu applypriority discard nanosleep pmevent", f"L1 L2 mask {SPACES} {HINTS}")
def no_effect(program: Program, instruction: Instruction) -> None:
    return None
