"""Running one of CuPy's operations with NumPy.

`call` unwraps the device arrays among the arguments, calls NumPy, and wraps what comes back. As in
CuPy, a scalar result is a 0-d array, and a new array is in C order. It also keeps track of what is
unwritten: an operation that only moves elements carries that along, and any other is a use.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from math import prod
from types import FunctionType
from typing import Any

import numpy as np

from gpulib.adapters.cupy import pools, uses
from gpulib.adapters.cupy.arrays import ndarray, new_array, on_device, view, view_as
from gpulib.adapters.cupy.errors import OutOfMemoryError
from gpulib.adapters.cupy.numerics import cast
from gpulib.adapters.cupy.surface import refuse, running
from gpulib.adapters.memory import address_of, warn_if_unwritten
from gpulib.adapters.ordering import order

# Each is called before an operation, with its name and its NumPy inputs. It returns a function,
# which is called afterwards with the outputs.
observers: list[Callable[[str, list[Any]], Callable[[list[np.ndarray]], None]]] = []


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These do not compute with the arguments at these positions. They only move their elements.
MOVES: dict[str, Container[int]] = {
    "where": (1, 2),
    "append": (0, 1),
    **dict.fromkeys(("compress", "extract"), (1,)),
    **dict.fromkeys(
        words("""
            column_stack concatenate copy delete diag dstack flatten getitem hstack ravel repeat
            reshape resize roll stack take take_along_axis tile tril triu vstack
        """),
        (0,),
    ),
}
# These read no element of their first argument: they ask for its layout, or write to it.
NO_READ = words("""
    can_cast common_type diag_indices_from fill_diagonal full_like iscomplexobj isfortran isrealobj
    may_share_memory min_scalar_type ndim ones_like place put put_along_axis putmask result_type
    setitem shape shares_memory size tril_indices_from triu_indices_from zeros_like
""")


def call(
    function: Callable[..., Any],
    name: str,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] = {},
    *,
    keep_order: bool = False,
    is_scratch: bool = False,
) -> Any:
    """Run a NumPy function on device arrays. One that gives None changed its first argument.

    With `is_scratch`, the result is only a step on the way, which CuPy itself would not allocate.
    """
    inputs: list[Any] = []
    host_args = _unwrap(args, inputs)
    host_kwargs = {key: _unwrap(value, inputs) for key, value in kwargs.items()}
    afterwards = _observe(name, host_args)
    try:
        with np.errstate(all="ignore"):  # a GPU does not warn of overflow, or of division by zero
            result = function(*host_args, **host_kwargs)
    except np._core._exceptions._ArrayMemoryError as error:  # type: ignore[attr-defined]
        size = prod(error.shape) * error.dtype.itemsize
        raise OutOfMemoryError(size, pools.DEFAULT_POOL.used_bytes()) from None
    on_host, result = result, _wrap(result, inputs, keep_order)
    if order.is_following or observers:
        outputs = _arrays_in(args[:1] if result is None else result)
        if not _are_views(outputs, args, kwargs, result):  # which read nothing
            afterwards(host_args[:1] if on_host is None else on_host)
            if order.is_following:
                unread = (0,) if name in NO_READ else ()
                uses.note_call(name, inputs, [] if is_scratch else outputs, unread, result is None)
    if not all(each._buffer.all_written for each in inputs if isinstance(each, ndarray)):
        _track_unwritten(function, name, args, kwargs, result)
    return result


def copy_into(target: ndarray, source: ndarray | np.ndarray, name: str = "copy") -> None:
    """Copy with broadcasting and a GPU's cast. `source` may be on the host."""
    values = source._host if isinstance(source, ndarray) else source
    afterwards = _observe(name, [values])
    target._host[...] = cast(values, target.dtype)
    afterwards(target._host)
    if order.is_following:
        uses.note_copy(name, target, source)
    if isinstance(source, ndarray):
        target._buffer.carry(target._host, source._buffer, values)
    else:
        target._buffer.mark_written(target._host)


