"""`wgmma`: four warps multiply a tile of 64 rows, with the right operand in shared memory."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.background import Extent, WarpgroupProduct, alone, find_extent
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.asynchronous import pending_into
from gpulib.emulator.instructions.barriers import find_complete
from gpulib.emulator.instructions.matrix import SHAPE, Fragment
from gpulib.emulator.memory import DESCRIPTOR_BITS
from gpulib.emulator.naming import name_region
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction, integer, malformed
from gpulib.emulator.rules import rule
from gpulib.emulator.tensor_map import swizzled
from gpulib.emulator.values import BOOL, DTYPES, F16, F32, F64, I32, I64, Lane, at, spread
from gpulib.faults import Fault, Line

_SWIZZLES = (0, 128, 64, 32)  # by the top two bits of a descriptor
_NUMPY_TYPES = {
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


@lru_cache(512)
def _layout(descriptor: int, lines: int, itemsize: int, is_transposed: bool) -> np.ndarray:
    """Where each [line, k] of an operand lies, from its start. A line has 32 bytes of k.

    Eight rows of 16 bytes, or of the swizzle's width, lie together. A row runs along k unless the
    operand is transposed. The descriptor's two strides lead from one such eight to the next.
    """
    start, leading, stride = (16 * (descriptor >> bit & 0x3FFF) for bit in (0, 16, 32))
    swizzle, phase = _SWIZZLES[descriptor >> 62 & 3], descriptor >> 49 & 7
    line, k, width = np.arange(lines)[:, None], np.arange(32 // itemsize), swizzle or 16
    row, byte = (k, line * itemsize) if is_transposed else (line, k * itemsize)
    down, along = (leading, stride) if is_transposed and not swizzle else (stride, leading)
    distances = row // 8 * down + row % 8 * width + byte // width * along + byte % width
    return swizzled(start + distances, swizzle, phase) - start


def _numbers(bits: np.ndarray, kind: str) -> np.ndarray:
    if kind == "tf32":
        return (bits.view(I32) & -(1 << 13)).view(F32).astype(F64)
    return bits.view(_NUMPY_TYPES.get(kind) or DTYPES[kind]).astype(F64)


@dataclass(eq=False, kw_only=True)
class UnwrittenTile(undefined.Origin):
    offset: int
    copy_line: Line | None  # of a `cp.async` into the region that was still on its way

    def fault(self, batch: Batch, lane: Lane, effect: str, other_line: Line | None) -> Fault:
        assert self.region is not None
        argument, what = name_region(batch, self.region)
        kind, message = "uninitialized_read", f"wgmma read byte {self.offset:,} of {what}"
        if self.copy_line:
            kind, other_line = "race", self.copy_line
            message += " without waiting for the asynchronous copy that fills it"
        else:
            message += f", which was never written, and {effect}"
        fields = {"argument": argument, "other_line": other_line}
        return batch.fault(kind, message, self.stack, lane, **fields)


def fragments_in(wgmma: Instruction) -> tuple[Fragment, Fragment]:
    """One warp's share of the result, and of the left operand."""
    shape = next(filter(None, (re.fullmatch(SHAPE, one) for one in wgmma.modifiers)), None)
    if shape is None or shape[1] != "64" or int(shape[2]) not in range(8, 257, 8):
        raise malformed(wgmma, "has no shape that wgmma takes")
    left = Fragment("a", 16, int(shape[3]), wgmma.types[1])
    if left.columns * left.bits != 256:
        raise malformed(wgmma, "must have 32 bytes of k")
    return Fragment("c", 16, int(shape[2]), wgmma.types[0]), left


def as_matrix(fragment: Fragment, words: np.ndarray) -> np.ndarray:
    """From a warpgroup's [warp, register, lane] to the bits of [64, column]."""
    by_lane = np.ascontiguousarray(words.transpose(0, 2, 1)).view(f"u{fragment.bits // 8}")
    return by_lane.reshape(4, -1)[:, fragment.inverse_order].reshape(64, -1)


def as_words(fragment: Fragment, matrix: np.ndarray) -> np.ndarray:
    by_lane = np.ascontiguousarray(matrix.reshape(4, -1)[:, fragment.order]).reshape(4, 32, -1)
    return by_lane.view(I32).transpose(0, 2, 1)


