"""The matrix product, with bias and activation fused: its checks, and the choice of a kernel.

Start at `gemm`. It describes a call as a `Product`, once for each layout of the operands. `choose`
then picks a path, from `hopper.py` or `portable.py`, which gives the function that launches it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.array import tape
from gpulib.array.core import Array, common_memory
from gpulib.array.dtypes import BFLOAT16, DType, is_float
from gpulib.array.gemm import hopper, portable
from gpulib.array.gemm.product import (
    ACTIVATIONS,
    TYPES,
    Operand,
    Product,
    ProductLauncher,
    capability,
    in_turn,
)
from gpulib.array.layout import Shape, StridedRun, broadcast_strides, merge_axes
from gpulib.runtime.memory import Buffer

Planner = Callable[[Product], ProductLauncher]
OperandLayout = tuple[Shape, Shape, DType]  # shape, strides, dtype


class GemmPlan(NamedTuple):
    launch: ProductLauncher | None  # None if the result is empty
    shape: Shape
    dtype: DType
    nbytes: int


def check_precision(precision: str) -> str:
    if precision not in ("full", "tf32"):
        raise ValueError(f'precision must be "full" or "tf32", not {precision!r}.')
    return precision


def gemm(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    activation: str | None = None,
    precision: str = "full",
    memory: str = "device",
    path: Planner | None = None,
) -> Array:
    """`activation(a @ b + bias)` for a (..., m, k) and b (..., k, n) of one dtype, in C order.

    Leading axes broadcast. int8 gives int32. `bias` is (n,), of the result's dtype. `path`, such as
    `portable.wmma`, overrides the choice of kernel, for tests and benchmarks.
    """
    return affine(a, b, bias, activation, precision, memory, path)


def affine(
    a: Array,
    b: Array,
    bias: Array | None,
    activation: str | None,
    precision: str,
    memory: str | None = None,
    path: Planner | None = None,
) -> Array:
    """`gemm`, by default into the operands' kind of memory. It is one step of a gradient's tape.

    A small product takes less time than this function, so it calls as few others as it can.
    """
    if tape.current.get() and any(map(tape.follows, (a, b, bias))):
        return tape.run("affine", affine, (a, b, bias, activation, precision, memory, path), {})
    a_buffer, b_buffer = a.buffer, b.buffer
    a_ptr, b_ptr = a_buffer.ptr + a.offset, b_buffer.ptr + b.offset
    launch, shape, dtype, nbytes = _plan(
        (a.shape, a.strides, a.dtype),
        (b.shape, b.strides, b.dtype),
        None if bias is None else (bias.shape, bias.strides, bias.dtype),
        a_ptr % 16 == 0,
        b_ptr % 16 == 0,
        activation,
        precision,
        path,
    )
    if memory is None:
        memory = common_memory(a_buffer.memory, b_buffer.memory)
        if bias is not None:
            memory = common_memory(memory, bias.memory)
    out = Buffer(nbytes, memory)
    if launch:
        launch(a_ptr, b_ptr, 0 if bias is None else bias.ptr, out.ptr)
    return Array(out, shape, dtype)


def choose(p: Product) -> Planner:
    """The path that suits a product."""
    work = p.m * p.n * p.k  # multiplications, for each matrix
    for_wmma = p.tf32 or p.dtype in (np.float16, np.int8)
    for_wmma |= p.dtype == BFLOAT16 and capability() >= 80
    if (for_wmma or p.dtype == np.float64) and hopper.suits(p):
        return hopper.plan
    if p.k < 8 or min(p.m, p.n) < 4:  # a tile would be nearly all padding
        return portable.dot
    if for_wmma:
        return portable.wmma
    # Below this size, cutting float32 into thirds costs more than the tensor cores save.
    if p.full_float32 and work >= 2**27 and min(p.m, p.n) >= 32 and hopper.suits(p):
        return hopper.plan
    few = p.m * p.n <= 256 or work * p.matrices <= 2**16
    return portable.dot if few else portable.tiled


@lru_cache(maxsize=1024)
def _plan(
    a: OperandLayout,
    b: OperandLayout,
    bias: OperandLayout | None,
    a_aligned: bool,
    b_aligned: bool,
    activation: str | None,
    precision: str,
    path: Planner | None,
) -> GemmPlan:
    (a_shape, a_strides, dtype), (b_shape, b_strides, b_dtype) = a, b
    shape = _result_shape(a_shape, b_shape)
    result = _result_dtype(dtype, b_dtype, activation)
    check_precision(precision)
    bias_step = _bias_step(bias, shape[-1], result) if bias else 0
    if 0 in shape:
        return GemmPlan(None, shape, result, 0)

    a_steps, b_steps = ([n // dtype.itemsize for n in each] for each in (a_strides, b_strides))
    product = Product(
        Operand(shape[-2], a_steps[-2], a_steps[-1], a_aligned),
        Operand(shape[-1], b_steps[-1], b_steps[-2], b_aligned),
        a_shape[-1],
        dtype,
        result,
        bias is not None,
        bias_step,
        activation,
        dtype == np.float32 and precision == "tf32" and capability() >= 80,
    )
    batch = shape[:-2]
    a_batch = broadcast_strides(a_shape[:-2], tuple(a_steps[:-2]), batch)
    b_batch = broadcast_strides(b_shape[:-2], tuple(b_steps[:-2]), batch)
    launch = _batched(product, merge_axes(batch, a_batch, b_batch), path)
    return GemmPlan(launch, shape, result, prod(shape) * result.itemsize)


def _batched(p: Product, runs: list[StridedRun], path: Planner | None) -> ProductLauncher:
    """Launches the single product `p` over a batch. `runs` are its axes, the fastest first."""
    runs = [run for run in runs if run.length > 1]
    if runs and runs[0].strides[1] == 0:  # one b serves them all, so a's may be one tall matrix
        count, (stride, _) = runs[0]
        if p.m == 1 or stride == p.m * p.a.line_stride:
            line_stride = stride if p.m == 1 else p.a.line_stride
            p = replace(p, a=replace(p.a, lines=count * p.m, line_stride=line_stride))
            runs = runs[1:]
    p = replace(p, a=_with_usable_pitch(p.a, p.k), b=_with_usable_pitch(p.b, p.k))

    # A kernel takes two axes of a batch, and any others are a loop of launches. Hopper's float32
    # kernel takes none, but for large matrices a loop of it is still the quickest way.
    one_by_one = path is None and p.full_float32 and choose(p) is hopper.plan
    taken, looped = ([], runs) if one_by_one else (runs[:2], runs[2:])
    inner, outer = [*taken, StridedRun(1, (0, 0)), StridedRun(1, (0, 0))][:2]
    operands = []
    for n, x in enumerate((p.a, p.b)):
        aligned = x.aligned and all(run.strides[n] * p.dtype.itemsize % 16 == 0 for run in looped)
        operands.append(
            replace(
                x, aligned=aligned, outer_stride=outer.strides[n], inner_stride=inner.strides[n]
            )
        )
    p = replace(p, a=operands[0], b=operands[1], outer=outer.length, inner=inner.length)
    launch, c_step = (path or choose(p))(p), p.results * p.result.itemsize
    for count, strides in looped:
        a_step, b_step = (stride * p.dtype.itemsize for stride in strides)
        launch, c_step = in_turn(launch, count, a_step, b_step, c_step), c_step * count
    return launch


def _with_usable_pitch(x: Operand, k: int) -> Operand:
    """A single line's stride to the next means nothing, so give it one that all kernels take."""
    return replace(x, line_stride=k + -k % 16) if x.lines == 1 else x


