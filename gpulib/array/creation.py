"""New arrays: from host data, from other arrays, and from a rule."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulib.array.core import Array, allocate, result_memory
from gpulib.array.dtypes import BFLOAT16, as_dtype, promote
from gpulib.array.elementwise import Elementwise
from gpulib.array.exchange import from_dlpack, is_on_gpu
from gpulib.array.layout import as_axes
from gpulib.array.operands import require_array
from gpulib.array.tape import recorded
from gpulib.array.views import as_lengths, broadcast_to, expand_dims
from gpulib.runtime.foreign import is_read_only

_copy = Elementwise("copy", "a", casting="unsafe")
_ramp = Elementwise("ramp", "a + T(i) * b", casting="unsafe")
_diagonal = Elementwise("diagonal", "i64(i) % a - i64(i) / a == b", casting="unsafe")


def asarray(
    data: Any,
    dtype: DTypeLike | None = None,
    *,
    memory: str | None = None,
    copy: bool | None = None,
) -> Array:
    """An array of `data`, in "device" or "unified" memory.

    A gpulib, CuPy or PyTorch array on the GPU is shared unless `dtype`, `memory` or `copy` asks
    otherwise, or it is read-only. Anything that NumPy takes is copied, by default into
    device memory.
    """
    if not isinstance(data, Array) and is_on_gpu(data):
        if copy is None and is_read_only(data):
            copy = True
        data = from_dlpack(data)
    shared = isinstance(data, Array)
    if shared:
        dtype = data.dtype if dtype is None else as_dtype(dtype)
        memory = data.memory if memory is None else memory
        if not copy and (dtype, memory) == (data.dtype, data.memory):
            return data
    if copy is False:
        raise ValueError("asarray(): this needs a copy, and `copy=False` forbids one.")
    if shared:
        return convert(data, dtype, memory)
    if _lists_arrays(data):
        return asarray(stack([asarray(each) for each in data]), dtype, memory=memory)
    if np.ma.is_masked(data):
        raise TypeError("asarray() would lose this array's mask. Pass data.filled(value).")
    if _is_torch_bfloat16(data):  # which PyTorch will not give NumPy
        data, dtype = data.float(), BFLOAT16 if dtype is None else dtype
    host = np.asarray(data, dtype)
    host = host.astype(as_dtype(host.dtype), copy=False)
    array = allocate(host.shape, host.dtype, "device" if memory is None else memory)
    if host.size:
        array.buffer.write(host)
    return array


def _is_torch_bfloat16(data: Any) -> bool:
    if isinstance(data, np.ndarray | np.generic):  # NumPy takes microseconds to spell a dtype
        return False
    return str(getattr(data, "dtype", "")) == "torch.bfloat16"


def _lists_arrays(data: Any) -> bool:
    if not isinstance(data, list | tuple) or not data:
        return False
    return isinstance(data[0], Array) or _lists_arrays(data[0]) or is_on_gpu(data[0])


@recorded
def convert(x: Array, dtype: Any, memory: Any, /) -> Array:
    """A copy of `x` in C order."""
    return _copy(x, out=allocate(x.shape, dtype, memory))


def assign(target: Array, value: Any) -> Array:
    """Write a number, a list or a gpulib array to every element of `target`."""
    if isinstance(value, list | tuple):
        value = asarray(value, target.dtype)
    if isinstance(value, int | float | np.generic):
        value = target.dtype.type(value)
    else:
        extra = require_array("__setitem__", value).ndim - target.ndim
        if extra > 0 and value.shape[:extra] == (1,) * extra:
            value = value.reshape(value.shape[extra:])
    return _copy(value, out=target)


def empty(shape: Any, dtype: DTypeLike | None = None, *, memory: str = "device") -> Array:
    """An array whose elements nothing has written."""
    return allocate(as_lengths(shape), as_dtype(dtype), memory)


def full(
    shape: Any, fill_value: Any, dtype: DTypeLike | None = None, *, memory: str = "device"
) -> Array:
    """An array of `fill_value`, by default in that value's type."""
    if not isinstance(fill_value, int | float | np.generic):
        repeated = broadcast_to(asarray(fill_value), shape)
        return asarray(repeated, dtype, memory=memory, copy=True)
    dtype = np.asarray(fill_value).dtype if dtype is None else dtype
    return assign(empty(shape, dtype, memory=memory), fill_value)


