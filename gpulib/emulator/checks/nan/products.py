"""A tensor core's product, as arithmetic on three operands for each element of the result.

An element comes from a row of the left matrix, a column of the right one, and one addend. The most
suspect number of the row, and that of the column, stand for the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpulib.emulator.checks.nan.origins import suspicion
from gpulib.emulator.checks.nan.tags import Number, Tagged, bytes_in, numbers_in
from gpulib.emulator.instructions.matrix import Fragment, MmaOperands
from gpulib.emulator.instructions.rounding import FP8
from gpulib.emulator.values import by_thread, by_warp, spread


class Element(NamedTuple):
    register: int  # its position among the result's
    piece: int
    number: Number


def elements_of(fragment: Fragment, registers: list[Tagged]) -> list[Element]:
    """What each lane holds of a matrix, in the fragment's order."""
    if fragment.kind in FP8:
        return [
            Element(position, byte // 2, number)
            for position, register in enumerate(registers)
            for byte, number in enumerate(bytes_in(register, fragment.kind))
        ]
    kind = fragment.kind + "x2" if fragment.per_register == 2 else fragment.kind
    return [
        Element(position, piece, number)
        for position, register in enumerate(registers[: fragment.registers])
        for piece, number in numbers_in(register, kind).items()
    ]


def operands_of(
    product: MmaOperands, sources: list[list[Tagged]], shape: tuple[int, int]
) -> Iterator[list[Number]]:
    """The three operands of each of the result's elements."""
    left, right, addend = sources
    in_row = in_rows(product.left, left, shape)
    in_column = most_suspect(_matrix(product.right, right, shape), axis=-2)
    return spread_over(product.addend, in_row, in_column, addend, shape[1])


def in_rows(fragment: Fragment, registers: list[Tagged], shape: tuple[int, int]) -> Number:
    return most_suspect(_matrix(fragment, registers, shape), axis=-1)


def spread_over(
    addend: Fragment, in_row: Number, in_column: Number, registers: list[Tagged], threads: int
) -> Iterator[list[Number]]:
    """`in_row` and `in_column` are [block, warp, row or column]."""
    rows, columns = addend.places
    for position, element in enumerate(elements_of(addend, registers)):
        yield [
            Number(*(by_thread(part[..., rows[:, position]], threads) for part in in_row)),
            Number(*(by_thread(part[..., columns[:, position]], threads) for part in in_column)),
            element.number,
        ]


def _matrix(fragment: Fragment, registers: list[Tagged], shape: tuple[int, int]) -> Number:
    """Values and tags, each as [block, warp, row, column]."""
    parts = []
    for each in zip(*(element.number for element in elements_of(fragment, registers)), strict=True):
        by_lane = np.stack([by_warp(spread(part, shape), shape[1]) for part in each], axis=-1)
        outer = by_lane.shape[:2]
        flat = by_lane.reshape(*outer, -1).take(fragment.inverse_order, axis=-1)
        parts.append(flat.reshape(*outer, fragment.rows, fragment.columns))
    return Number(*parts)


def most_suspect(matrix: Number, axis: int) -> Number:
    chosen = suspicion(matrix).argmax(axis, keepdims=True)
    return Number(*(np.take_along_axis(part, chosen, axis).squeeze(axis) for part in matrix))
