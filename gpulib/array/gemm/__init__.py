"""The matrix product, with bias and activation fused: its checks, and the choice of a kernel."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from gpulib.array.core import Array
from gpulib.array.gemm import hopper, portable
from gpulib.array.gemm.product import ACTIVATIONS, TYPES, Launcher, Operand, Product
from gpulib.runtime.memory import Buffer

Planner = Callable[[Product], Launcher]
Layout = tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]  # shape, strides, dtype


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
    """`activation(a @ b + bias)` for a (m, k) and b (k, n) of one dtype, in C order.

    int8 gives int32. `bias` is (n,), of the result's dtype. `path`, such as `portable.wmma`,
    overrides the choice of kernel, for tests and benchmarks.
    """
    a_ptr, b_ptr = a.buffer.ptr + a.offset, b.buffer.ptr + b.offset
    launch, shape, dtype, nbytes = _prepare(
        (a.shape, a.strides, a.dtype),
        (b.shape, b.strides, b.dtype),
        None if bias is None else (bias.shape, bias.strides, bias.dtype),
        a_ptr % 16 == 0,
        b_ptr % 16 == 0,
        activation,
        precision,
        path,
    )
    out = Buffer(nbytes, memory)
    if launch:
        launch(a_ptr, b_ptr, 0 if bias is None else bias.ptr, out.ptr)
    return Array(out, shape, dtype)


def choose(p: Product) -> Planner:
    """The path that suits a product."""
    few = p.m * p.n <= 256 or p.m * p.n * p.k <= 2**16
    if p.k < 8 or min(p.m, p.n) < 4:
        return portable.dot
    if p.tf32 or p.dtype in (np.float16, np.int8):
        return hopper.plan if hopper.suits(p) else portable.wmma
    if p.full_float32 and p.m * p.n * p.k >= 2**27 and hopper.suits(p):
        return hopper.plan
    return portable.dot if few else portable.tiled


@lru_cache(maxsize=1024)
def _prepare(
    a: Layout,
    b: Layout,
    bias: Layout | None,
    a_aligned: bool,
    b_aligned: bool,
    activation: str | None,
    precision: str,
    path: Planner | None,
) -> tuple[Launcher | None, tuple[int, int], np.dtype[Any], int]:
    (a_shape, a_strides, dtype), (b_shape, b_strides, b_dtype) = a, b
    if len(a_shape) != 2 or len(b_shape) != 2 or a_shape[1] != b_shape[0]:
        raise ValueError(f"cannot multiply shapes {a_shape} and {b_shape}. Pass (m, k) and (k, n).")
    if dtype != b_dtype or dtype.name not in TYPES:
        raise TypeError(f"cannot multiply {dtype} by {b_dtype}. Cast both to one real dtype.")
    check_precision(precision)
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(ACTIVATIONS)}, not {activation!r}.")
    if dtype.kind != "f" and activation and (activation != "relu" or dtype.name != "int8"):
        raise TypeError(
            f"cannot apply {activation} to a product of {dtype}. Cast to a float dtype."
        )
    (m, k), n, size = a_shape, b_shape[1], dtype.itemsize
    result = np.dtype(np.int32) if dtype == np.int8 else dtype
    if bias and bias[0] != (n,):
        raise ValueError(f"the bias has shape {bias[0]}, but the product needs {(n,)}.")
    if bias and bias[2] != result:
        raise TypeError(
            f'the bias is {bias[2]}, the product {result}. Use bias.astype("{result}").'
        )
    product = Product(
        Operand(m, a_strides[0] // size, a_strides[1] // size, a_aligned),
        Operand(n, b_strides[1] // size, b_strides[0] // size, b_aligned),
        k,
        dtype,
        result,
        bias is not None,
        bias[1][0] // result.itemsize if bias else 0,
        activation,
        dtype == np.float32 and precision == "tf32" and portable.capability() >= 80,
    )
    launch = (path or choose(product))(product) if m and n else None
    return launch, (m, n), result, m * n * result.itemsize
