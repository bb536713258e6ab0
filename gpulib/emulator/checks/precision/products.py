"""The shadow of a tensor core's product: the same product of the exact operands, in float64."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.background import Extent, WarpgroupProduct
from gpulib.emulator.checks.precision.arithmetic import Sites, finish, values_in
from gpulib.emulator.checks.precision.memory import planes_at
from gpulib.emulator.checks.precision.shadow import CANCELLER, HALVES, SITE, Number, Word, unpack
from gpulib.emulator.checks.precision.sites import Mode
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.matrix import Fragment, fragments_of
from gpulib.emulator.instructions.rounding import FORMATS, FP8
from gpulib.emulator.instructions.warpgroup import as_matrix, as_words, fragments_in
from gpulib.emulator.native import fma
from gpulib.emulator.ptx.parse import Instruction, integer
from gpulib.emulator.values import BOOL, F32, F64, I32, Value, at, cast


def _as_multiplied(kind: str, number: Number, sites: Sites, mode: Mode) -> Number:
    """A tensor core drops the last 13 bits of a float32."""
    if kind != "tf32":
        return number
    kept = cast(cast(number.value, I32) & -(1 << 13), F32)
    lost = (number.value - kept) * (mode is not Mode.ROUNDS)
    blame = np.where(abs(lost) > abs(number.error), sites.inputs, number.blame)
    return Number(kept, number.error + lost, blame)


def _relative_error(number: Number) -> Value:
    return abs(number.error) / (abs(number.value) + 1e-30)


def _sum(
    kind: str, result: Value, product: Value, addend: Number, blame: Value, sites: Sites
) -> Number:
    """`product` is exact. `blame` is that of its least exact operand, which stands for all."""
    new = product + addend.value - result
    rounding = (abs(result) + abs(addend.value)) * 2.0 ** (2 - FORMATS[kind].precision)
    is_operands = (abs(new) > rounding) & (blame >> 16 & SITE != 0)
    blame = np.where(is_operands, blame & ~CANCELLER, sites.rounding)
    blame = np.where(abs(new) > abs(addend.error), blame, addend.blame)
    return Number(result, new + addend.error, blame)


def _packed(kind: str) -> str:
    return f"{kind}x2" if kind in HALVES else kind


def _numbers(fragment: Fragment, words: Sequence[Word]) -> list[Number]:
    if fragment.kind not in FP8:
        return [number for word in words for number in unpack(_packed(fragment.kind), word)]
    values = fragment.elements([word[0] for word in words])
    return [Number(value, value * 0, words[0][0] & 0) for value in values]


def of_mma(instruction: Instruction, mode: Mode) -> Callable[..., Sequence[Word]]:
    result, left, right, addend = fragments_of(instruction)

    def widening(function: Callable[..., Any], words: list[Word], sites: Sites) -> Sequence[Word]:
        a, b = (
            [_as_multiplied(fragment.kind, one, sites, mode) for one in _numbers(fragment, its)]
            for fragment, its in (
                (left, words[: left.registers]),
                (right, words[left.registers : -addend.registers]),
            )
        )
        most, blame = _relative_error(a[0]), a[0].blame
        for number in (*a[1:], *b):
            blame = np.where(_relative_error(number) > most, number.blame, blame)
            most = np.maximum(most, _relative_error(number))
        x, y = ([one.value.astype(F64) + one.error for one in its] for its in (a, b))
        addends = enumerate(_numbers(addend, words[-addend.registers :]))
        found, kind, (rows, columns) = [], _packed(result.kind), result.places
        for bits in function(*(word[0] for word in words)):
            numbers = []
            for value, (n, start) in zip(values_in(kind, bits), addends, strict=False):
                product: Value = 0
                for k in range(left.columns):
                    factors = left.fetch(x, rows[:, n], k), right.fetch(y, k, columns[:, n])
                    product = fma(*factors, product)
                numbers.append(_sum(result.kind, value, product, start, blame, sites))
            found.append(finish(kind, bits, numbers, mode))
        return found

    return widening


class Wgmma(NamedTuple):
    """One in a kernel's code. Like the instruction itself, its shadow is worked out in Python."""

    instruction: Instruction
    registers: dict[str, list[Operand]]  # each that it names, and then its planes
    sites: Sites
    mode: Mode

    def follow(self, group: Group, product: WarpgroupProduct, sums: np.ndarray) -> None:
        """For one warpgroup. In an experiment, it corrects `sums`."""
        result, left = fragments_in(self.instruction)
        names, held, _, adds, *settings, _ = self.instruction.operands
        row, first = product.lane
        warps = row * group.batch.machine.block_warps + first // 32 + np.arange(4)
        width = len(self.registers[names[0]])

        def planes(names: list[str]) -> list[list[Operand]]:
            return [[self.registers[name][n] for name in names] for n in range(width)]

        def in_registers(fragment: Fragment, names: list[str]) -> Word:
            return [as_matrix(fragment, group.get_words(one, warps)[0]) for one in planes(names)]

        def operand(kind: str, values: np.ndarray, extent: Extent | None) -> Number:
            if kind in FP8:
                return Number(values, values * 0, np.zeros(values.shape, I32))
            word = [extent.read(), *planes_at(extent)] if extent else in_registers(left, held)
            return _as_multiplied(kind, unpack(kind, word[:width])[0], self.sites, self.mode)

        a = operand(left.kind, product.left, product.left_extent)
        b = operand(self.instruction.types[2], product.right, product.right_extent)
        worst = max(a, b, key=lambda one: _relative_error(one).mean())
        blame = worst.blame.flat[_relative_error(worst).argmax()]
        exact = (a.value.astype(F64) + a.error) @ (b.value.astype(F64) + b.error).T
        exact *= np.prod([integer(sign) for sign in settings[:2]])

        (addend,) = unpack(result.kind, in_registers(result, names))
        if not at(group.read(adds, BOOL), product.lane):
            addend = Number(*map(np.zeros_like, addend))
        bits = as_matrix(result, sums)
        (value,) = values_in(result.kind, bits)
        number = _sum(result.kind, value, exact, addend, blame, self.sites)
        bits, *shadow = finish(result.kind, bits, [number], self.mode)
        sums[:] = as_words(result, bits)
        for registers, plane in zip(planes(names)[1:], shadow, strict=False):
            group.put_words(registers, warps, as_words(result, plane)[None])
