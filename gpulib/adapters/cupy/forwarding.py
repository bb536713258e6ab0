"""Serving CuPy's own operations with NumPy's.

`call` is the whole mechanism: it unwraps the device arrays among the arguments, calls NumPy, and
wraps what comes back. Where CuPy differs from NumPy in a way that a kernel or a test could see,
it follows CuPy: host arrays are refused, a scalar result is a 0-d array, and a new array is in C
order.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import from_interface, ndarray, new_array, view
from gpulib.adapters.memory import address_of

# Each is called before an operation, with its name and its NumPy inputs. It returns a function,
# which is called afterwards with the outputs.
observers: list[Callable[[str, list[Any]], Callable[[list[np.ndarray]], None]]] = []


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These take `order`, or exist to keep it. Every other result is in C order.
KEEP_ORDER = _names("""
    array asarray asfortranarray astype copy eye full full_like load ones ones_like require reshape
    zeros zeros_like
""")

# CuPy 14 lets a host array into these. Every other function refuses one as its first argument.
TAKE_HOST_ARRAYS = _names("""
    allclose amax amin append arange argsort around array2string array_repr array_str
    asarray_chkfinite atleast_1d atleast_2d atleast_3d average broadcast_arrays broadcast_shapes
    can_cast common_type copy corrcoef cov diag diagflat diagonal diff dstack flip fliplr flipud
    frombuffer fromiter full full_like gradient hstack imag indices intersect1d isclose iscomplex
    iscomplexobj isfortran isreal isrealobj isscalar iterable ix_ lexsort linspace logspace
    matrix_transpose max mean min min_scalar_type ndim ones ones_like permute_dims prod ravel real
    real_if_close require result_type rot90 round save savetxt savez savez_compressed setdiff1d
    setxor1d shape size sort sort_complex squeeze std sum trace transpose tril tril_indices_from
    triu triu_indices_from unique unique_all unique_counts unique_inverse unique_values unwrap
    vander var vstack zeros zeros_like
""")

# These refuse one as any argument. In the rest, a later argument may be a shape or an index.
ALL_ON_DEVICE = _names("""
    array_equal array_equiv bincount clip convolve copyto correlate cross digitize dot einsum inner
    interp isin kron lstsq meshgrid outer searchsorted solve take_along_axis tensordot vdot where
""")

# NumPy gives a Python number or a bool for these, and CuPy a 0-d array.
GIVE_ARRAYS = _names("allclose array_equal array_equiv count_nonzero")


def call(
    function: Callable[..., Any],
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    refuse_host: Any = (),
) -> Any:
    """Run a NumPy function on device arrays. `refuse_host` has those that must not be NumPy's."""
    for value in _leaves(refuse_host):
        if isinstance(value, np.ndarray):
            raise TypeError(
                f"Unsupported type {type(value)}: {name}() got a host array. "
                "Copy it to the device with cupy.asarray()."
            )
    inputs: list[Any] = []
    host_args = _unwrap(args, inputs)
    host_kwargs = {key: _unwrap(value, inputs) for key, value in kwargs.items()}
    afterwards = [observe(name, list(_leaves(host_args))) for observe in observers]
    with np.errstate(all="ignore"):  # a GPU does not warn of overflow, or of division by zero
        result = function(*host_args, **host_kwargs)
    if name in GIVE_ARRAYS:
        result = np.array(result)
    for report in afterwards:
        changed = host_args[:1] if result is None else result
        outputs = (v for v in _leaves(changed) if isinstance(v, np.ndarray | np.generic))
        report([np.asarray(output) for output in outputs])
    return _wrap(result, inputs, keep_order=name in KEEP_ORDER)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _unwrap(value: Any, inputs: list[Any]) -> Any:
    """`value` as NumPy takes it. The arrays in it are added to `inputs`."""
    if isinstance(value, ndarray):
        inputs.append(value)
        return value._host
    if isinstance(value, np.ndarray):
        inputs.append(value)
    elif type(value) in (tuple, list):
        return type(value)([_unwrap(item, inputs) for item in value])
    elif isinstance(value, Function):
        return value.function
    elif isinstance(value, FunctionType):  # such as the one that `apply_along_axis` is given
        return partial(_call_back, value)
    elif not isinstance(value, int | float | type) and hasattr(value, "__cuda_array_interface__"):
        return _unwrap(from_interface(value), inputs)
    return value


