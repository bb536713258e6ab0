"""Moving data: between registers, to and from memory, and between address spaces."""

import time
from typing import Any

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import AccessSite, Pointer
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import Launch, Row, operand, running
from gpulib.emulator.engine.solo import Thread, solo_form
from gpulib.emulator.group import Group
from gpulib.emulator.idioms import CLOCKS
from gpulib.emulator.memory import ON_CHIP, ON_CHIP_BITS, ON_CHIP_WINDOW, WINDOW_BITS
from gpulib.emulator.native import load as load_value
from gpulib.emulator.native import traced
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Address, Instruction, malformed
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.values import (
    DTYPES,
    I64,
    SIGNED,
    U64,
    UNSIGNED,
    Value,
    join,
    resize,
    split,
    unsigned,
)

SPACES = "global shared shared::cta shared::cluster local const param"
SCOPES = "cta cluster gpu sys relaxed acquire release acq_rel"
COUNTED = "async mbarrier::complete_tx::bytes"  # an mbarrier counts what is written
HINTS = r"ca cg cs lu cv wb wt nc L1::\w+ L2::\w+"  # for caches, which the emulator has none of


def space_of(instruction: Instruction) -> str:
    return instruction.which(*SPACES.split()).partition("::")[0]


def pointer_to(code: Code, address: Address) -> Pointer:
    return Pointer(code.pointer(address.base), address.offset)


