"""Tensor-core instructions: `wmma`, `mma.sync`, `ldmatrix`, `stmatrix` and `movmatrix`.

Fragments are laid out as the manual gives for `mma.sync`. It leaves `wmma`'s layout open, so those
fragments follow the same pattern.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import AccessSite, Pointer
from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine.machine import WHOLE, Operand, Warp
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.moves import SPACES, space_of
from gpulib.emulator.instructions.rounding import FORMATS, FP8, as_number
from gpulib.emulator.instructions.warp import WHOLE_WARP
from gpulib.emulator.naming import name_region
from gpulib.emulator.native import fma, take
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction, malformed
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.special import absent, present
from gpulib.emulator.values import (
    DTYPES,
    F32,
    F64,
    I32,
    I64,
    LANE,
    SIGNED,
    U8,
    U32,
    Value,
    at,
    ballot,
    cast,
    join,
    split,
    unsigned,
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
        return 8 if self.kind in FP8 else int(self.kind.lstrip("bfstu"))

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

    def elements(self, words: Sequence[Value]) -> list[Value]:
        """Each lane's numbers, in the type that a product of them is summed in."""
        if self.kind == "tf32":
            return [cast(word & -(1 << 13), F32) for word in words]
        if self.kind in FORMATS:
            parts = [part for word in words for part in split(word, self.per_register)]
            numbers = (as_number(cast(part, DTYPES[self.kind]), self.kind) for part in parts)
            return [number.astype(F64 if self.kind == "f64" else F32) for number in numbers]
        spare, starts = 32 - self.bits, range(0, 32, self.bits)
        words = [word if self.kind[0] == "s" else unsigned(word) for word in words]
        return [cast(word << spare - start >> spare, I32) for word in words for start in starts]

    def fetch(self, elements: list[Value], rows: Any, columns: Any) -> Value:
        """For each lane, the matrix's number at its row and column: one element, of some lane."""
        lanes, element = divmod(self.inverse_order[rows * self.columns + columns], len(elements))
        return take(elements[element[0]], lanes)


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
    code: Code, instruction: Instruction, operand: Any, fragment: Fragment, results: bool
) -> list[str]:
    """A fragment's registers. WMMA holds some fragments twice over, or more."""
    names = listed(operand)
    if len(names) % fragment.registers:
        raise malformed(instruction, f"needs {fragment.registers} registers for a fragment")
    code.expect(names, f"b{8 * fragment.word.itemsize}", results)
    return names


def _cannot_wait(warp: Warp) -> Any:
    """Whether the lanes that are here are all that will come."""
    coming = np.where(warp.m.in_step, 0, absent(warp))
    return (warp.mask == WHOLE) | (warp.mask | coming != WHOLE)


def whole_warp(code: Code, instruction: Instruction, perform: Callable[[], None]) -> None:
    def report(group: Group) -> None:
        lanes = group.lanes
        here = ballot(lanes.mask, lanes.shape[1])
        first = lanes.where(here != -1).first
        count = (at(here, first) % 2**32).bit_count()
        name = ".".join(instruction.opcode.split(".")[: 1 + (instruction.name == "wmma")])
        message = f"`{name}` needs all 32 threads of a warp, but only {count} reached it"
        if lanes.shape[1] % 32 == count:
            message += f": the block's size, {lanes.shape[1]}, is not a multiple of 32"
        group.report("partial_warp", message, instruction, first)

    def complete(result: Operand, sources: list[Operand]) -> None:
        code.move(result, _cannot_wait)

    def check_and_perform(results: list[Operand], sources: list[Operand]) -> None:
        code.python_if(lambda lanes: lanes != -1, report, (present, I32))
        perform()

    code.collective(Collective(instruction, instruction, [], [], complete, check_and_perform))


def sync_warp(code: Code, instruction: Instruction) -> None:
    code.hook("steps_at_warp_sync", instruction, code.constant(WHOLE_WARP))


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


