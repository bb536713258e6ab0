"""Chooses and launches the kernel of kernels/reduce.cu for a reduction."""

from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.array import layout
from gpulib.array.core import Array, allocate
from gpulib.array.dtypes import C_NAMES, DType, wide
from gpulib.array.layout import THREADS, Run, Shape, ceil_div, power_of_two
from gpulib.runtime.kernel import LibraryKernel, library_source
from gpulib.runtime.memory import Buffer

# A long reduction is split until there are about this many blocks. The number does not depend on
# the GPU, so neither does the order of a sum.
BLOCKS = 512
LOADS = 4  # a thread makes at least this many loads, where there are enough
SPLIT_FROM = 16  # a second launch pays only if a thread would make more loads than this


class Fold(NamedTuple):
    """An operation of reduce.cu, with all that both of its passes share."""

    operation: str
    identity: bytes
    count: int
    out: DType


class Pass(NamedTuple):
    kernel: LibraryKernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    args: tuple[Any, ...]


class Plan(NamedTuple):
    shape: Shape
    dtype: DType
    passes: tuple[Pass, ...]
    scratch: int  # bytes between two passes


def reduce(x: Array, name: str, axes: tuple[int, ...], keepdims: bool, dtype: DType) -> Array:
    """Reduce `x` over `axes` with the operation `name`, into an array of `dtype`."""
    ptr = x.ptr
    plan = _plan(name, x.dtype, x.shape, x.strides, not ptr & 15, axes, keepdims, dtype)
    out = allocate(plan.shape, plan.dtype, x.buffer.memory)
    scratch = Buffer(plan.scratch) if plan.scratch else out.buffer
    target, partial = out.buffer.ptr, scratch.ptr
    for kernel, grid, block, args in plan.passes:
        kernel(grid, block, (*args, ptr, target, partial))
        ptr = partial
    return out


@lru_cache(maxsize=4096)
def _plan(
    name: str,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    aligned: bool,
    axes: tuple[int, ...],
    keepdims: bool,
    out: DType,
) -> Plan:
    others = [axis for axis in range(len(shape)) if axis not in axes]
    out_shape = tuple(1 if n in axes else m for n, m in enumerate(shape) if keepdims or n in others)
    results, count = prod(out_shape), prod(shape[axis] for axis in axes)
    if not count and name in ("max", "min", "argmax", "argmin"):
        raise ValueError(f"{name}() has no answer along an empty axis, in the shape {shape}.")
    if not results:
        return Plan(out_shape, out, (), 0)
    if not name.startswith("arg"):  # the order is free, so follow the memory
        axes = tuple(sorted(axes, key=lambda axis: -abs(strides[axis])))
    kept, reduced = (
        layout.merge_axes([shape[axis] for axis in group], [strides[axis] for axis in group])
        for group in (others, axes)
    )
    fold = _fold(name, dtype, count, out)
    first = _pass(fold, C_NAMES[dtype], dtype.itemsize, kept, reduced, aligned, BLOCKS)
    parts, state = first.grid[1], len(fold.identity)
    if parts == 1:
        return Plan(out_shape, out, (first,), 0)
    kept, reduced = [(results, (state,))], [(parts, (results * state,))]
    second = _pass(fold, f"{fold.operation}::State", state, kept, reduced, False, 1)
    return Plan(out_shape, out, (first, second), parts * results * state)


def _fold(name: str, dtype: DType, count: int, out: DType) -> Fold:
    finds_index = name.startswith("arg")
    state = np.dtype({"f": "f8", "u": "u8"}.get(dtype.kind, "i8")) if finds_index else wide(out)
    lowest, highest = (-np.inf, np.inf) if state.kind == "f" else (0, 1)
    if state.kind in "iu":
        lowest, highest = np.iinfo(state).min, np.iinfo(state).max
    operation = {"any": "max", "all": "min"}.get(name, name)
    start = {"sum": 0, "mean": 0, "prod": 1, "max": lowest, "min": highest}
    identity = state.type(start[operation.removeprefix("arg")]).tobytes()
    if finds_index:
        identity += np.int64(np.iinfo(np.int64).max).tobytes()
    return Fold(f"gpulib::{operation.title()}<{C_NAMES[state]}>", identity, count, out)


def _pass(
    fold: Fold,
    element: str,
    itemsize: int,
    kept: list[Run],
    reduced: list[Run],
    aligned: bool,
    blocks: int,
) -> Pass:
    """One launch, whose neighbouring threads read neighbouring memory where they can."""
    results, count = (prod(length for length, _ in runs) for runs in (kept, reduced))
    lanes_in_x = results == 1 or (count > 1 and abs(reduced[0][1][0]) <= abs(kept[0][1][0]))
    (length, (stride,)), *slower = reduced + kept if lanes_in_x else kept + reduced
    vector = min(layout.VECTOR_BYTES // itemsize, 16 if lanes_in_x else 4)
    dense = aligned and stride == itemsize and length % vector == 0
    large = results * count >= layout.VECTOR_FROM
    if not (dense and large) or any(step % (vector * itemsize) for _, (step,) in slower):
        vector = 1
    along, across = (vector, 1) if lanes_in_x else (1, vector)
    index = layout.index_type(max(results, count))
    kept, reduced = layout.in_vectors(kept, across), layout.in_vectors(reduced, along)
    results, count = results // across, count // along

    beside = 1 if lanes_in_x else min(power_of_two(results), 32 if blocks > 1 else 4)
    lanes = min(power_of_two(ceil_div(count, LOADS)), THREADS // beside)
    beside = min(power_of_two(results), THREADS // lanes)
    columns, loads = ceil_div(results, beside), ceil_div(count, lanes)
    parts = max(1, min(blocks // columns, loads // LOADS)) if loads > SPLIT_FROM else 1

    ranks = layout.capacity(kept), 1 if len(reduced) == 1 else layout.capacity(reduced)
    kernel = _kernel(fold.operation, element, C_NAMES[fold.out], index, *ranks, along, across)
    layouts = map(layout.pack_layout, (kept, reduced), ranks)
    block = (lanes, beside, 1) if lanes_in_x else (beside, lanes, 1)
    args = *layouts, fold.identity, fold.count, int(lanes_in_x)
    return Pass(kernel, (columns, parts, 1), block, args)


@cache
def _kernel(*template_arguments: object) -> LibraryKernel:
    name = f"gpulib::reduce<{', '.join(map(str, template_arguments))}>"
    return LibraryKernel(library_source("reduce.cu"), name, ("-std=c++17",))
