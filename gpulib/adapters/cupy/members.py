"""The operators, the indexing and the methods of `cupy.ndarray`."""

import operator
import pickle
from collections.abc import Callable, Iterator
from importlib import import_module
from inspect import isclass
from types import GenericAlias
from typing import Any

import numpy as np

from gpulib.adapters.cupy import creation, indexing, numerics, rules, ufuncs
from gpulib.adapters.cupy.arrays import ndarray, on_device, view_as
from gpulib.adapters.cupy.forwarding import call, copy_into, leaves, missing_in, words
from gpulib.adapters.cupy.functions import Method
from gpulib.adapters.cupy.surface import entry_of
from gpulib.runtime.lines import warn_user

_CLIP = ufuncs.ufunc("clip", entry_of("cupy._core._routines_math", "clip"), numerics.clip)


def _get_item(self: ndarray, key: Any) -> ndarray:
    return call(indexing.get_item, "getitem", (self, key))


def _set_item(self: ndarray, key: Any, value: Any) -> None:
    source: Any = on_device(value)
    while source is not None and source.ndim and len(source) == 1:
        source = source[0]
    if indexing.is_basic(key):
        target = _get_item(self, key)
        if source is None:
            creation.fill(target, value)
        else:
            copy_into(target, source, "setitem")
        return
    source = creation.asarray(value if source is None else source, self.dtype)
    call(indexing.set_item, "setitem", (self, key, source._host))
    if not (self._buffer.all_written and source._buffer.all_written):
        missing = missing_in(self)
        call(indexing.set_item, "setitem", (missing, key, missing_in(source)))
        self._buffer.mark_written(self._host, ~missing)


class flatiter:
    """`x.flat`. Writing through it reaches `x` even if that is not contiguous."""

    def __init__(self, array: Any) -> None:
        self.base, self._position = array, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> "flatiter":
        return self

    def __next__(self) -> ndarray:
        if self._position == len(self):
            raise StopIteration
        self._position += 1
        return self[self._position - 1]

    def copy(self) -> ndarray:
        return self.base.flatten()

    def __getitem__(self, key: Any) -> ndarray:
        return self.base.ravel()[self._checked(key)].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        self.base.put(np.arange(self.base.size)[self._checked(key)], value)

    def _checked(self, key: Any) -> Any:
        if key is None or isinstance(key, tuple) or not indexing.is_basic(key):
            raise IndexError("CuPy's flat takes only a number or a slice as its index.")
        return key


def _defers_to(other: Any) -> bool:
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > ndarray.__array_priority__


def _is_foreign(value: Any) -> bool:
    is_known = isinstance(value, np.ndarray) or on_device(value) is not None
    return hasattr(value, "__array_ufunc__") and not is_known


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: ndarray, other: Any) -> Any:
        if _defers_to(other):
            return NotImplemented
        # NumPy gives another library's array, such as Dask's, its turn.
        function = getattr(np, name) if _is_foreign(other) else ufuncs.named(name)
        return function(*((other, self) if is_reflected else (self, other)))

    return method


def _in_place(name: str) -> Callable[..., Any]:
    return lambda self, other: ufuncs.named(name)(self, other, self)


def _unary(name: str) -> Callable[..., Any]:
    return lambda self: ufuncs.named(name)(self)


def _comparison(name: str) -> Callable[..., Any]:
    def method(self: ndarray, other: Any) -> Any:
        asked = ["__eq__", "__ne__"] if name == "not_equal" else ["__eq__"]
        is_plain_object = other is None or all(
            getattr(type(other), each) is getattr(object, each) for each in asked
        )
        if name in ("equal", "not_equal") and is_plain_object and on_device(other) is None:
            return creation.array(np.full(self.shape, name == "not_equal"))
        return _operator(name)(self, _item_if_on_host(other))

    return method


def _item_if_on_host(value: Any) -> Any:
    """NumPy makes a 0-d array of a scalar that it compares, so CuPy's comparisons take one."""
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def _matmul(self: ndarray, other: Any) -> Any:
    if _defers_to(other):
        return NotImplemented
    return call(rules.matmul, "matmul", (self, ufuncs.as_operand(other, "matmul")))


def _on_host(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.get(), name)(*args, **kwargs)


def _truth(self: ndarray) -> bool:
    if not self.size:
        warn_user("The truth value of an empty array is ambiguous. Use .size.", DeprecationWarning)
    return bool(self.size and self.get())


