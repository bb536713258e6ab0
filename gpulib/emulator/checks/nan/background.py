"""Tags through Hopper's `wgmma` and TMA, which observers hear of as whole tiles."""

import numpy as np

from gpulib.emulator.background import Extent, WarpgroupProduct
from gpulib.emulator.checks.nan import products
from gpulib.emulator.checks.nan.origins import Operation
from gpulib.emulator.checks.nan.step import TaggedStep
from gpulib.emulator.checks.nan.tags import IN_BYTE, MemoryTags, Number, Tagged, Tags
from gpulib.emulator.instructions.warpgroup import fragments_in
from gpulib.emulator.values import BOOL, DTYPES, I32, I64


def pieces_at(extent: Extent) -> np.ndarray:
    """Those of each element, along a new last axis."""
    first = (extent.row * extent.region.data.shape[1] + extent.offsets) // 2
    return first[..., None] + np.arange(max(extent.itemsize // 2, 1))


def all_finite(step: TaggedStep, sums: np.ndarray) -> bool:
    kind = step.instruction.types[0]
    return kind == "s32" or bool(np.isfinite(sums.view(DTYPES[kind])).all())


def of_products(step: TaggedStep, made: list[WarpgroupProduct], sums: np.ndarray) -> list[Tags]:
    """For each register of the sums, which still hold the addends."""
    (result, left), lanes = fragments_in(step.instruction), step.group.lanes
    names, held, _, adds = step.instruction.operands[:4]
    blocks, threads = lanes.shape
    memory, warps = step.launch.batches[step.group.batch].memory, -(-threads // 32)
    in_row = Number(np.zeros((blocks, warps, 16)), np.zeros((blocks, warps, 16), I64))
    in_column = Number(*(np.zeros((blocks, warps, result.columns), t) for t in (float, I64)))
    words = np.zeros((len(names), blocks, threads), I32)
    for product, its_sums in zip(made, sums, strict=True):
        row, first = product.lane
        group = row, slice(first // 32, first // 32 + 4)
        words[:, row, first : first + 128] = its_sums.transpose(1, 0, 2).reshape(-1, 128)
        suspects = _most_suspect(memory, product.right, product.right_extent)
        in_column.value[group], in_column.tag[group] = suspects
        if product.left_extent:
            suspects = _most_suspect(memory, product.left, product.left_extent)
            in_row.value[group], in_row.tag[group] = (part.reshape(4, 16) for part in suspects)
    if isinstance(held, list):
        in_row = products.in_rows(left, [step.operand(name, I32) for name in held], lanes.shape)
    counts = step.read(adds, BOOL)
    addends = [Tagged(step.read(name, I32) * counts, step.operand(name).tags) for name in names]
    elements = products.elements_of(result, [Tagged(word, {}) for word in words])
    each_operands = products.spread_over(result, in_row, in_column, addends, threads)
    tags: list[Tags] = [{} for _ in names]
    for (register, piece, number), operands in zip(elements, each_operands, strict=True):
        operation = Operation("mma", result.kind, operands)
        tags[register][piece] = step.follow(lanes, number.value, operation)
    return tags


def _most_suspect(memory: MemoryTags, values: np.ndarray, extent: Extent) -> Number:
    """Of each line."""
    table = memory.get(extent.region.base)
    tags = np.zeros(values.shape, I64) if table is None else table[pieces_at(extent)[..., -1]]
    return products.most_suspect(Number(values, np.where(tags > 0, tags & ~IN_BYTE, tags)), -1)