def _call_back(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return _unwrap(function(*_wrap(args, [], keep_order=True), **kwargs), [])


def _wrap(result: Any, inputs: list[Any], keep_order: bool) -> Any:
    if isinstance(result, tuple | list):
        items = [_wrap(item, inputs, keep_order) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    if isinstance(result, np.generic):
        return new_array(np.array(result))
    if not isinstance(result, np.ndarray):
        return result
    for array in inputs:
        if isinstance(array, np.ndarray):
            if result is array:
                result = result.copy("K")
        elif result is array._host:  # `out=`, or an operator that works in place
            return array
    if not result.flags.owndata:
        for array in inputs:
            if isinstance(array, ndarray) and _lies_in(result, array):
                return view(result, array._buffer, array if array.base is None else array.base)
    return new_array(result if keep_order else np.asarray(result, order="C"))


def _lies_in(result: np.ndarray, array: ndarray) -> bool:
    return 0 <= address_of(result) - array._buffer.host_address < array._buffer.nbytes


class Function:
    """One of CuPy's functions, served by NumPy's of the same name."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.__name__, self.__doc__ = function, name, function.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self.__name__
        if name in TAKE_HOST_ARRAYS:
            on_device: Any = ()
        elif name in ALL_ON_DEVICE or isinstance(self.function, np.ufunc):
            on_device = args, kwargs.get("out")
        else:
            on_device = args[:1], kwargs.get("out")
        return call(self.function, name, args, kwargs, refuse_host=on_device)

    def __repr__(self) -> str:
        return f"<cupy function {self.__name__}>"


class ufunc(Function):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "function":
            raise AttributeError(name)
        member = getattr(self.function, name)  # `at`, `reduce`, `nin` and so on
        return Function(member, name) if callable(member) else member


def forwarded(value: Any, name: str) -> Any:
    """NumPy's `value` as CuPy offers it. Types and constants are NumPy's own."""
    if isinstance(value, np.ufunc):
        return ufunc(value, name)
    if callable(value) and not isinstance(value, type):
        return Function(value, name)
    return value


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


def _get_item(host: np.ndarray, key: Any) -> Any:
    try:
        result = host[key]
    except IndexError:
        return host[_wrapped_index(key, host.shape)]
    # NumPy copies a single element out. In CuPy it is a 0-d view, which a kernel may write to.
    return host[(*_as_tuple(key), ...)] if isinstance(result, np.generic) else result


def _set_item(host: np.ndarray, key: Any, value: Any) -> None:
    try:
        host[key] = value
    except IndexError:
        host[_wrapped_index(key, host.shape)] = value


def _assign(self: ndarray, key: Any, value: Any) -> None:
    is_slice = not any(isinstance(part, ndarray | np.ndarray | list) for part in _as_tuple(key))
    if is_slice and isinstance(value, np.ndarray | list | tuple) and np.ndim(_unwrap(value, [])):
        raise ValueError(
            "non-scalar numpy.ndarray cannot be used for fill. Copy it with cupy.asarray()."
        )
    call(_set_item, "setitem", (self, key, value), {})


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


_ARITHMETIC = _names("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift")
_OPERATORS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in _names("lt le eq ne gt ge neg pos abs invert divmod rdivmod")),
]
_METHODS = _names("""
    all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy
    cumprod cumsum diagonal dot fill flatten max mean min nonzero partition prod put ravel repeat
    reshape round searchsorted sort squeeze std sum swapaxes take trace transpose var view
""")
_ON_HOST = _names("""
    item tolist tobytes tofile __bool__ __int__ __float__ __complex__ __str__ __format__
""")

_MEMBERS = {
    **{name: _operator(name) for name in _OPERATORS},
    **{name: _method(Function(getattr(np.ndarray, name), name)) for name in _METHODS},
    **{name: _on_host(name) for name in _ON_HOST},
    **{name: _part(name) for name in ("T", "mT", "real", "imag")},
    "flat": property(lambda self: self.reshape(-1)),
    "ptp": _method(Function(np.ptp, "ptp")),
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