@rule("mov")
def move(code: Code, instruction: Instruction) -> None:
    target, source = instruction.operands
    kind, dtype = instruction.types[0], DTYPES[instruction.types[0]]
    for given, is_result in ((target, True), (source, False)):
        names = listed(given)
        if len(names) > 1 and (len(names) not in (2, 4) or dtype.itemsize < len(names)):
            raise malformed(instruction, f"cannot be cut into {len(names)} parts")
        code.expect(
            names, kind if len(names) == 1 else f"b{8 * dtype.itemsize // len(names)}", is_result
        )
    if isinstance(target, list) and isinstance(source, list):
        raise Unsupported
    if isinstance(target, list):
        code.compute(instruction, lambda whole: split(whole, len(target)), dtype)
    elif isinstance(source, list):
        code.compute(instruction, join, *[SIGNED[dtype.itemsize // len(source)]] * len(source))
    elif source in CLOCKS:
        out = code.target(target)
        code.python(lambda group: group.put(out, np.int64(time.monotonic_ns())))
    elif target not in code.program.constants:  # whoever reads those is given the number
        code.move(code.target(target), code.source(source, dtype))


@rule("getparam")
def get_parameter(code: Code, instruction: Instruction) -> None:
    dtype = _extended_as(instruction.types[0])
    code.compute(instruction, lambda word, n: (word >> n).astype(dtype), U64, U64)


@rule("setparam")
def set_parameter(code: Code, instruction: Instruction) -> None:
    dtype = DTYPES[instruction.types[0]]
    mask = np.uint64(256**dtype.itemsize - 1)

    def insert(word: Value, value: Value, shift: Value) -> Value:
        return word & ~(mask << shift) | unsigned(value).astype(U64) << shift

    code.compute(instruction, insert, U64, dtype, U64)


@rule("cvta", f"to {SPACES}")
def convert_address(code: Code, instruction: Instruction) -> None:
    if instruction.types != ("u64",):
        raise Unsupported
    if space_of(instruction) not in ON_CHIP:
        return move(code, instruction)
    origin = np.int64(-ON_CHIP_WINDOW if instruction.has("to") else ON_CHIP_WINDOW)
    code.compute(instruction, lambda address: address + origin, I64)


@rule("isspacep", SPACES)
def is_in_space(code: Code, instruction: Instruction) -> None:
    space, pointer = space_of(instruction), code.operand(instruction.operands[1], I64)
    out, variables = code.target(instruction.operands[0]), code.module.regions
    is_wide = instruction.has("shared::cluster")

    def look_up(group: Group) -> None:
        address = group.get(pointer)
        if space in ON_CHIP:
            regions = group.batch.on_chip.items()
            windows = [
                n for n, one in regions if one.space == space and (is_wide or not one.view_of)
            ]
            inside = np.isin(address - ON_CHIP_WINDOW >> ON_CHIP_BITS, windows)
        else:
            constants = [v.base >> WINDOW_BITS for v in variables.values() if v.space == "const"]
            inside = np.isin(address >> WINDOW_BITS, constants)
            if space == "global":
                inside = ~inside & (address >> WINDOW_BITS != ON_CHIP_WINDOW >> WINDOW_BITS)
        group.put(out, inside)

    code.python(look_up)


def site_of(instruction: Instruction, dtype: np.dtype, count: int, strength: str) -> AccessSite:
    return AccessSite(
        instruction,
        space_of(instruction),
        dtype,
        count,
        strength,
        scope=instruction.which("cta", "sys") or "gpu",
        releases=bool(instruction.which("release", "acq_rel")),
    )


def _site(instruction: Instruction, count: int) -> AccessSite:
    dtype = DTYPES[instruction.types[0]]
    strength = "atomic" if instruction.which("relaxed", "acquire", "release") else "plain"
    return site_of(instruction, dtype, count, instruction.which("volatile") or strength)


def _extended_as(kind: str) -> np.dtype:
    """Into a wider register, only a signed number takes its sign along."""
    return (SIGNED if kind[0] == "s" else UNSIGNED)[DTYPES[kind].itemsize]


def load_argument(m: Any, step: Any, start: Any, *, dtype: np.dtype, size: int) -> None:
    value = resize(load_value(Launch.at(m.launch).parameters + start, dtype), size)
    target = Row.of(operand(step, 0))
    for warp in running(m):
        warp.write(target, traced(value, None, warp.lanes))


@solo_form(load_argument)
def _(thread: Thread, step: Any, start: int, *, dtype: np.dtype, size: int) -> None:
    value = load_value(Launch.at(thread.m.launch).parameters + start, dtype)
    thread.write(operand(step, 0), resize(value, size))


@rule("ld ldu", f"v2 v4 weak volatile {SPACES} {SCOPES} {HINTS}")
def load(code: Code, instruction: Instruction) -> None:
    names, (base, offset) = listed(instruction.operands[0]), instruction.operands[1]
    site, function = _site(instruction, len(names)), code.program.function
    size, extended = site.dtype.itemsize, _extended_as(instruction.types[0])
    targets = [code.target(name, size) for name in names]
    if site.space == "param" and base in function.offsets:
        whole = next(one.size for one in function.parameters if one.name == base)
        if not (function.is_kernel and 0 <= offset <= whole - site.width):
            raise malformed(instruction, "reaches outside its parameter")
        for element, target in enumerate(targets):
            start = function.offsets[base] + offset + element * size
            code.add(load_argument, start, results=[target], dtype=extended, size=target.size)
        return
    if site.space == "param" and not function.is_kernel:
        site = site._replace(space="local")
    used = tuple(element for element, name in enumerate(names) if name in code.program.read)
    if 0 < len(used) < len(names):
        site = site._replace(used=used)
    loaded = [one if one.size == size else code.temporary(size) for one in targets]
    access.load(code, site, pointer_to(code, instruction.operands[1]), loaded)
    for target, value in zip(targets, loaded, strict=True):
        if target is not value:
            code.move(target, value, extended)


@rule("st", f"v2 v4 weak volatile {COUNTED} {SPACES} {SCOPES} {HINTS}")
def store(code: Code, instruction: Instruction) -> None:
    names = listed(instruction.operands[1])
    site = _site(instruction, len(names))
    values = [code.operand(name, site.dtype) for name in names]
    access.store(code, site, pointer_to(code, instruction.operands[0]), values)


@rule(
    "membar fence",
    f"gl sc proxy async alias tensormap::generic mbarrier_init sync_restrict::.* {SCOPES} {SPACES}",
)
def fence(code: Code, instruction: Instruction) -> None:
    if not instruction.has("proxy"):  # which orders no threads: see `checks/background/`
        code.hook("steps_at_fence", instruction, instruction.which("cta", "sys") or "gpu")


@rule("createpolicy", f"fractional range cvt L2 {SPACES} {HINTS}")
def cache_policy(code: Code, instruction: Instruction) -> None:
    code.move(code.target(instruction.operands[0]), code.word(0))


@rule("griddepcontrol", "wait launch_dependents")  # a launch starts when the last has ended
@rule("setmaxnreg", "inc dec sync aligned")
@rule(
    "prefetch prefetchu applypriority discard nanosleep pmevent",
    f"L1 L2 mask tensormap {SPACES} {HINTS}",
)
def no_effect(code: Code, instruction: Instruction) -> None:
    pass
