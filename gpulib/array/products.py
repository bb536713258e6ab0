"""Matrix products with NumPy's rules for shapes, built on the product of two matrices."""

from math import prod

import numpy as np

from gpulib.array.core import Array, allocate, result_memory
from gpulib.array.creation import assign, stack
from gpulib.array.dtypes import C_NAMES
from gpulib.array.gemm import check_precision, gemm
from gpulib.array.operands import require_array
from gpulib.array.tape import recorded
from gpulib.array.templates import for_each
from gpulib.array.views import broadcast_to

SMALL_PRODUCT = 2**22  # multiplications that a plain kernel does in the time of a launch
SHORT_ROW = 2**10  # terms that one thread sums


@recorded
def affine(a: Array, b: Array, bias: Array | None, activation: str | None, precision: str) -> Array:
    """`activation(a @ b + bias)` for two matrices of one type, in one kernel."""
    memory = result_memory(a, b, bias)
    return gemm(a, b, bias=bias, activation=activation, precision=precision, memory=memory)


def rows_times(
    a: Array, b: Array, bias: Array | None, activation: str | None, precision: str
) -> Array:
    """`affine` along the last axis of `a`, which may have any leading axes."""
    if len(a.shape) == 2:
        return affine(a, b, bias, activation, precision)
    rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
    return affine(rows, b, bias, activation, precision).reshape(*a.shape[:-1], b.shape[1])


def matmul(a: Array, b: Array, *, precision: str = "full", out: Array | None = None) -> Array:
    """The matrix product `a @ b`. Leading axes broadcast, and a vector's axis is dropped.

    int8 gives int32. `precision="tf32"` lets float32 use tensor cores, with 10 bits of mantissa.
    """
    plain = type(a) is type(b) is Array and len(a.shape) == len(b.shape) == 2 and out is None
    if plain and a.dtype == b.dtype and a.dtype.kind != "b" and a.shape[1] == b.shape[0]:
        return affine(a, b, None, None, precision)  # a small product takes less than these checks
    require_array("matmul", a)
    require_array("matmul", b)
    check_precision(precision)
    if not a.shape or not b.shape:
        raise ValueError("matmul() got a 0-d array. Multiply by a number with `*`.")
    inner = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != inner:
        raise ValueError(
            f"matmul(): the shapes {a.shape} and {b.shape} do not fit: "
            f"rows of {a.shape[-1]} meet columns of {inner}."
        )
    dtype = np.promote_types(a.dtype, b.dtype)
    if dtype.kind == "b":
        result = matmul(a.astype("int8"), b.astype("int8")) != 0
    else:
        a, b = (x if x.dtype == dtype else x.astype(dtype) for x in (a, b))
        result = _product(a, b, precision)
    if out is None:
        return result
    require_array("matmul", out)
    if out.shape != result.shape or not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise ValueError(
            f"matmul() gives {result.dtype} of shape {result.shape}, which cannot be written "
            f"into {out.dtype} of shape {out.shape}. Make a new array."
        )
    return assign(out, result)


def _product(a: Array, b: Array, precision: str) -> Array:
    if b.ndim == 1:
        return _product(a, b[:, None], precision)[..., 0]
    if b.ndim == 2:
        return rows_times(a, b, None, None, precision)
    if a.ndim == 1:
        return _product(a[None], b, precision)[..., 0, :]
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(
            f"matmul(): the leading axes of {a.shape} and {b.shape} do not broadcast."
        ) from None
    a, b = (broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    shape, inner = (*batch, a.shape[-2], b.shape[-1]), a.shape[-1]
    if 0 in shape or (prod(shape[-2:]) * inner <= SMALL_PRODUCT and inner <= SHORT_ROW):
        return batched(a, b)
    results = [affine(a[n], b[n], None, None, precision) for n in np.ndindex(*batch)]
    return stack(results).reshape(shape)


@recorded
def batched(a: Array, b: Array) -> Array:
    """The products of small matrices with the same leading axes, in one kernel."""
    shape = (*a.shape[:-1], b.shape[-1])
    out = allocate(shape, np.dtype("int32") if a.dtype == np.int8 else a.dtype, result_memory(a, b))
    rows = Array(a.buffer, shape, a.dtype, (*a.strides[:-1], 0), a.offset)
    columns = Array(b.buffer, shape, b.dtype, (*b.strides[:-2], 0, b.strides[-1]), b.offset)
    types, inner = (
        (C_NAMES[a.dtype], C_NAMES[out.dtype]),
        (a.shape[-1], a.strides[-1], b.strides[-2]),
    )
    for_each("batched_product.cu", "batched_product", types, (out, rows, columns), *inner)
    return out
