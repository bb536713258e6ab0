"""Reductions over axes, with NumPy's names and result types. `axis=None` reduces them all."""

import builtins
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulib.array import tape
from gpulib.array.core import Array
from gpulib.array.dtypes import DType, wide
from gpulib.array.layout import Axes, as_axes
from gpulib.array.operands import require_array
from gpulib.array.reducer import reduce
from gpulib.array.ufuncs import sqrt, square

BOOL, INT64, UINT64, FLOAT64 = map(np.dtype, "?lLd")
TOTALS = {"b": INT64, "i": INT64, "u": UINT64}
AVERAGES = dict.fromkeys("biu", FLOAT64)
INDICES, TRUTHS = dict.fromkeys("biuf", INT64), dict.fromkeys("biuf", BOOL)


def _reduce(
    name: str, x: Array, axis: Axes, keepdims: bool, types: dict[str, DType], dtype: Any = None
) -> Array:
    """`types` gives the result's type by the kind of the elements, where it is not theirs."""
    axes = as_axes(axis, len(require_array(name, x).shape))
    if dtype is not None:
        x, types = x.astype(dtype, copy=False), {}
    args = x, name, axes, bool(keepdims), types.get(x.dtype.kind, x.dtype)
    return tape.run(name, reduce, args, {})


def sum(
    x: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The sum. Integers are added in 64 bits, and float16 in float32."""
    return _reduce("sum", x, axis, keepdims, TOTALS, dtype)


def prod(
    x: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The product."""
    return _reduce("prod", x, axis, keepdims, TOTALS, dtype)


def mean(
    x: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The arithmetic mean. That of integers is a float64."""
    if dtype is not None and np.dtype(dtype).kind != "f":
        return mean(x, axis, keepdims=keepdims).astype(dtype)
    return _reduce("mean", x, axis, keepdims, AVERAGES, dtype)


def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims, {})


def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims, {})


def argmax(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first largest element. Without an axis, it counts in C order."""
    return _reduce("argmax", x, _one_axis("argmax", axis), keepdims, INDICES)


def argmin(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first smallest element. Without an axis, it counts in C order."""
    return _reduce("argmin", x, _one_axis("argmin", axis), keepdims, INDICES)


def _one_axis(name: str, axis: Any) -> int | None:
    if isinstance(axis, tuple | list):
        raise TypeError(f"{name}() takes one axis or None, not {axis}.")
    return axis


def any(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return _reduce("any", x, axis, keepdims, TRUTHS)


def all(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return _reduce("all", x, axis, keepdims, TRUTHS)


def var(x: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The variance: the sum of squared deviations, over the count less `ddof`."""
    dtype = AVERAGES.get(require_array("var", x).dtype.kind, x.dtype)
    x = x.astype(wide(dtype), copy=False)
    count = math.prod(x.shape[n] for n in as_axes(axis, x.ndim))
    squares = sum(square(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    return (squares / builtins.max(count - ddof, 0)).astype(dtype, copy=False)


def std(x: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """The square root of the variance."""
    return sqrt(var(require_array("std", x), axis, ddof=ddof, keepdims=keepdims))
