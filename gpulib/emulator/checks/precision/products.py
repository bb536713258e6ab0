"""The shadow of a tensor core's product: the same product of the exact operands, in float64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpulib.emulator.background import Extent, WarpgroupProduct
from gpulib.emulator.checks.precision.arithmetic import Sites, finish, values_in
from gpulib.emulator.checks.precision.memory import planes_at
from gpulib.emulator.checks.precision.shadow import CANCELLER, HALVES, Number, Word, unpack
from gpulib.emulator.checks.precision.sites import Mode
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.matrix import Fragment, fragments_of
from gpulib.emulator.instructions.rounding import FORMATS, FP8
from gpulib.emulator.instructions.warpgroup import as_matrix, as_words, fragments_in
from gpulib.emulator.native import fma
from gpulib.emulator.ptx.parse import Instruction, integer
from gpulib.emulator.values import BOOL, F32, F64, I32, Value, at, cast


def result_kind(instruction: Instruction) -> str:
    return instruction.types[0]


def _as_multiplied(kind: str, number: Number, sites: Sites, mode: Mode) -> Number:
    """A tensor core drops the last 13 bits of a float32."""
    if kind != "tf32":
        return number
    kept = cast(cast(number.value, I32) & -(1 << 13), F32)
    lost = (number.value - kept) * (mode is not Mode.ROUNDS)
    blame = np.where(abs(lost) > abs(number.error), sites.flush, number.blame)
    return Number(kept, number.error + lost, blame)


def _relative_error(number: Number) -> Value:
    return abs(number.error) / (abs(number.value) + 1e-30)


def _sum(
    kind: str, result: Value, product: Value, addend: Number, blame: Value, sites: Sites
) -> Number:
    """`product` is exact. `blame` is that of its least exact operand, which stands for all."""
    new = product + addend.value - result
    rounding = (abs(result) + abs(addend.value)) * 2.0 ** (2 - FORMATS[kind].precision)
    is_operands = (abs(new) > rounding) & (blame >> 16 << 19 != 0)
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


def of_wgmma(
    group: Group,
    products: list[WarpgroupProduct],
    sums: np.ndarray,
    registers: dict[str, list[Operand]],
    sites: Sites,
    mode: Mode,
) -> None:
    """`registers` has each register of the instruction, with its planes. It may correct `sums`."""
    instruction, m = group.place.instruction, group.batch.machine
    (result, left), (names, held, _, adds, *settings, _) = (
        fragments_in(instruction),
        instruction.operands,
    )
    sign, counts = np.prod(list(map(integer, settings[:2]))), group.read(adds, BOOL)

    def in_registers(fragment: Fragment, names: list[str], warps: np.ndarray) -> list[np.ndarray]:
        planes = zip(*(registers[name] for name in names), strict=True)
        return [as_matrix(fragment, group.get_words(list(one), warps)[0]) for one in planes]

    def operand(kind: str, values: np.ndarray, word: Callable[[], Word]) -> Number:
        if kind in FP8:
            return Number(values, values * 0, np.zeros(values.shape, I32))
        return _as_multiplied(kind, unpack(kind, word())[0], sites, mode)

    def in_memory(extent: Extent) -> Word:
        return [extent.read(), *planes_at(extent)][: len(registers[names[0]])]

    for product, its_sums in zip(products, sums, strict=True):
        row, first = product.lane
        warps = row * m.block_warps + first // 32 + np.arange(4)
        extent = product.left_extent
        a = operand(
            left.kind,
            product.left,
            lambda: in_memory(extent) if extent else in_registers(left, held, warps),  # noqa: B023
        )
        b = operand(instruction.types[2], product.right, lambda: in_memory(product.right_extent))  # noqa: B023
        worst = max(a, b, key=lambda one: _relative_error(one).mean())
        blame = worst.blame.flat[_relative_error(worst).argmax()]
        exact = sign * (a.value.astype(F64) + a.error) @ (b.value.astype(F64) + b.error).T
        (addend,) = unpack(result.kind, in_registers(result, names, warps))
        if not at(counts, product.lane):
            addend = Number(*map(np.zeros_like, addend))
        bits = as_matrix(result, its_sums)
        number = _sum(result.kind, values_in(result.kind, bits)[0], exact, addend, blame, sites)
        bits, *planes = finish(result.kind, bits, [number], mode)
        its_sums[:] = as_words(result, bits)
        targets = list(zip(*(registers[name] for name in names), strict=True))[1:]
        for its, plane in zip(targets, planes, strict=False):
            group.put_words(list(its), warps, as_words(result, plane)[None])
