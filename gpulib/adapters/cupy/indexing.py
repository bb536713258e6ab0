"""Indexing NumPy arrays by CuPy's rules, under which an index array is never out of range."""

from typing import Any

import numpy as np


def _wrapped_index(key: Any, shape: tuple[int, ...]) -> Any:
    """CuPy wraps an index array around, where NumPy raises: of 4 items, `x[[5]]` is `x[[1]]`."""
    parts = [np.asarray(p) if isinstance(p, list) and np.size(p) else p for p in as_tuple(key)]
    widths = [_axes_taken(part) for part in parts]
    axis, wrapped = 0, []
    for part, width in zip(parts, widths, strict=True):
        if isinstance(part, np.ndarray) and axis < len(shape):
            part = _around(part, shape[axis])
        axis += len(shape) - sum(widths) if part is Ellipsis else width
        wrapped.append(part)
    # Index arrays that do not broadcast raise ValueError in CuPy, as any operands do.
    np.broadcast_shapes(
        *(p.shape for p in wrapped if isinstance(p, np.ndarray) and p.dtype != bool)
    )
    return tuple(wrapped)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1


def as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def is_basic(key: Any) -> bool:
    """Whether it has no index array and no mask, and so selects a view."""
    if isinstance(key, list) and key and isinstance(key[0], str):  # some fields of a struct
        return True
    return all(
        part is None or part is ... or isinstance(part, slice) or _is_number(part)
        for part in as_tuple(key)
    )


def _is_number(part: Any) -> bool:
    return np.isscalar(part) and not isinstance(part, bool | np.bool_)


def _with_ints(key: Any, host: np.ndarray) -> Any:
    """CuPy takes whatever `int` takes as an index or a bound, such as the 0-d `x.argmax()`."""
    if isinstance(key, tuple):
        return tuple(_with_ints(part, host) for part in key)
    if isinstance(key, slice):
        return slice(*(None if n is None else int(n) for n in (key.start, key.stop, key.step)))
    return int(key) if _is_number(key) and not (host.dtype.names and type(key) is str) else key


def get_item(host: np.ndarray, key: Any) -> Any:
    key = _with_ints(key, host)
    try:
        result = host[key]
    except IndexError:
        return host[_wrapped_index(key, host.shape)]
    if isinstance(key, str) and result.ndim != host.ndim:
        raise ValueError("CuPy does not yet support accessing nested subarrays.")
    if isinstance(key, str) and not result.flags.aligned:
        raise ValueError(f"The result array with {key!r} is not sufficiently aligned for GPU use.")
    # NumPy copies a single element out. In CuPy it is a 0-d view, which a kernel may write to.
    return host[(*as_tuple(key), ...)] if isinstance(result, np.generic) else result


def set_item(host: np.ndarray, key: Any, value: Any) -> None:
    key = _with_ints(key, host)
    try:
        host[key] = value
    except IndexError:
        host[_wrapped_index(key, host.shape)] = value


def _around(indices: Any, length: int) -> Any:
    array = np.asarray(indices)
    return array.astype(np.int64) % length if length and array.dtype.kind in "iu" else indices


def take(a: np.ndarray, indices: Any, axis: int | None = None, out: Any = None) -> Any:
    a = np.atleast_1d(a)
    return a.take(_around(indices, np.size(a, axis)), axis, out)


def take_along_axis(a: np.ndarray, indices: Any, axis: int | None = -1) -> Any:
    return np.take_along_axis(a, _around(indices, np.size(a, axis)), axis)


def put(a: np.ndarray, ind: Any, v: Any, mode: Any = "wrap") -> None:
    a.put(_around(ind, a.size) if mode == "wrap" else ind, v, mode)


def at(function: Any, a: np.ndarray, key: Any, values: Any) -> None:
    function.at(a, _wrapped_index(key, a.shape), values)