def _observe(name: str, inputs: Any) -> Callable[[Any], None]:
    watching = [] if name in NO_READ else observers  # its array may be unwritten, and so hold NaN
    reports = [observe(running.function or name, list(leaves(inputs))) for observe in watching]

    def afterwards(result: Any) -> None:
        for report in reports:
            report(
                [np.asarray(v) for v in leaves(result) if isinstance(v, np.ndarray | np.generic)]
            )

    return afterwards


def _are_views(
    outputs: list[ndarray], args: tuple[Any, ...], kwargs: Mapping[str, Any], result: Any
) -> bool:
    if not outputs or result is None or "out" in kwargs:
        return False
    buffers = [array._buffer for array in _arrays_in(args)]
    return all(output._buffer in buffers for output in outputs)


def _track_unwritten(
    function: Callable[..., Any],
    name: str,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    result: Any,
) -> None:
    outputs = _arrays_in(args[:1] if result is None else result)
    buffers = [array._buffer for array in _arrays_in(args)]
    if _are_views(outputs, args, kwargs, result):
        return
    moved = MOVES.get(name, ())
    unread = (0,) if name in NO_READ else moved
    read = [arg for position, arg in enumerate(args) if position not in unread]
    read += [value for key, value in kwargs.items() if key != "out"]
    for array in _arrays_in(read):
        use = f"was read by `{running.function or name}`"
        warn_if_unwritten(array._host, str(array.dtype), array._buffer, array, use)
    if moved:  # the same operation, on marks in place of the elements
        marks = [missing_in(arg) if n in moved else _unwrap(arg, []) for n, arg in enumerate(args)]
        options = {key: _unwrap(v, []) for key, v in kwargs.items() if key not in ("out", "dtype")}
        outputs[0]._buffer.mark_written(outputs[0]._host, ~function(*marks, **options))
        for buffer in buffers:
            outputs[0]._buffer.inherit_origin(buffer)
    elif name != "setitem":
        for output in outputs:
            output._buffer.mark_written(output._host)


def missing_in(value: Any) -> Any:
    """In place of each array, whether each of its elements is unwritten."""
    if isinstance(value, ndarray):
        return np.asarray(~value._buffer.written_elements(value._host))
    if isinstance(value, tuple | list):
        return [missing_in(item) for item in value]
    return np.zeros(np.shape(value), bool)


def _arrays_in(value: Any) -> list[ndarray]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, ndarray)]


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def _unwrap(value: Any, inputs: list[Any]) -> Any:
    """`value` as NumPy takes it. The arrays in it are added to `inputs`."""
    if type(value) in (tuple, list):
        return type(value)([_unwrap(item, inputs) for item in value])
    if isinstance(value, np.ndarray):
        inputs.append(value)
    elif (array := on_device(value)) is not None:
        inputs.append(array)
        return array._host
    elif isinstance(value, FunctionType | DeviceFunction):  # as `apply_along_axis` is given
        return partial(_call_back, value)
    return value


class DeviceFunction:
    """The base of the stand-in's functions, which take device arrays."""

    __call__: Callable[..., Any]


def _call_back(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return _unwrap(function(*_wrap(args, [], keep_order=True), **kwargs), [])


def _wrap(result: Any, inputs: list[Any], keep_order: bool) -> Any:
    if isinstance(result, tuple | list):
        items = [_wrap(item, inputs, keep_order) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    if type(result) is dict:
        return {key: _wrap(value, inputs, keep_order) for key, value in result.items()}
    if type(result).__module__.startswith(("scipy", "numpy.lib.npyio")):  # it holds host arrays
        refuse(f"a result of the class {type(result).__name__}")
    if isinstance(result, np.generic):
        return new_array(np.array(result))
    if not isinstance(result, np.ndarray):
        return result
    for array in inputs:
        if isinstance(array, np.ndarray):
            if result is array:
                result = result.copy("K")
        elif result is array._host:  # `out=`
            return array
    if not result.flags.owndata:
        for array in inputs:
            if isinstance(array, ndarray) and _lies_in(result, array):
                base = array if array.base is None else array.base
                return view_as(type(array), view(result, array._buffer, base), array)
    return new_array(result if keep_order else np.asarray(result, order="C"))


def _lies_in(result: np.ndarray, array: ndarray) -> bool:
    offset = address_of(result) - array._buffer.host_address
    return not result.size or 0 <= offset < array._buffer.nbytes
