"""Chooses and launches the kernel of reduce.cu for a reduction."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.array import layout, tape, workspace
from gpulib.array.core import Array
from gpulib.array.dtypes import C_NAMES, DType, wide
from gpulib.array.layout import THREADS, Axes, Shape, StridedRun, as_axes, ceil_div, power_of_two
from gpulib.array.operands import refusal
from gpulib.array.templates import instance
from gpulib.faults import Dim3
from gpulib.runtime.kernel import LibraryKernel
from gpulib.runtime.memory import Buffer

# A long reduction is split until there are about this many blocks. The number does not depend on
# the GPU, so neither does the order of a sum.
BLOCKS = 1024
LOADS = 4  # a thread makes at least this many loads, where there are enough
SPLIT_FROM = 16  # splitting pays only if a thread would make more loads than this
BESIDE = 8  # threads that read neighbouring results, in a block that is split
# A thread leaves up to 4 States of up to 16 bytes in the workspace.
assert BLOCKS <= workspace.TICKETS and BLOCKS * BESIDE * 4 * 16 <= workspace.PARTIAL_BYTES

# The result's type, by the kind of the elements, where it is not theirs.
RESULTS = {
    **dict.fromkeys(("sum", "prod"), {"b": "int64", "i": "int64", "u": "uint64"}),
    **dict.fromkeys(("argmax", "argmin"), dict.fromkeys("biuf", "int64")),
    **dict.fromkeys(("any", "all"), dict.fromkeys("biuf", "bool")),
    "mean": dict.fromkeys("biu", "float64"),
}


class ReductionPlan(NamedTuple):
    shape: Shape
    dtype: DType
    nbytes: int
    kernel: LibraryKernel | None = None  # None if the result is empty
    grid: Dim3 = (0, 0, 0)
    block: Dim3 = (0, 0, 0)
    args: tuple[Any, ...] = ()


def reduce(x: Array, name: str, axis: Axes, keepdims: bool, dtype: Any = None) -> Array:
    """Reduce `x` with the operation `name`. With `dtype`, it is converted to that and stays so."""
    if not isinstance(x, Array):
        raise refusal(name, x)
    if dtype is not None:
        x = x.astype(dtype, copy=False)
    if axis is not None and type(axis) is not int:
        axis = as_axes(axis, x.ndim)
    if tape.current.get() and tape.follows(x):
        return tape.run(name, reduce, (x, name, as_axes(axis, x.ndim), keepdims, dtype), {})
    ptr = x.buffer.ptr + x.offset
    shape, result, nbytes, kernel, grid, block, args = _plan(
        name, x.dtype, x.shape, x.strides, not ptr & 15, axis, keepdims, dtype is None
    )
    out = Buffer(nbytes, x.buffer.memory)
    if grid[1] > 1 and kernel:
        shared = workspace.take()
        kernel(grid, block, args + (ptr, out.ptr, shared.tickets, shared.partial))
        workspace.put_back(shared)
    elif kernel:
        kernel(grid, block, args + (ptr, out.ptr, 0, 0))
    return Array(out, shape, result)


@lru_cache(maxsize=4096)
def _plan(
    name: str,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    aligned: bool,
    axis: Axes,
    keepdims: bool,
    promote: bool,
) -> ReductionPlan:
    axes = as_axes(axis, len(shape))
    out = np.dtype(RESULTS.get(name, {}).get(wide(dtype).kind, dtype)) if promote else dtype
    others = [axis for axis in range(len(shape)) if axis not in axes]
    out_shape = tuple(1 if n in axes else m for n, m in enumerate(shape) if keepdims or n in others)
    results, count = prod(out_shape), prod(shape[axis] for axis in axes)
    if not count and name in ("max", "min", "argmax", "argmin"):
        raise ValueError(f"{name}() has no answer along an empty axis, in the shape {shape}.")
    if not results:
        return ReductionPlan(out_shape, out, 0)
    if not name.startswith("arg"):  # the order is free, so follow the memory
        axes = tuple(sorted(axes, key=lambda axis: -abs(strides[axis])))
    kept, reduced = (
        layout.merge_axes([shape[axis] for axis in group], [strides[axis] for axis in group])
        for group in (others, axes)
    )
    lanes_in_x = results == 1 or (
        count > 1 and abs(reduced[0].strides[0]) <= abs(kept[0].strides[0])
    )
    vector = 1
    if aligned and results * count >= layout.VECTOR_FROM:
        runs, most = (reduced + kept, 16) if lanes_in_x else (kept + reduced, 4)
        vector = _vector_length(runs, dtype.itemsize, most)
    along, across = (vector, 1) if lanes_in_x else (1, vector)
    kept, reduced = layout.in_vectors(kept, across), layout.in_vectors(reduced, along)
    grid, block = _geometry(results // across, count // along, lanes_in_x)

    operation, identity = _operation(name, dtype, out)
    types = C_NAMES[dtype], C_NAMES[out], layout.index_type(max(results, count))
    ranks = layout.capacity(kept), 1 if len(reduced) == 1 else layout.capacity(reduced)
    kernel = instance("reduce.cu", "reduce", operation, *types, *ranks, along, across, THREADS)
    args = *map(layout.pack_layout, (kept, reduced), ranks), identity, count, int(lanes_in_x)
    return ReductionPlan(out_shape, out, results * out.itemsize, kernel, grid, block, args)


def _operation(name: str, dtype: DType, out: DType) -> tuple[str, bytes]:
    """The operation's type in reduce.cu, and the State that it starts from."""
    finds_index = name.startswith("arg")
    widest = np.dtype({"f": "f8", "u": "u8"}.get(wide(dtype).kind, "i8"))
    state = widest if finds_index else wide(out)
    lowest, highest = (-np.inf, np.inf) if state.kind == "f" else (0, 1)
    if state.kind in "iu":
        lowest, highest = np.iinfo(state).min, np.iinfo(state).max
    operation = {"any": "max", "all": "min"}.get(name, name)
    start = {"sum": 0, "mean": 0, "prod": 1, "max": lowest, "min": highest}
    identity = state.type(start[operation.removeprefix("arg")]).tobytes()
    if finds_index:
        identity += np.int64(np.iinfo(np.int64).max).tobytes()
    return f"gpulib::{operation.title()}<{C_NAMES[state]}>", identity


def _vector_length(runs: list[StridedRun], itemsize: int, most: int) -> int:
    """How many elements one load can take along the first of these axes."""
    (length, (stride,)), *slower = runs
    vector = min(layout.VECTOR_BYTES // itemsize, most)
    rows_aligned = all(step % (vector * itemsize) == 0 for _, (step,) in slower)
    return vector if stride == itemsize and length % vector == 0 and rows_aligned else 1


def _geometry(results: int, count: int, lanes_in_x: bool) -> tuple[Dim3, Dim3]:
    """A grid and a block whose neighbouring threads read neighbouring memory."""
    beside = 1 if lanes_in_x else min(power_of_two(results), BESIDE)
    lanes = min(power_of_two(ceil_div(count, LOADS)), THREADS // beside)
    beside = min(power_of_two(results), THREADS // lanes)
    columns, loads = ceil_div(results, beside), ceil_div(count, lanes)
    parts = max(1, min(BLOCKS // columns, loads // LOADS)) if loads > SPLIT_FROM else 1
    return (columns, parts, 1), (lanes, beside, 1) if lanes_in_x else (beside, lanes, 1)
