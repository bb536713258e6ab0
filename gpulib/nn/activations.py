"""Activation functions, and softmax."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpulib.array import Array, empty_like, swapaxes
from gpulib.array.dtypes import DType, is_float, promote
from gpulib.array.elementwise import Elementwise
from gpulib.array.layout import THREADS, VECTOR_BYTES, VECTOR_FROM, ceil_div, power_of_two
from gpulib.array.operands import require_array
from gpulib.array.tape import recorded
from gpulib.faults import Dim3
from gpulib.nn.fused import dense, kernel
from gpulib.nn.gradient import custom_gradient


def in_floats(*dtypes: Any) -> Sequence[DType]:
    """The operands' common type or, for integers, the float type that NumPy's `exp` would give."""
    return [promote(*dtypes, np.dtype("float16"))] * (len(dtypes) + 1)


_relu = Elementwise("relu", "numpy::maximum(a, T(0))")
_sigmoid = Elementwise("sigmoid", "1 / (1 + exp(-a))", in_floats)


@recorded
def relu(x: Array, /) -> Array:
    """`x` where it is positive, and zero elsewhere."""
    return _relu(x)


@recorded
def sigmoid(x: Array, /) -> Array:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(x)


def softmax(x: Array, axis: int = -1) -> Array:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    return _along(require_array("softmax", x), axis, False)


def log_softmax(x: Array, axis: int = -1) -> Array:
    """The logarithm of `softmax`, accurate where that is too small to hold."""
    return _along(require_array("log_softmax", x), axis, True)


def _along(x: Array, axis: int, log: bool) -> Array:
    if not is_float(x.dtype):
        x = x.astype(in_floats(x.dtype)[0])
    if x.shape and axis in (-1, x.ndim - 1):
        return _rows(x, log)
    axis = operator.index(axis)  # one axis, and not a tuple of them
    return swapaxes(_rows(swapaxes(x, axis, -1), log), axis, -1)


@lru_cache(maxsize=1024)
def _geometry(rows: int, columns: int, each: int, itemsize: int) -> tuple[Dim3, Dim3]:
    """A grid and a block that give a thread `each` elements of a row, or of a chunk of it."""
    lanes = ceil_div(columns, each)
    if lanes > 32:
        # 16-bit floats take longer to compute than to read, so two blocks should overlap.
        chunks = ceil_div(lanes, 512 if itemsize == 2 else 1024)
        return (rows, 1, 1), (ceil_div(lanes, 32 * chunks) * 32, 1, 1)
    lanes = power_of_two(lanes)
    return (ceil_div(rows, THREADS // lanes), 1, 1), (lanes, THREADS // lanes, 1)


def _gradient(grad: Array, y: Array, x: Array, log: bool) -> Array:
    out = empty_like(y)
    if out.size:
        columns = y.shape[-1]
        grid, block = _geometry(y.size // columns, columns, 4, y.itemsize)
        args = y.size // columns, columns, out.ptr, grad.ptr, y.ptr
        kernel("softmax_gradient", y.dtype, int(log))(grid, block, args)
    return out


@custom_gradient(_gradient)
def _rows(x: Array, log: bool) -> Array:
    x, out, size = dense(x), empty_like(x), x.size
    if not size:
        return out
    columns, vector = x.shape[-1], 1
    if size < VECTOR_FROM:
        held = 4
    else:
        # Short rows spread over more threads. A long one needs all that 64 registers can hold.
        if columns <= 256 and x.itemsize > 2:
            held = 8
        elif columns <= 4096 or x.itemsize == 8:
            held = 16
        else:
            held = 32
        if x.ptr % VECTOR_BYTES == 0 and columns * x.itemsize % VECTOR_BYTES == 0:
            vector = VECTOR_BYTES // x.itemsize
    grid, block = _geometry(size // columns, columns, held, x.itemsize)
    launch = kernel("softmax", x.dtype, int(log), vector, held // vector)
    launch(grid, block, (size // columns, columns, out.ptr, x.ptr))
    return out