def _part(name: str) -> property:
    def assign(self: ndarray, value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("cupy.ndarray does not have imaginary part to set")
        getattr(self, name)[...] = ufuncs.as_operand(value, name)

    return property(lambda self: call(operator.attrgetter(name), name, (self,)), assign)


def _iterate(self: ndarray) -> Iterator[ndarray]:
    if not self.ndim:
        raise TypeError("iteration over a 0-d array")
    return (_get_item(self, position) for position in range(len(self)))


def _view(self: ndarray, dtype: Any = None, type: Any = None) -> ndarray:
    if isclass(dtype) and issubclass(dtype, ndarray):
        dtype, type = None, dtype
    if type is not None and not (isclass(type) and issubclass(type, ndarray)):
        raise ValueError("Type must be a sub-type of ndarray type")
    result = call(np.ndarray.view, "view", (self,) if dtype is None else (self, dtype))
    return result if type is None else view_as(type, result, self)


def _reshape(self: ndarray, *shape: Any, order: str = "C", copy: bool | None = None) -> ndarray:
    sizes = [operator.index(size) for size in leaves([_listed(each) for each in shape])]
    options = {"order": order} if copy is None else {"order": order, "copy": copy}
    return call(np.ndarray.reshape, "reshape", (self, sizes), options, keep_order=True)


def _listed(value: Any) -> Any:
    return list(value) if np.iterable(value) else value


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


def _clip(self: ndarray, min: Any = None, max: Any = None, out: Any = None) -> ndarray:
    low, high = _extremes(self.dtype)
    return _CLIP(self, low if min is None else min, high if max is None else max, out=out)


def _extremes(dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (None, None)


def _compress(self: Any, condition: Any, axis: Any = None, out: Any = None) -> ndarray:
    return self.take(_nonzero(creation.asarray(condition))[0], axis, out)


def _nonzero(self: ndarray) -> tuple[ndarray, ...]:
    """Each array is a column of one table, and so is not contiguous."""
    if not self.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(call(np.argwhere, "nonzero", (self,)).T)


def _array_ufunc(self: ndarray, function: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if any(map(_is_foreign, args)):
        return NotImplemented
    if function.__name__ in _COMPARISONS.values():
        args = tuple(map(_item_if_on_host, args))
    if function is np.matmul:
        options = kwargs | {"out": kwargs.get("out", [None])[0]}
        return _array_function(self, function, (), args, options)
    name = entry_of("cupy", function.__name__).get("is", function.__name__).removeprefix("cupy:")
    if "ufunc" in entry_of("cupy", name):
        return getattr(ufuncs.named(name), method)(*args, **kwargs)
    own = getattr(import_module("cupyx.scipy.special"), name, None)
    return NotImplemented if own is None else getattr(own, method)(*args, **kwargs)


def _array_function(self: ndarray, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """NumPy's function, given a CuPy array, calls CuPy's of the same name."""
    modules = import_module("gpulib.adapters.cupy.modules")  # which imports this one
    module = getattr(function, "__module__", "numpy").replace("numpy", "cupy", 1)
    if not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
        return NotImplemented
    if not entry_of(module, function.__name__):
        return NotImplemented
    own = modules.look_up(module, function.__name__)
    return NotImplemented if own is function else own(*args, **kwargs)


def _method(name: str, by_numpy: Callable[..., Any] | None = None) -> Method:
    entry = {"signature": entry_of("cupy", "ndarray")["members"][name]}
    entry["operands"] = _OPERANDS.get(name, {})
    function = by_numpy or rules.RULES.get(name) or getattr(np.ndarray, name)
    return Method(f"cupy.ndarray.{name}", entry, function)


_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_METHODS = words("""
    all any argmax argmin argpartition argsort byteswap choose cumprod cumsum diagonal dot
    flatten max mean min prod put ravel repeat round searchsorted squeeze std sum swapaxes
    take trace transpose var
""")
# A method takes the operands that the function of its name does.
_OPERANDS = {
    name: entry_of("cupy", name).get("operands", {})
    for name in ("choose", "dot", "repeat", "searchsorted")
}
_ON_HOST = words("tolist tobytes tofile __int__ __float__ __complex__ __str__ __format__")

_MEMBERS = {
    **{f"__{sign}__": _operator(name) for sign, name in _ARITHMETIC.items()},
    **{f"__r{sign}__": _operator(name, is_reflected=True) for sign, name in _ARITHMETIC.items()},
    **{f"__i{sign}__": _in_place(name) for sign, name in _ARITHMETIC.items()},
    **{f"__{sign}__": _comparison(name) for sign, name in _COMPARISONS.items()},
    "__divmod__": _operator("divmod"),
    "__rdivmod__": _operator("divmod", is_reflected=True),
    "__matmul__": _matmul,
    "__neg__": _unary("negative"),
    "__abs__": _unary("absolute"),
    "__invert__": _unary("invert"),
    "__pos__": lambda self: self.copy(),
    "__bool__": _truth,
    "__bytes__": lambda self: bytes(self.get()),
    **{name: _method(name) for name in _METHODS},
    **{name: _on_host(name) for name in _ON_HOST},
    **{name: _part(name) for name in ("real", "imag")},
    **dict.fromkeys(
        ("conj", "conjugate"),
        lambda self: _unary("conjugate")(self) if self.dtype.kind == "c" else self,
    ),
    "T": property(lambda self: self.transpose()),
    "mT": property(lambda self: call(operator.attrgetter("mT"), "mT", (self,))),
    "item": lambda self: self.get().item(),
    "astype": creation.astype,
    "copy": lambda self, order="C": self.astype(self.dtype, order),
    "fill": creation.fill,
    "view": _view,
    "reshape": _reshape,
    "reduced_view": _reduced_view,
    "clip": _clip,
    "compress": _compress,
    "nonzero": _nonzero,
    "flat": property(flatiter),
    "ptp": _method("ptp"),
    "sort": _method("sort", rules.sort_in_place),
    "partition": _method("partition", rules.partition_in_place),
    "_add_reduceat": _method("_add_reduceat", np.add.reduceat),
    "scatter_add": lambda self, slices, value: ufuncs.named("add").at(self, slices, value),
    "dump": lambda self, file: pickle.dump(self, file),
    "dumps": lambda self: pickle.dumps(self),
    "__class_getitem__": classmethod(GenericAlias),
    "__getitem__": _get_item,
    "__setitem__": _set_item,
    "__iter__": _iterate,
    "__copy__": lambda self: self.copy(),
    "__deepcopy__": lambda self, memo: self.copy(),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
}
for _name, _member in _MEMBERS.items():
    setattr(ndarray, _name, _member)
