"""Activation functions, and softmax."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpulib.array import Array, empty_like, swapaxes
from gpulib.array.dtypes import DType
from gpulib.array.elementwise import Elementwise, promote
from gpulib.array.layout import THREADS, ceil_div, power_of_two
from gpulib.array.operands import require_array
from gpulib.array.tape import recorded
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
    if x.dtype.kind != "f":
        x = x.astype(in_floats(x.dtype)[0])
    if x.shape and axis in (-1, x.ndim - 1):
        return _rows(x, log)
    return swapaxes(_rows(swapaxes(x, axis, -1), log), axis, -1)


def _launch(name: str, log: bool, *arrays: Array) -> Array:
    out = empty_like(arrays[-1])
    if out.size:
        columns = out.shape[-1]
        rows, lanes = out.size // columns, min(32, power_of_two(columns // 4))
        inputs = [dense(x) for x in arrays]
        kernel(name, out.dtype, int(log))(
            (ceil_div(rows, THREADS // lanes), 1, 1),
            (lanes, THREADS // lanes, 1),
            (rows, columns, out.ptr, *[x.ptr for x in inputs]),
        )
    return out


@custom_gradient(lambda grad, y, x, log: _launch("softmax_gradient", log, grad, y))
def _rows(x: Array, log: bool) -> Array:
    return _launch("softmax", log, x)
