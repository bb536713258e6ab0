"""The operators, the indexing and the methods of `cupy.ndarray`, each forwarded to NumPy's."""

import operator
from collections.abc import Callable, Iterator
from inspect import isclass
from types import GenericAlias
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray, view_as
from gpulib.adapters.cupy.forwarding import ForwardedFunction, call, words
from gpulib.adapters.cupy.indexing import as_tuple, get_item, set_item


def _assign(self: ndarray, key: Any, value: Any) -> None:
    is_slice = not any(isinstance(part, ndarray | np.ndarray | list) for part in as_tuple(key))
    if is_slice and isinstance(value, np.ndarray | list) and _is_sequence(value):
        raise ValueError(
            "non-scalar numpy.ndarray cannot be used for fill. Copy it with cupy.asarray()."
        )
    call(set_item, "setitem", (self, key, value), {})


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


def _method(function: ForwardedFunction) -> Callable[..., Any]:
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


def _view(self: ndarray, dtype: Any = None, type: Any = None) -> ndarray:
    if isclass(dtype) and issubclass(dtype, ndarray):
        dtype, type = None, dtype
    result = call(np.ndarray.view, "view", (self,) if dtype is None else (self, dtype), {})
    return result if type is None else view_as(type, result, self)


def _reduced_view(self: Any) -> ndarray:
    """A view with the fewest axes: two become one wherever a single stride walks both."""
    shape: list[int] = []
    outer_stride = None
    for length, stride in zip(self.shape, self.strides, strict=True):
        if length == 1:
            continue
        if outer_stride == length * stride:
            shape[-1] *= length
        else:
            shape.append(length)
        outer_stride = stride
    return self if self.ndim < 2 else self.reshape(-1 if self._c_contiguous else shape)


def _array_ufunc(self: ndarray, function: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    target = function if method == "__call__" else getattr(function, method)
    return ForwardedFunction(target, function.__name__)(*args, **kwargs)


def _array_function(self: ndarray, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return ForwardedFunction(function, function.__name__)(*args, **kwargs)


_ARITHMETIC = words("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift")
_OPERATORS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in words("lt le eq ne gt ge neg pos abs invert divmod rdivmod")),
]
_METHODS = words("""
    all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy
    cumprod cumsum diagonal dot fill flatten max mean min nonzero partition prod put ravel repeat
    reshape round searchsorted sort squeeze std sum swapaxes take trace transpose var
""")
_ON_HOST = words("""
    item tolist tobytes tofile __bool__ __int__ __float__ __complex__ __str__ __format__
""")

_MEMBERS = {
    **{name: _operator(name) for name in _OPERATORS},
    **{name: _method(ForwardedFunction(getattr(np.ndarray, name), name)) for name in _METHODS},
    **{name: _on_host(name) for name in _ON_HOST},
    **{name: _part(name) for name in ("T", "mT", "real", "imag")},
    "view": _view,
    "reduced_view": _reduced_view,
    "flat": property(_Flat),
    "ptp": _method(ForwardedFunction(np.ptp, "ptp")),
    "scatter_add": _method(ForwardedFunction(np.add.at, "scatter_add")),
    "__class_getitem__": classmethod(GenericAlias),
    "__getitem__": lambda self, key: call(get_item, "getitem", (self, key), {}),
    "__setitem__": _assign,
    "__iter__": _iterate,
    "__copy__": lambda self: self.copy(),
    "__deepcopy__": lambda self, memo: self.copy(),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
}
for _name, _member in _MEMBERS.items():
    setattr(ndarray, _name, _member)
