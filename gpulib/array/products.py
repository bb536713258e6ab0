"""Matrix products with NumPy's rules for shapes and types, built on `gemm`."""

from gpulib.array.core import Array
from gpulib.array.creation import assign
from gpulib.array.dtypes import can_cast, promote
from gpulib.array.gemm import affine
from gpulib.array.operands import require_array


def rows_times(
    a: Array, b: Array, bias: Array | None, activation: str | None, precision: str
) -> Array:
    """`affine`, where `a` may also be a single row."""
    if len(a.shape) == 1:
        return affine(a[None], b, bias, activation, precision)[..., 0, :]
    return affine(a, b, bias, activation, precision)


def matmul(a: Array, b: Array, *, precision: str = "full", out: Array | None = None) -> Array:
    """The matrix product `a @ b`. Leading axes broadcast, and a vector's axis is dropped.

    int8 gives int32. `precision="tf32"` lets float32 use tensor cores, with 10 bits of mantissa.
    """
    a_shape, b_shape = require_array("matmul", a).shape, require_array("matmul", b).shape
    if not a_shape or not b_shape:
        raise ValueError("matmul() got a 0-d array. Multiply by a number with `*`.")
    inner = b_shape[-2 if len(b_shape) > 1 else 0]
    if a_shape[-1] != inner:
        raise ValueError(
            f"matmul(): the shapes {a_shape} and {b_shape} do not fit: "
            f"rows of {a_shape[-1]} meet columns of {inner}."
        )
    if a.dtype != b.dtype:
        dtype = promote(a.dtype, b.dtype)
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if a.dtype.kind == "b":
        counts = matmul(a.astype("int8"), b.astype("int8"), precision=precision)
        result = counts.astype("bool")
    elif len(b_shape) == 1:
        result = rows_times(a, b[:, None], None, None, precision)[..., 0]
    elif len(a_shape) == 1:
        result = rows_times(a, b, None, None, precision)
    else:
        result = affine(a, b, None, None, precision)
    if out is None:
        return result
    require_array("matmul", out)
    if out.shape != result.shape or not can_cast(result.dtype, out.dtype, "same_kind"):
        raise ValueError(
            f"matmul() gives {result.dtype} of shape {result.shape}, which cannot be written "
            f"into {out.dtype} of shape {out.shape}. Make a new array."
        )
    return assign(out, result)
