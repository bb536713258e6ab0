"""Reductions over axes, with NumPy's names and result types. `axis=None` reduces them all."""

import builtins
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulib.array.core import Array
from gpulib.array.dtypes import is_float, wide
from gpulib.array.layout import Axes, as_axes
from gpulib.array.operands import require_array
from gpulib.array.reducer import reduce
from gpulib.array.ufuncs import sqrt, square


def sum(
    x: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,  # only because `numpy.sum` passes it
    keepdims: bool = False,
) -> Array:
    """The sum. Integers are added in 64 bits, and 16-bit floats in float32."""
    if out is not None:
        raise TypeError("sum() takes no `out`. Assign its result.")
    return reduce(x, "sum", axis, keepdims, dtype)


def prod(
    x: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The product."""
    return reduce(x, "prod", axis, keepdims, dtype)


def mean(
    x: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The arithmetic mean. That of integers is a float64."""
    if dtype is not None and not is_float(np.dtype(dtype)):
        return mean(x, axis, keepdims=keepdims).astype(dtype)
    return reduce(x, "mean", axis, keepdims, dtype)


def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one."""
    return reduce(x, "max", axis, keepdims)


def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one."""
    return reduce(x, "min", axis, keepdims)


def argmax(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first largest element. Without an axis, it counts in C order."""
    return reduce(x, "argmax", _one_axis("argmax", axis), keepdims)


def argmin(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first smallest element. Without an axis, it counts in C order."""
    return reduce(x, "argmin", _one_axis("argmin", axis), keepdims)


def _one_axis(name: str, axis: Any) -> int | None:
    if isinstance(axis, tuple | list):
        raise TypeError(f"{name}() takes one axis or None, not {axis}.")
    return axis


def any(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return reduce(x, "any", axis, keepdims)


def all(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return reduce(x, "all", axis, keepdims)


def var(x: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The variance: the sum of squared deviations, over the count less `ddof`."""
    dtype = x.dtype if is_float(require_array("var", x).dtype) else np.dtype("float64")
    x = x.astype(wide(dtype), copy=False)
    count = math.prod(x.shape[n] for n in as_axes(axis, x.ndim))
    squares = sum(square(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    return (squares / builtins.max(count - ddof, 0)).astype(dtype, copy=False)


def std(x: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The square root of the variance."""
    return sqrt(var(require_array("std", x), axis, ddof=ddof, keepdims=keepdims))