def _result_shape(a: Shape, b: Shape) -> Shape:
    if len(a) < 2 or len(b) < 2 or a[-1] != b[-2]:
        raise ValueError(f"cannot multiply shapes {a} and {b}. Pass (m, k) and (k, n).")
    try:
        return *np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]
    except ValueError:
        raise ValueError(f"matmul(): the leading axes of {a} and {b} do not broadcast.") from None


def _result_dtype(dtype: DType, b_dtype: DType, activation: str | None) -> np.dtype[Any]:
    if dtype != b_dtype or dtype.name not in TYPES:
        raise TypeError(f"cannot multiply {dtype} by {b_dtype}. Cast both to one real dtype.")
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(ACTIVATIONS)}, not {activation!r}.")
    if not is_float(dtype) and activation and (activation != "relu" or dtype != np.int8):
        raise TypeError(
            f"cannot apply {activation} to a product of {dtype}. Cast to a float dtype."
        )
    return np.dtype(np.int32) if dtype == np.int8 else dtype


def _bias_step(bias: OperandLayout, n: int, result: DType) -> int:
    shape, strides, dtype = bias
    if shape != (n,):
        raise ValueError(f"the bias has shape {shape}, but the product needs {(n,)}.")
    if dtype != result:
        raise TypeError(f'the bias is {dtype}, the product {result}. Use bias.astype("{result}").')
    return strides[0] // result.itemsize