def _multiply(code: Code, instruction: Instruction) -> None:
    result, left, right, addend = fragments_of(instruction)
    names = _registers(code, instruction, instruction.operands[0], result, results=True)
    sources = [
        (code.operand(name, fragment.word), fragment.word)
        for fragment, operand in zip((left, right, addend), instruction.operands[1:], strict=True)
        for name in _registers(code, instruction, operand, fragment, False)[: fragment.registers]
    ]

    def multiply(*words: Value) -> list[Value]:
        a = left.elements(words[: left.registers])
        b = right.elements(words[left.registers : -addend.registers])
        totals, (rows, columns) = [], result.places
        for element, start in enumerate(addend.elements(words[-addend.registers :])):
            total: Value = 0
            for k in range(left.columns):
                x, y = left.fetch(a, rows[:, element], k), right.fetch(b, k, columns[:, element])
                if result.kind != "s32":
                    total = fma(x, y, total)
                else:
                    total = total + (x ^ y if instruction.has("xor") else x * y)
            if result.kind == "s32" and instruction.has("satfinite"):
                total = np.clip(total.astype(I64) + start, -(2**31), 2**31 - 1)
            else:
                total = total + start
            totals.append(total.astype(DTYPES[result.kind]))
        if result.kind == "f16":
            return [join(*totals[n : n + 2]) for n in range(0, len(totals), 2)]
        return totals

    targets = [code.target(name) for name in names[: result.registers]]
    whole_warp(code, instruction, lambda: code.apply(multiply, targets, *sources))


def _check_tile(code: Code, site: AccessSite, start: Operand, pitch: Operand, align: int) -> None:
    """A tile starts at a multiple of its fragment's size, and its rows at multiples of 16 bytes."""
    step = min(align, 16)

    def is_wrong(address: Value, row: Value, align: Value) -> Value:
        return (address & align - 1 != 0) | (row & np.minimum(align, 16) - 1 != 0)

    def report(group: Group) -> None:
        pointers, pitches = group.plain(start), group.plain(pitch)
        first = group.part(group.lanes.where(is_wrong(pointers, pitches, align)))
        address, row = at(pointers, first.lanes.first), at(pitches, first.lanes.first)
        access.load_now(first, site._replace(dtype=U8), pointers)  # it may be outside, too
        region, base = access.find_region(group.batch, address, site.space)
        assert region is not None
        argument, what = name_region(group.batch, region)
        if address % align:
            message = f"a WMMA tile starts at byte {address - base:,} of {what}"
        else:
            message = f"a WMMA tile in {what} has rows {row:,} bytes apart"
        message += f", which is not a multiple of {align if address % align else step}"
        number = 716 if (address | row) % 4 else None
        raise first.fault(
            "misaligned_address", message, site.instruction, code=number, argument=argument
        )

    code.require("an address", start, pitch)
    code.python_if(is_wrong, report, (start, I64), (pitch, I64), (code.word(align), I64))


