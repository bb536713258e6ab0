"""Tensor-core instructions: `wmma`, `mma.sync`, `ldmatrix` and `movmatrix`.

Fragments are laid out as the manual gives for `mma.sync`. It leaves `wmma`'s layout open, so those
fragments follow the same pattern.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.moves import SPACES, space_of
from gpulib.emulator.instructions.rounding import as_number
from gpulib.emulator.instructions.warp import WHOLE_WARP, ballot, by_thread, by_warp
from gpulib.emulator.naming import name_region
from gpulib.emulator.program import Collective, Program, Reader, Unsupported, rule
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction, malformed
from gpulib.emulator.special import thread_numbers
from gpulib.emulator.undefined import require
from gpulib.emulator.values import (
    DTYPES,
    F16,
    F32,
    F64,
    I32,
    I64,
    SIGNED,
    U8,
    Value,
    at,
    cast,
    join,
    split,
)

SHAPE = r"m(\d+)n(\d+)k(\d+)"


@dataclass(frozen=True)
class Fragment:
    """One matrix's share in each lane's registers."""

    role: str  # "a", "b", or "c" for an accumulator
    rows: int
    columns: int
    kind: str

    @cached_property
    def bits(self) -> int:
        return int(self.kind.lstrip("bfstu"))

    @cached_property
    def per_register(self) -> int:
        return max(32 // self.bits, 1)

    @cached_property
    def registers(self) -> int:
        return self.rows * self.columns // 32 // self.per_register

    @cached_property
    def word(self) -> np.dtype:
        return I64 if self.bits == 64 else I32

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each [lane, element]."""
        run = 2 if self.role == "c" else self.per_register  # neighbours that one lane holds
        lane = np.arange(32)[:, None]
        tile, within = divmod(np.arange(self.rows * self.columns // 32), run)
        across, along = lane // 4, lane % 4 * run + within
        if self.role == "b":
            tiles = self.rows // (4 * run)
            return along + tile % tiles * 4 * run, across + tile // tiles * 8
        tiles = self.rows // 8
        return across + tile % tiles * 8, along + tile // tiles * 4 * run

    @cached_property
    def order(self) -> np.ndarray:
        """The index in the flattened matrix of each lane's elements."""
        return (self.places[0] * self.columns + self.places[1]).ravel()

    @cached_property
    def inverse_order(self) -> np.ndarray:
        return self.order.argsort()

    def to_matrix(self, words: list[Value], threads: int) -> np.ndarray:
        """As numbers, [..., block, warp, row, column]."""
        warps = [by_warp(word, threads) for word in words[: self.registers]]
        packed = np.stack(np.broadcast_arrays(*warps), axis=-1)
        if self.bits < 8:
            shifts = np.arange(0, 8, self.bits, dtype=U8)
            numbers = (packed.view(U8)[..., None] >> shifts & 2**self.bits - 1).astype(F64)
            numbers -= 16 * (numbers >= 8) * (self.kind == "s4")
        elif self.kind == "tf32":
            numbers = (packed & -(1 << 13)).view(F32)
        else:
            numbers = as_number(packed.view(DTYPES[self.kind]), self.kind)
            exact = F32 if self.kind in ("f16", "bf16", "f32") else F64
            numbers = numbers.astype(exact, copy=False)
        outer = packed.shape[:-2]
        flat = numbers.reshape(*outer, -1).take(self.inverse_order, axis=-1)
        return flat.reshape(*outer, self.rows, self.columns)

    def from_matrix(self, matrix: np.ndarray, threads: int) -> list[Value]:
        outer = matrix.shape[:-2]
        elements = matrix.reshape(*outer, -1).take(self.order, axis=-1).reshape(*outer, 32, -1)
        words = np.moveaxis(elements.view(self.word), -1, 0).copy()
        return [by_thread(word, threads) for word in words]


class RecentFactors:
    """A batch's latest factors, as matrices. A tiled product uses each one several times."""

    LIMIT = 16

    def __init__(self, batch: Batch) -> None:
        self.threads = batch.shape[1]
        self.entries: dict[tuple, tuple[list[Value], np.ndarray]] = {}

    def matrix(self, fragment: Fragment, words: list[Value]) -> np.ndarray:
        # Values are never changed in place, so the same objects hold the same numbers. An entry
        # keeps its words alive, or their ids could pass to others.
        key = (fragment, *map(id, words))
        entry = self.entries.pop(key, None)
        if entry is None:
            entry = (words, fragment.to_matrix(words, self.threads))
        self.entries[key] = entry  # the dictionary's order is that of last use
        if len(self.entries) > self.LIMIT:
            del self.entries[next(iter(self.entries))]
        return entry[1]


def _fragment(instruction: Instruction, role: str, kind: str) -> Fragment:
    shapes = (re.fullmatch(SHAPE, modifier) for modifier in instruction.modifiers)
    shape = next(filter(None, shapes), None)
    if shape is None:
        raise malformed(instruction, "has no shape")
    m, n, k = map(int, shape.groups())
    if (m, n, k) == (8, 8, 4) and kind != "f64":  # four small products in one warp, for Volta
        raise Unsupported
    fragment = Fragment(role, *{"a": (m, k), "b": (k, n), "c": (m, n)}[role], kind)
    depth = 4 * fragment.per_register  # of what a warp's registers hold, one in each lane
    if (
        m not in (8, 16, 32)
        or n not in (8, 16, 32)
        or role != "c"
        and k not in range(depth, 257, depth)
    ):
        raise Unsupported
    return fragment


def _registers(
    program: Program, instruction: Instruction, operand: Any, fragment: Fragment, results: bool
) -> list[str]:
    """A fragment's registers. WMMA holds some fragments twice over, or more."""
    names = listed(operand)
    if len(names) % fragment.registers:
        raise malformed(instruction, f"needs {fragment.registers} registers for a fragment")
    program.expect(instruction, names, f"b{8 * fragment.word.itemsize}", results)
    return names


def _whole_warp(
    program: Program,
    instruction: Instruction,
    inputs: list[Reader],
    results: list[str],
    perform: Callable[..., list[Value]],
) -> Collective:
    def complete(group: Group, absent: Value, *_: Value) -> Value:
        lanes = group.lanes
        if lanes.full and not lanes.shape[1] % 32:
            return np.True_
        present = ballot(lanes.mask, lanes.shape[1])
        coming = 0 if group.batch.in_step else ballot(absent, lanes.shape[1])
        short = lanes.where(present | coming != -1)
        if short.count:
            count = (at(present, short.first) % 2**32).bit_count()
            name = ".".join(instruction.opcode.split(".")[: 1 + (instruction.name == "wmma")])
            message = f"`{name}` needs all 32 threads of a warp, but only {count} reached it"
            if lanes.shape[1] % 32 == count:
                message += f": the block's size, {lanes.shape[1]}, is not a multiple of 32"
            group.report("partial_warp", message, instruction, short.first)
            return (present == -1) | short.mask
        return present == -1

    targets = [program.target(name) for name in results]
    return Collective(instruction, instruction, inputs, targets, complete, perform)


class MmaOperands(NamedTuple):
    """The fragments of `result = left @ right + addend`."""

    result: Fragment
    left: Fragment
    right: Fragment
    addend: Fragment


_products: dict[str, MmaOperands] = {}  # by opcode; the check for NaNs asks at every step


def fragments_of(mma: Instruction) -> MmaOperands:
    if mma.opcode not in _products:
        kinds = mma.types if len(mma.types) == 4 else (mma.types[0], "f16", "f16", mma.types[1])
        roles = zip("cabc", kinds, strict=True)
        _products[mma.opcode] = MmaOperands(*(_fragment(mma, role, kind) for role, kind in roles))
    return _products[mma.opcode]


def _multiply(program: Program, instruction: Instruction) -> Collective:
    result, left, right, addend = fragments_of(instruction)
    results = _registers(program, instruction, instruction.operands[0], result, results=True)
    inputs = [
        program.reader(name, fragment.word)
        for fragment, operand in zip((left, right, addend), instruction.operands[1:], strict=True)
        for name in _registers(program, instruction, operand, fragment, False)[: fragment.registers]
    ]

    def perform(group: Group, *words: Value) -> list[Value]:
        threads, factors = group.lanes.shape[1], group.batch.state(RecentFactors)
        a = factors.matrix(left, list(words[: left.registers]))
        b = factors.matrix(right, list(words[left.registers : -addend.registers]))
        product = a @ (1 - b) + (1 - a) @ b if instruction.has("xor") else a @ b
        addends = list(words[-addend.registers :])
        if result.kind == addend.kind == "f32":  # each register is one number, so add lane by lane
            terms = result.from_matrix(product.astype(F32, copy=False), threads)
            pairs = zip(terms, addends, strict=True)
            return [cast(cast(one, F32) + cast(other, F32), I32) for one, other in pairs]
        total = product + addend.to_matrix(addends, threads)
        if result.kind == "s32" and instruction.has("satfinite"):
            total = np.clip(total, -(2**31), 2**31 - 1)
        elif result.kind == "s32":
            total = total.astype(I64)  # so that it wraps round
        return result.from_matrix(total.astype(DTYPES[result.kind], copy=False), threads)

    return _whole_warp(program, instruction, inputs, results, perform)


def _check_tile(
    group: Group, site: access.AccessSite, pointer: Value, pitch: Value, align: int
) -> None:
    """A tile starts at a multiple of its fragment's size, and its rows at multiples of 16 bytes."""
    step = min(align, 16)
    wrong = group.lanes.where((pointer % align != 0) | (pitch % step != 0))
    if not wrong.count:
        return
    first = group.part(wrong)
    region, offsets, _ = access.locate(first, site._replace(dtype=U8), pointer, 0, False)[0]
    argument, what = name_region(group.batch, region)
    address, row = at(pointer, wrong.first), at(pitch, wrong.first)
    if address % align:
        offset = at(offsets, wrong.first)
        message = (
            f"a WMMA tile starts at byte {offset:,} of {what}, which is not a multiple of {align}"
        )
    else:
        message = (
            f"a WMMA tile in {what} has rows {row:,} bytes apart, which is not a multiple of {step}"
        )
    code = 716 if (address | row) % 4 else None
    raise first.fault("misaligned_address", message, site.instruction, code=code, argument=argument)


def _transfer(program: Program, instruction: Instruction) -> Collective:
    loads, by_rows = instruction.has("load"), instruction.has("row")
    fragment = _fragment(instruction, instruction.which("a", "b") or "c", instruction.types[0])
    data, (base, offset) = instruction.operands[:2] if loads else instruction.operands[1::-1]
    names = _registers(program, instruction, data, fragment, results=loads)
    major, minor = fragment.places if by_rows else fragment.places[::-1]
    default = str(fragment.columns if by_rows else fragment.rows)
    # A register's elements move as one word where they are neighbours in memory.
    pieces = 1 if by_rows != (fragment.role == "b") else fragment.per_register
    stride = fragment.per_register // pieces
    major, minor = major[:, ::stride].T, minor[:, ::stride].T * fragment.bits // 8
    if fragment.bits < 8 and pieces > 1:  # these come in one layout only
        raise Unsupported
    dtype = SIGNED[fragment.word.itemsize // pieces]
    site = access.AccessSite(
        instruction, space_of(instruction), F32 if fragment.kind == "f32" else dtype
    )
    align = min(32, len(names) * fragment.word.itemsize)
    inputs = [
        program.reader(base, SIGNED[program.size(base) or 8]),
        program.reader((instruction.operands[2:] or [default])[0], I32),
        *([] if loads else [program.reader(name, fragment.word) for name in names]),
    ]

    def perform(group: Group, pointer: Value, leading: Value, *words: Value) -> list[Value]:
        pointer = require(group, instruction, pointer, "an address").astype(I64) + offset
        pitch = require(group, instruction, leading, "an address").astype(I64) * fragment.bits // 8
        _check_tile(group, site, pointer, pitch, align)
        lane = thread_numbers(group.lanes.shape[1]) & 31
        addresses = [
            pointer + (row[lane] * pitch + byte[lane])
            for row, byte in zip(major, minor, strict=True)
        ]
        group.batch.observers.sync_warp(group, WHOLE_WARP)
        parts = [part for word in words for part in split(word, pieces)]
        for address, part in zip(addresses, parts, strict=False):
            access.store(group, site, address, 0, [cast(part, site.dtype)])
        if loads:
            parts = [access.load(group, site, address)[0] for address in addresses]
            if pieces > 1:
                parts = [join(*parts[n : n + pieces]) for n in range(0, len(parts), pieces)]
        group.batch.observers.sync_warp(group, WHOLE_WARP)
        return parts * (len(names) // len(parts)) if loads else []

    return _whole_warp(program, instruction, inputs, names if loads else [], perform)


@rule(
    "wmma mma",
    f"load store mma [abcd] sync aligned row col satfinite xor and popc rn {SHAPE} {SPACES}",
)
def matrix(program: Program, instruction: Instruction) -> Collective:
    return (_transfer if instruction.which("load", "store") else _multiply)(program, instruction)


@rule("ldmatrix", "sync aligned m8n8 x1 x2 x4 trans shared shared::cta")
def load_matrices(program: Program, instruction: Instruction) -> Collective:
    names, (base, offset) = listed(instruction.operands[0]), instruction.operands[1]
    if len(names) != int(instruction.which("x1", "x2", "x4")[1]):
        raise malformed(instruction, "needs a register for each matrix")
    program.expect(instruction, names, "b32", results=True)
    site = access.AccessSite(instruction, space_of(instruction), I32, 4)

    def perform(group: Group, pointer: Value) -> list[Value]:
        threads = group.lanes.shape[1]
        givers = group.lanes.where(thread_numbers(threads) & 31 < 8 * len(names))
        group.batch.observers.sync_warp(group, WHOLE_WARP)
        words = access.load(group.part(givers), site, pointer, offset)
        group.batch.observers.sync_warp(group, WHOLE_WARP)
        rows = np.stack(np.broadcast_arrays(*[by_warp(word, threads) for word in words]), axis=-1)
        tiles = rows.view(F16).reshape(*rows.shape[:-2], 4, 8, 8)
        if instruction.has("trans"):
            tiles = tiles.swapaxes(-1, -2).copy()
        lanes = tiles.view(I32).reshape(*rows.shape[:-2], 4, 32)
        return [by_thread(lanes[..., number, :], threads) for number in range(len(names))]

    inputs = [program.reader(base, SIGNED[program.size(base) or 8])]
    return _whole_warp(program, instruction, inputs, names, perform)


@rule("movmatrix", "sync aligned m8n8 trans")
def transpose(program: Program, instruction: Instruction) -> Collective:
    def perform(group: Group, word: Value) -> list[Value]:
        threads = group.lanes.shape[1]
        warps = np.ascontiguousarray(by_warp(word, threads))
        tiles = warps.view(F16).reshape(*warps.shape[:-1], 8, 8).swapaxes(-1, -2)
        return [by_thread(tiles.reshape(*warps.shape[:-1], 64).view(I32), threads)]

    inputs = [program.reader(instruction.operands[1], I32)]
    return _whole_warp(program, instruction, inputs, instruction.operands[:1], perform)