class _Multiply:
    """One `wgmma.mma_async` in the code. Lowering has repeated its sums as the last operand."""

    def __init__(self, code: Code, instruction: Instruction) -> None:
        self.instruction = instruction
        self.result, self.left = fragments_in(instruction)
        sums, left, right, adds, *settings, _ = instruction.operands
        self.is_held = isinstance(left, list)
        counts = len(listed(sums)), len(left) if self.is_held else 4
        if counts != (self.result.registers, 4):
            raise malformed(instruction, "has the wrong number of registers")
        code.expect(sums, "b32", results=True)
        self.sums = [code.target(name) for name in sums]
        self.a = [code.operand(name, I32 if self.is_held else I64) for name in listed(left)]
        self.b, self.adds = code.operand(right, I64), code.operand(adds, BOOL)
        code.require("a wgmma's operand", self.b, self.adds, *([] if self.is_held else self.a))
        numbers = [integer(text) for text in settings]
        self.sign = int(np.prod(numbers[:2]))
        self.transposes = [bool(number) for number in (0, 0, *numbers[2:])[-2:]]

    def __call__(self, group: Group) -> None:
        mask = spread(group.lanes.mask, group.lanes.shape)
        rows, starts = np.logical_or.reduceat(mask, range(0, mask.shape[1], 128), axis=1).nonzero()
        lanes = list(zip(rows.tolist(), (128 * starts).tolist(), strict=True))
        for row, first in lanes:
            if (present := int(mask[row, first : first + 128].sum())) < 128:
                message = f"`wgmma` needs all 128 threads of a warpgroup, but {present} reached it"
                lane = row, first + int(mask[row, first:].argmax())
                raise group.fault("partial_warp", message, self.instruction, lane)
        warps = (rows * group.batch.machine.block_warps + 4 * starts)[:, None] + np.arange(4)
        old, held = group.get_words(self.sums, warps), [group.get(one) for one in self.a]
        adds, right = group.plain(self.adds, BOOL), group.plain(self.b)
        products, new = [], np.empty(old.shape[1:], I32)
        doubts = np.zeros(new.shape, I32)
        for n, lane in enumerate(lanes):
            product, is_unknown = self.operands_at(group, lane, held, at(right, lane))
            total = self.sign * (product.left @ product.right.T)
            if at(adds, lane):
                total += _numbers(as_matrix(self.result, old[0, n]), self.result.kind)
                if len(old) > 1:
                    doubts[n] = np.bitwise_or.reduce(old[1:, n] ^ old[0, n]) != 0
            new[n] = as_words(self.result, self.rounded(total))
            if is_unknown.any():
                bits = is_unknown.astype(f"u{self.result.bits // 8}")
                doubts[n] |= as_words(self.result, bits)
            products.append(product)
        group.batch.observers.multiplied(group, products, new)
        if doubts.any():
            guesses = undefined.arbitrary(I32)[..., None, None]
            group.put_words(self.sums, warps, np.where(doubts, guesses, new))
        else:
            group.put_words(self.sums, warps, new[None])

    def rounded(self, total: np.ndarray) -> np.ndarray:
        if self.result.kind == "s32":
            if self.instruction.has("satfinite"):
                total = total.clip(-(2**31), 2**31 - 1)
            return total.astype(I64).astype(I32)
        return total.astype(F16 if self.result.kind == "f16" else F32)

    def operands_at(
        self, group: Group, lane: Lane, held: list[Any], descriptor: int
    ) -> tuple[WarpgroupProduct, np.ndarray]:
        """With the elements of the result that depend on something undefined."""
        _, left_kind, right_kind = self.instruction.types
        right = self.tile(group, lane, descriptor, self.result.columns, self.transposes[1])
        left = None
        if self.is_held:
            row, first = lane
            planes = [_in_warpgroup(value, group.lanes.shape, row, first) for value in held]
            bits = as_matrix(self.left, np.stack([each[0] for each in planes], axis=1))
            doubts = np.stack([(each != each[0]).any(axis=0) for each in planes], axis=1)
            bad_rows = np.asarray(as_matrix(self.left, doubts.astype(I32)).any(axis=1))
        else:
            descriptor = at(undefined.first_guess(held[0]), lane)
            left = self.tile(group, lane, descriptor, 64, self.transposes[0])
            bits, bad_rows = left.read(), self.unwritten_lines(group, left)
        numbers = _numbers(bits, left_kind), _numbers(right.read(), right_kind)
        is_unknown = bad_rows[:, None] | self.unwritten_lines(group, right)
        return WarpgroupProduct(lane, *numbers, left, right), is_unknown

    def tile(
        self, group: Group, lane: Lane, descriptor: int, lines: int, is_transposed: bool
    ) -> Extent:
        """A descriptor has only the low bits of an address, which tell the shared variable."""
        low, size = 16 * (descriptor & 0x3FFF), self.left.bits // 8
        placed = group.batch.machine.placed.values()
        bases = [one.base for one in placed if one.space == "shared" and not one.view_of]
        offset, base = min(
            (((low - one) % (1 << DESCRIPTOR_BITS), one) for one in bases), default=(0, 0)
        )
        distances = _layout(descriptor, lines, size, is_transposed)
        return find_extent(alone(group, lane), "shared", base + offset, distances, size, False)

    def unwritten_lines(self, group: Group, tile: Extent) -> np.ndarray:
        gaps = tile.gaps()
        if gaps is None:
            return np.zeros(len(tile.offsets), bool)
        copy = pending_into(group.batch, tile.region)
        origin = UnwrittenTile(
            group.lanes,
            group.stack(self.instruction),
            tile.region,
            offset=int(tile.offsets[gaps != 0].min()),
            copy_line=group.line(copy) if copy else None,
        )
        group.batch.observers.undefined_made(group, self.instruction, origin)
        return np.asarray(gaps.any(axis=1))


def _in_warpgroup(value: Any, shape: tuple[int, int], row: int, first: int) -> np.ndarray:
    """A register as [guess, warp, lane]."""
    planes = np.broadcast_to(value, (len(value) if value.ndim == 3 else 1, *shape))
    return planes[:, row, first : first + 128].reshape(-1, 4, 32)


@rule("wgmma", f"mma_async fence commit_group wait_group sync aligned satfinite {SHAPE}")
def warpgroup_product(code: Code, instruction: Instruction) -> None:
    if not instruction.has("mma_async"):
        return  # only the checks follow the groups
    multiply = _Multiply(code, instruction)

    def complete(result: Operand, sources: list[Operand]) -> None:
        code.add(find_complete, 4, results=[result])

    def perform(results: list[Operand], sources: list[Operand]) -> None:
        code.python(multiply)

    code.collective(Collective(instruction, instruction, [], [], complete, perform, True))
