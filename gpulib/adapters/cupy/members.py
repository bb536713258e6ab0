"""The operators, the indexing and the methods of `cupy.ndarray`, each forwarded to NumPy's."""

import operator
from collections.abc import Callable, Iterator
from types import GenericAlias
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray
from gpulib.adapters.cupy.forwarding import Function, call, words


def _wrapped_index(key: Any, shape: tuple[int, ...]) -> Any:
    """CuPy wraps an index array around, where NumPy raises: of 4 items, `x[[5]]` is `x[[1]]`."""
    parts = [np.asarray(p) if isinstance(p, list) else p for p in _as_tuple(key)]
    widths = [_axes_taken(part) for part in parts]
    axis, wrapped = 0, []
    for part, width in zip(parts, widths, strict=True):
        is_index_array = isinstance(part, np.ndarray) and part.dtype.kind in "iu"
        if is_index_array and axis < len(shape) and shape[axis]:
            part = part.astype(np.int64) % shape[axis]
        axis += len(shape) - sum(widths) if part is Ellipsis else width
        wrapped.append(part)
    return tuple(wrapped)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1


def _as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _with_int_bounds(key: Any) -> Any:
    """CuPy takes whatever `int` takes as a slice's bound, such as the 0-d array `x.argmax()`."""
    if isinstance(key, tuple):
        return tuple(map(_with_int_bounds, key))
    if isinstance(key, slice):
        return slice(*(None if n is None else int(n) for n in (key.start, key.stop, key.step)))
    return key


def _get_item(host: np.ndarray, key: Any) -> Any:
    key = _with_int_bounds(key)
    try:
        result = host[key]
    except IndexError:
        return host[_wrapped_index(key, host.shape)]
    # NumPy copies a single element out. In CuPy it is a 0-d view, which a kernel may write to.
    return host[(*_as_tuple(key), ...)] if isinstance(result, np.generic) else result


def _set_item(host: np.ndarray, key: Any, value: Any) -> None:
    key = _with_int_bounds(key)
    try:
        host[key] = value
    except IndexError:
        host[_wrapped_index(key, host.shape)] = value


def _assign(self: ndarray, key: Any, value: Any) -> None:
    is_slice = not any(isinstance(part, ndarray | np.ndarray | list) for part in _as_tuple(key))
    if is_slice and isinstance(value, np.ndarray | list) and _is_sequence(value):
        raise ValueError(
            "non-scalar numpy.ndarray cannot be used for fill. Copy it with cupy.asarray()."
        )
    call(_set_item, "setitem", (self, key, value), {})


def _is_sequence(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or value.ndim > 0


class _Flat:
    """`x.flat`. Writing through it reaches `x` even if that is not contiguous."""

    def __init__(self, array: Any) -> None:
        self.base = array

    def __len__(self) -> int:
        return self.base.size

    def __getitem__(self, key: Any) -> ndarray:
        return self.base.ravel()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        call(np.flatiter.__setitem__, "flat", (self.base._host.flat, key, value), {})


def _operator(name: str) -> Callable[..., Any]:
    def method(self: ndarray, *others: Any) -> Any:
        if any(_has_own_operators(other) for other in others):
            return NotImplemented
        if others and isinstance(others[0], list | tuple):
            raise TypeError(f"Unsupported type {type(others[0])}. Make it a CuPy array.")
        return call(getattr(np.ndarray, name), name, (self, *others), {}, refuse_host=others)

    return method


def _has_own_operators(other: Any) -> bool:
    return getattr(other, "__array_ufunc__", True) is None


def _method(function: Function) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _on_host(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.get(), name)(*args, **kwargs)


def _part(name: str) -> property:
    return property(
        lambda self: call(operator.attrgetter(name), name, (self,), {}),
        lambda self, value: call(setattr, name, (self, name, value), {}, refuse_host=value),
    )


def _iterate(self: ndarray) -> Iterator[ndarray]:
    if not self.ndim:
        raise TypeError("iteration over a 0-d array")
    return (self[position] for position in range(len(self)))  # type: ignore[index]


def _array_ufunc(self: ndarray, function: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    target = function if method == "__call__" else getattr(function, method)
    return Function(target, function.__name__)(*args, **kwargs)


def _array_function(self: ndarray, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return Function(function, function.__name__)(*args, **kwargs)


_ARITHMETIC = words("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift")
_OPERATORS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in words("lt le eq ne gt ge neg pos abs invert divmod rdivmod")),
]
_METHODS = words("""
    all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy
    cumprod cumsum diagonal dot fill flatten max mean min nonzero partition prod put ravel repeat
    reshape round searchsorted sort squeeze std sum swapaxes take trace transpose var view
""")
_ON_HOST = words("""
    item tolist tobytes tofile __bool__ __int__ __float__ __complex__ __str__ __format__
""")

_MEMBERS = {
    **{name: _operator(name) for name in _OPERATORS},
    **{name: _method(Function(getattr(np.ndarray, name), name)) for name in _METHODS},
    **{name: _on_host(name) for name in _ON_HOST},
    **{name: _part(name) for name in ("T", "mT", "real", "imag")},
    "flat": property(_Flat),
    "ptp": _method(Function(np.ptp, "ptp")),
    "scatter_add": _method(Function(np.add.at, "scatter_add")),
    "__class_getitem__": classmethod(GenericAlias),
    "__getitem__": lambda self, key: call(_get_item, "getitem", (self, key), {}),
    "__setitem__": _assign,
    "__iter__": _iterate,
    "__copy__": lambda self: self.copy(),
    "__deepcopy__": lambda self, memo: self.copy(),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
}
for _name, _member in _MEMBERS.items():
    setattr(ndarray, _name, _member)