def _transfer(code: Code, instruction: Instruction) -> None:
    loads, by_rows = instruction.has("load"), instruction.has("row")
    fragment = _fragment(instruction, instruction.which("a", "b") or "c", instruction.types[0])
    data, (base, offset) = instruction.operands[:2] if loads else instruction.operands[1::-1]
    names = _registers(code, instruction, data, fragment, results=loads)
    major, minor = fragment.places if by_rows else fragment.places[::-1]
    default = str(fragment.columns if by_rows else fragment.rows)
    # A register's elements move as one word where they are neighbours in memory.
    pieces = 1 if by_rows != (fragment.role == "b") else fragment.per_register
    stride = fragment.per_register // pieces
    major, minor = major[:, ::stride].T, minor[:, ::stride].T * fragment.bits // 8
    if fragment.bits < 8 and pieces > 1:  # these come in one layout only
        raise Unsupported
    dtype, word = SIGNED[fragment.word.itemsize // pieces], fragment.word
    site = AccessSite(instruction, space_of(instruction), F32 if fragment.kind == "f32" else dtype)
    registers = [
        code.target(name, word.itemsize) if loads else code.operand(name, word) for name in names
    ]

    def move_register(number: int, start: Operand, pitch: Operand, scratch: list[Operand]) -> None:
        address, *parts = scratch if pieces > 1 else (scratch[0], registers[number])
        if pieces > 1 and not loads:
            code.apply(lambda whole: split(whole, pieces), parts, (registers[number], word))
        for position, part in enumerate(parts, number * pieces):
            row, byte = (code.constant(table[position].astype(I64)) for table in (major, minor))
            sources = ((one, I64) for one in (start, row, pitch, byte))
            code.apply(lambda a, b, c, d: a + b * c + d, [address], *sources)
            (access.load if loads else access.store)(code, site, Pointer(address), [part])
        if pieces > 1 and loads:
            code.apply(join, [registers[number]], *((part, dtype) for part in parts))

    def perform() -> None:
        pointer, distance = code.pointer(base), code.constant(np.int64(offset))
        leading = code.source((instruction.operands[2:] or [default])[0], I32)
        start = code.result_of(
            np.add, 8, (pointer, I64 if pointer.size == 8 else U32), (distance, I64)
        )
        pitch = code.result_of(lambda n: n.astype(I64) * fragment.bits >> 3, 8, (leading, I32))
        _check_tile(code, site, start, pitch, min(32, len(names) * word.itemsize))
        scratch = [code.temporary(8), *(code.temporary(dtype.itemsize) for _ in range(pieces))]
        sync_warp(code, instruction)
        for number in range(fragment.registers):
            move_register(number, start, pitch, scratch)
        sync_warp(code, instruction)
        for number in range(fragment.registers, len(names)) if loads else ():
            code.move(registers[number], registers[number % fragment.registers])

    whole_warp(code, instruction, perform)


@rule(
    "wmma mma",
    f"load store mma [abcd] sync aligned row col satfinite xor and popc rn {SHAPE} {SPACES}",
)
def matrix(code: Code, instruction: Instruction) -> None:
    (_transfer if instruction.which("load", "store") else _multiply)(code, instruction)


def _transposed(word: Value) -> Value:
    """Of an 8 x 8 matrix of halves. Lane `4 * row + n` holds columns `2 * n` and `2 * n + 1`."""
    low, high = split(word, 2)
    holders = (4 * (LANE % 4 * 2 + half) + LANE // 8 for half in (0, 1))
    is_odd = LANE // 4 % 2 == 1
    return join(*(np.where(is_odd, take(high, lanes), take(low, lanes)) for lanes in holders))


@rule("ldmatrix stmatrix", "sync aligned m8n8 x1 x2 x4 trans shared shared::cta")
def move_matrices(code: Code, instruction: Instruction) -> None:
    loads = instruction.name == "ldmatrix"
    data, (base, offset) = instruction.operands[:: 1 if loads else -1]
    names, site = listed(data), AccessSite(instruction, space_of(instruction), I32, 4)
    if len(names) != int(instruction.which("x1", "x2", "x4")[1]):
        raise malformed(instruction, "needs a register for each matrix")
    code.expect(names, "b32", results=loads)

    def deal(*words: Value) -> list[Value]:
        """Lane `8 * matrix + row` has loaded that row."""
        tiles = []
        for matrix in range(len(names)):
            tile = take(words[0], 8 * matrix + LANE // 4)
            for n in (1, 2, 3):
                tile = np.where(n == LANE % 4, take(words[n], 8 * matrix + LANE // 4), tile)
            tiles.append(_transposed(tile) if instruction.has("trans") else tile)
        return tiles

    def collect(*tiles: Value) -> list[Value]:
        """Lane `8 * matrix + row` is to store that row."""
        turned = [_transposed(tile) if instruction.has("trans") else tile for tile in tiles]
        words = [take(turned[0], 4 * (LANE % 8) + n) for n in range(4)]
        for matrix, tile in enumerate(turned[1:], 1):
            theirs = (take(tile, 4 * (LANE % 8) + n) for n in range(4))
            words = [
                np.where(matrix == LANE // 8, *pair) for pair in zip(theirs, words, strict=True)
            ]
        return words

    def perform() -> None:
        words = [code.temporary(4) for _ in range(4)]
        givers = code.constant(len(names) > LANE // 8) if len(names) < 4 else None
        if not loads:
            code.apply(collect, words, *((code.operand(name, I32), I32) for name in names))
        sync_warp(code, instruction)
        move = access.load if loads else access.store
        move(code, site, Pointer(code.pointer(base), offset, givers), words)
        sync_warp(code, instruction)
        if loads:
            code.apply(deal, [code.target(name) for name in names], *((one, I32) for one in words))

    whole_warp(code, instruction, perform)


@rule("movmatrix", "sync aligned m8n8 trans")
def transpose(code: Code, instruction: Instruction) -> None:
    whole_warp(code, instruction, lambda: code.compute(instruction, _transposed, I32))