def zeros(shape: Any, dtype: DTypeLike | None = None, *, memory: str = "device") -> Array:
    """An array of zeros."""
    return assign(empty(shape, dtype, memory=memory), 0)


def ones(shape: Any, dtype: DTypeLike | None = None, *, memory: str = "device") -> Array:
    """An array of ones."""
    return assign(empty(shape, dtype, memory=memory), 1)


def empty_like(x: Array, dtype: DTypeLike | None = None, *, memory: str | None = None) -> Array:
    """`empty`, with the shape of `x`, and by default its type and memory."""
    require_array("empty_like", x)
    return allocate(x.shape, x.dtype if dtype is None else as_dtype(dtype), memory or x.memory)


def full_like(
    x: Array, fill_value: Any, dtype: DTypeLike | None = None, *, memory: str | None = None
) -> Array:
    """`full`, with the shape of `x`, and by default its type and memory."""
    require_array("full_like", x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, memory=memory or x.memory)


def zeros_like(x: Array, dtype: DTypeLike | None = None, *, memory: str | None = None) -> Array:
    """`zeros`, with the shape of `x`, and by default its type and memory."""
    return full_like(require_array("zeros_like", x), 0, dtype, memory=memory)


def ones_like(x: Array, dtype: DTypeLike | None = None, *, memory: str | None = None) -> Array:
    """`ones`, with the shape of `x`, and by default its type and memory."""
    return full_like(require_array("ones_like", x), 1, dtype, memory=memory)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    memory: str = "device",
) -> Array:
    """`start`, `start + step`, and so on, short of `stop`. One argument is the stop."""
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (n.item() if isinstance(n, Array) else n for n in (start, stop, step))
    if not step:
        raise ValueError("arange(): the step cannot be zero.")
    number: Any
    if all(isinstance(each, int | np.integer) for each in (start, stop, step)):
        number, count = np.int64, len(range(int(start), int(stop), int(step)))
    else:
        number, count = np.float64, max(0, ceil((stop - start) / step))
    out = empty(count, number if dtype is None else dtype, memory=memory)
    return _ramp(number(start), number(step), out=out)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    *,
    memory: str = "device",
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    step = (float(stop) - float(start)) / max(num - 1 if endpoint else num, 1)
    out = _ramp(float(start), step, out=empty(num, memory=memory))
    if endpoint and num > 1:
        out[-1] = stop
    return (out // 1 if as_dtype(dtype).kind in "iu" else out).astype(as_dtype(dtype), copy=False)


def eye(
    rows: int,
    columns: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    memory: str = "device",
) -> Array:
    """A matrix with ones on the diagonal `k` above the main one, and zeros elsewhere."""
    out = empty((rows, rows if columns is None else columns), dtype, memory=memory)
    return _diagonal(out.shape[1], k, out=out)


def concatenate(arrays: Sequence[Array], axis: int | None = 0) -> Array:
    """The arrays, joined along an axis that they have. None flattens them first."""
    arrays = [require_array("concatenate", x) for x in arrays]
    if not arrays:
        raise ValueError("concatenate() needs at least one array.")
    if axis is None:
        arrays, axis = [x.reshape(-1) for x in arrays], 0
    (axis,) = as_axes(axis, arrays[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in arrays}) > 1:
        shapes = ", ".join(str(x.shape) for x in arrays)
        raise ValueError(f"concatenate(): the shapes {shapes} may differ only along axis {axis}.")
    return join(*arrays, axis=axis)


@recorded
def join(*arrays: Array, axis: int) -> Array:
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    dtype = promote(*{x.dtype for x in arrays})
    out = allocate(tuple(shape), dtype, result_memory(*arrays))
    for piece, x in zip(pieces(out, arrays, axis), arrays, strict=True):
        _copy(x, out=piece)
    return out


def pieces(whole: Array, arrays: Sequence[Array], axis: int) -> list[Array]:
    """The views of a concatenation that each of its arrays went into."""
    views, start = [], 0
    for x in arrays:
        views.append(whole[(slice(None),) * axis + (slice(start, start + x.shape[axis]),)])
        start += x.shape[axis]
    return views


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    arrays = [require_array("stack", x) for x in arrays]
    if len(shapes := {x.shape for x in arrays}) != 1:
        raise ValueError(f"stack() needs arrays of one shape, and got {sorted(shapes)}.")
    return concatenate([expand_dims(x, axis) for x in arrays], axis)
