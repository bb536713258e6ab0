"""Indexing NumPy arrays by CuPy's rules, under which an index array is never out of range."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def _wrapped_index(key: Any, shape: tuple[int, ...]) -> Any:
    """CuPy wraps an index array around, where NumPy raises: of 4 items, `x[[5]]` is `x[[1]]`."""
    parts = [np.asarray(p) if isinstance(p, list) and p else p for p in as_tuple(key)]
    widths = [_axes_taken(part) for part in parts]
    axis, wrapped = 0, []
    for part, width in zip(parts, widths, strict=True):
        if isinstance(part, np.ndarray) and axis < len(shape):
            part = _around(part, shape[axis])
        axis += len(shape) - sum(widths) if part is Ellipsis else width
        wrapped.append(part)
    return tuple(wrapped)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1


def as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _with_int_bounds(key: Any) -> Any:
    """CuPy takes whatever `int` takes as a slice's bound, such as the 0-d array `x.argmax()`."""
    if isinstance(key, tuple):
        return tuple(map(_with_int_bounds, key))
    if isinstance(key, slice):
        return slice(*(None if n is None else int(n) for n in (key.start, key.stop, key.step)))
    return key


def get_item(host: np.ndarray, key: Any) -> Any:
    key = _with_int_bounds(key)
    try:
        result = host[key]
    except IndexError:
        return host[_wrapped_index(key, host.shape)]
    # NumPy copies a single element out. In CuPy it is a 0-d view, which a kernel may write to.
    return host[(*as_tuple(key), ...)] if isinstance(result, np.generic) else result


def set_item(host: np.ndarray, key: Any, value: Any) -> None:
    key = _with_int_bounds(key)
    try:
        host[key] = value
    except IndexError:
        host[_wrapped_index(key, host.shape)] = value


def _around(indices: Any, length: int) -> Any:
    array = np.asarray(indices)
    return array.astype(np.int64) % length if length and array.dtype.kind in "iu" else indices


def _take(a: np.ndarray, indices: Any, axis: int | None = None, out: Any = None) -> Any:
    return a.take(_around(indices, np.size(a, axis)), axis, out)


def _take_along_axis(a: np.ndarray, indices: Any, axis: int | None = -1) -> Any:
    return np.take_along_axis(a, _around(indices, np.size(a, axis)), axis)


def _put(a: np.ndarray, ind: Any, v: Any, mode: Any = "wrap") -> None:
    a.put(_around(ind, a.size) if mode == "wrap" else ind, v, mode)


def _put_method(a: np.ndarray, indices: Any, values: Any, mode: Any = "wrap") -> None:
    _put(a, indices, values, mode)


def _at(function: np.ufunc, a: np.ndarray, key: Any, *values: Any) -> None:
    function.at(a, _wrapped_index(key, a.shape), *values)


def _argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> np.ndarray:
    """CuPy's sort always keeps equal elements in their order."""
    return np.argsort(a, axis, kind="stable")


# What stands for each of NumPy's functions that takes or gives indices by other rules.
BY_CUPYS_RULES: dict[Any, Callable[..., Any]] = {
    np.argsort: _argsort,
    np.ndarray.argsort: _argsort,
    np.take: _take,
    np.ndarray.take: _take,
    np.take_along_axis: _take_along_axis,
    np.put: _put,
    np.ndarray.put: _put_method,
    **{function.at: partial(_at, function) for function in (np.add, np.maximum, np.minimum)},
}
