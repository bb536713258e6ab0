"""Attaches the package's functions to `Array`, as its methods and operators."""

from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from gpulib.array import creation, exchange, indexing, printing, products, reductions, ufuncs, views
from gpulib.array.core import Array, Method
from gpulib.array.layout import Axes


def _copy(x: Array) -> Array:
    """A new array in C order, in the same kind of memory."""
    return creation.convert(x, x.dtype, x.memory)


def _astype(x: Array, dtype: DTypeLike, copy: bool = True) -> Array:
    """The elements as `dtype`. With `copy=False`, the array itself if it has that type."""
    return creation.asarray(x, dtype, copy=copy or None)


def _reshape(x: Array, *shape: Any) -> Array:
    """See `gpulib.reshape`."""
    return views.reshape(x, shape[0] if len(shape) == 1 else shape)


def _transpose(x: Array, *axes: Any) -> Array:
    """See `gpulib.transpose`."""
    order: Axes = axes[0] if len(axes) == 1 else axes or None
    return views.transpose(x, order)


def _contains(x: Array, value: Any) -> bool:
    return bool(reductions.any(x == value))


def _comparison(function: Method) -> Callable[[Array, Any], Any]:
    """`==` or `!=`. Python itself answers for None and for text."""
    return lambda x, other: NotImplemented if isinstance(other, str | None) else function(x, other)


def _as_numpy_calls_it(function: Method) -> Method:
    """`numpy.mean(x)` and its kin call `x.mean(axis=None, dtype=None, out=None)`."""

    def method(x: Array, *args: Any, **kwargs: Any) -> Array:
        given = {key: value for key, value in kwargs.items() if value is not None}
        return function(x, *args, **given)

    method.__name__, method.__doc__ = function.__name__, f"See `gpulib.{function.__name__}`."
    return method


def _operators(name: str, function: Method) -> dict[str, Method]:
    """The plain, reflected and in-place forms of an operator, such as `+`."""
    return {
        f"__{name}__": function,
        f"__r{name}__": lambda x, other: function(other, x),
        f"__i{name}__": lambda x, other: function(x, other, out=x),
    }


_SAME_NAME: list[Method] = [
    views.ravel,
    views.squeeze,
    views.swapaxes,
    ufuncs.clip,
    ufuncs.round,
    reductions.prod,
    reductions.mean,
    reductions.var,
    reductions.std,
    reductions.max,
    reductions.min,
    reductions.argmax,
    reductions.argmin,
    reductions.any,
    reductions.all,
]

_METHODS: dict[str, Any] = {
    **{function.__name__: _as_numpy_calls_it(function) for function in _SAME_NAME},
    "sum": reductions.sum,
    "copy": _copy,
    "astype": _astype,
    "view": views.view,
    "reshape": _reshape,
    "transpose": _transpose,
    **_operators("add", ufuncs.add),
    **_operators("sub", ufuncs.subtract),
    **_operators("mul", ufuncs.multiply),
    **_operators("truediv", ufuncs.divide),
    **_operators("floordiv", ufuncs.floor_divide),
    **_operators("mod", ufuncs.remainder),
    **_operators("pow", ufuncs.power),
    **_operators("and", ufuncs.bitwise_and),
    **_operators("or", ufuncs.bitwise_or),
    **_operators("xor", ufuncs.bitwise_xor),
    **_operators("lshift", ufuncs.left_shift),
    **_operators("rshift", ufuncs.right_shift),
    **_operators("matmul", products.matmul),
    "__eq__": _comparison(ufuncs.equal),
    "__ne__": _comparison(ufuncs.not_equal),
    "__lt__": ufuncs.less,
    "__le__": ufuncs.less_equal,
    "__gt__": ufuncs.greater,
    "__ge__": ufuncs.greater_equal,
    "__neg__": ufuncs.negative,
    "__pos__": ufuncs.positive,
    "__abs__": ufuncs.absolute,
    "__invert__": ufuncs.invert,
    "__contains__": _contains,
    "__getitem__": indexing.get_items,
    "__setitem__": indexing.set_items,
    "__dlpack__": exchange.to_dlpack,
    "__dlpack_device__": lambda x: exchange.dlpack_device(),
    "__cuda_array_interface__": property(exchange.to_interface),
    "__str__": printing.elements,
    "__repr__": printing.represent,
}

for _name, _method in _METHODS.items():
    setattr(Array, _name, _method)
