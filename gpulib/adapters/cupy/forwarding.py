"""Serving CuPy's own operations with NumPy's.

`call` is the whole mechanism: it unwraps the device arrays among the arguments, calls NumPy, and
wraps what comes back. Where CuPy differs from NumPy in a way that a kernel or a test could see,
it follows CuPy: host arrays are refused, a scalar result is a 0-d array, and a new array is in C
order.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import from_interface, ndarray, new_array, view, view_as
from gpulib.adapters.cupy.indexing import BY_CUPYS_RULES
from gpulib.adapters.memory import address_of

# Each is called before an operation, with its name and its NumPy inputs. It returns a function,
# which is called afterwards with the outputs.
observers: list[Callable[[str, list[Any]], Callable[[list[np.ndarray]], None]]] = []


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These take `order`, or exist to keep it. Every other result is in C order.
KEEP_ORDER = words("""
    array asarray asfortranarray astype copy eye full full_like load ones ones_like require reshape
    zeros zeros_like
""")

# CuPy 14 lets a host array into these. Every other function refuses one as its first argument.
TAKE_HOST_ARRAYS = words("""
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
ALL_ON_DEVICE = words("""
    array_equal array_equiv bincount clip convolve copyto correlate cross digitize dot einsum inner
    interp isin kron lstsq meshgrid outer searchsorted solve take_along_axis tensordot vdot where
""")

# NumPy gives a Python number or a bool for these, and CuPy a 0-d array.
GIVE_ARRAYS = words("allclose array_equal array_equiv count_nonzero")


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
    result = _wrap(result, inputs, keep_order=name in KEEP_ORDER)
    if type(result) is ndarray and (isinstance(function, np.ufunc) or name.startswith("__")):
        return _in_subclass(result, inputs)
    return result


def _in_subclass(result: ndarray, inputs: list[Any]) -> ndarray:
    """An elementwise result has the type of the first input that is of a subclass."""
    for array in inputs:
        if isinstance(array, ndarray) and type(array) is not ndarray:
            is_new = all(result is not other for other in inputs)
            return view_as(type(array), result, array) if is_new else result
    return result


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
    elif isinstance(value, ForwardedFunction):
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
    if isinstance(result, np.lib.npyio.NpzFile):
        return _Archive(result)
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
                base = array if array.base is None else array.base
                return view_as(type(array), view(result, array._buffer, base), array)
    return new_array(result if keep_order else np.asarray(result, order="C"))


def _lies_in(result: np.ndarray, array: ndarray) -> bool:
    return 0 <= address_of(result) - array._buffer.host_address < array._buffer.nbytes


class ForwardedFunction:
    """One of CuPy's functions, served by NumPy's of the same name."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function = BY_CUPYS_RULES.get(function, function)
        self.__name__, self.__doc__ = name, function.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self.__name__
        if "fft" in name:
            kwargs.pop("plan", None)
        if name in TAKE_HOST_ARRAYS:
            on_device: Any = ()
        elif name in ALL_ON_DEVICE or isinstance(self.function, np.ufunc):
            on_device = args, kwargs.get("out")
        else:
            on_device = args[:1], kwargs.get("out")
        return call(self.function, name, args, kwargs, refuse_host=on_device)

    def __repr__(self) -> str:
        return f"<cupy function {self.__name__}>"


class ufunc(ForwardedFunction):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "function":
            raise AttributeError(name)
        member = getattr(self.function, name)  # `at`, `reduce`, `nin` and so on
        return ForwardedFunction(member, name) if callable(member) else member


class Indexed:
    """An object that is indexed and not called, such as `cupy.mgrid`."""

    def __init__(self, target: Any, name: str) -> None:
        self._target, self._name = target, name

    def __getitem__(self, key: Any) -> Any:
        return call(self._target.__getitem__, self._name, (key,), {})


class _Archive(Mapping[str, ndarray]):
    """What `cupy.load` gives for an .npz file."""

    def __init__(self, file: Any) -> None:
        self._file, self.close = file, file.close

    def __getitem__(self, name: str) -> ndarray:
        return new_array(self._file[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._file)

    def __len__(self) -> int:
        return len(self._file)

    def __enter__(self) -> "_Archive":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def forwarded(value: Any, name: str) -> Any:
    """NumPy's `value` as CuPy offers it. Types and constants are NumPy's own."""
    if isinstance(value, np.ufunc):
        return ufunc(value, name)
    if callable(value) and not isinstance(value, type):
        return ForwardedFunction(value, name)
    return value
