"""Making arrays, and copying between them and to the host."""

from typing import Any

import numpy as np

from gpulib.adapters import ordering
from gpulib.adapters.cupy.arrays import (
    as_dtype,
    as_shape,
    is_fortran,
    ndarray,
    new_array,
    on_device,
)
from gpulib.adapters.cupy.forwarding import call, copy_into, leaves
from gpulib.adapters.cupy.pointers import alloc_pinned_memory
from gpulib.adapters.cupy.streams import handle_of
from gpulib.adapters.cupy.surface import running


def empty(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def zeros(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    layout = as_shape(shape), as_dtype(dtype), "F" if is_fortran(order) else "C"
    return call(np.zeros, "zeros", layout, keep_order=True)


def empty_like(
    prototype: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> ndarray:
    if subok is not None:
        raise TypeError("CuPy does not support subok.")
    dtype = prototype.dtype if dtype is None else dtype
    like = np.empty_like(getattr(prototype, "_host", prototype), dtype, order, shape=shape)
    return ndarray(like.shape, dtype, strides=like.strides)


def astype(
    self: ndarray,
    dtype: Any,
    order: Any = "K",
    casting: Any = None,
    subok: Any = None,
    copy: bool | None = True,
) -> ndarray:
    if casting is not None or subok is not None:
        raise TypeError("CuPy's astype supports neither casting nor subok.")
    order = (order or "K")[0].upper()
    fits = {"K": True, "A": self.flags.forc, "C": self._c_contiguous, "F": self._f_contiguous}
    if not copy and self.dtype == dtype and fits[order]:
        return self
    result = new_array(np.empty_like(self._host, np.dtype(dtype), order))
    copy_into(result, self, "astype")
    return result


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    blocking: bool = False,
) -> ndarray:
    if subok:
        raise NotImplementedError("CuPy does not support subok.")
    source: Any = on_device(obj)
    if source is None and _is_nest_on_device(obj):
        source, copy = call(np.array, "stack", (obj,)), None
    if source is None:
        if running.function:
            running.uploaded.append(obj)
        if order in (None, "K", "A"):
            order = "F" if isinstance(obj, np.ndarray) and obj.flags.fnc else "C"
        if isinstance(obj, np.ndarray):
            ordering.order.downloads.before_use(obj)
        host = np.asarray(obj, dtype)
        if not host.dtype.isnative:
            host = host.astype(host.dtype.newbyteorder("="))
        made = call(np.array, "array", (host,), {"order": order, "ndmin": ndmin}, keep_order=True)
        if blocking:
            ordering.order.host_waits_for_stream(handle_of(None))
        return made
    result: Any = astype(source, source.dtype if dtype is None else dtype, order, copy=copy)
    if copy is False and result is not source:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


array.__module__ = "cupy._core.core"  # where a pickle of an array looks for it


def _is_nest_on_device(obj: Any) -> bool:
    """Whether it is a list of device arrays of one shape. CuPy gives any other list to NumPy."""
    if not isinstance(obj, tuple | list) or on_device(next(leaves(obj), None)) is None:
        return False
    arrays = list(map(on_device, leaves(obj)))
    return len({getattr(each, "shape", None) for each in arrays}) == 1


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, blocking: bool = False
) -> ndarray:
    return array(a, dtype, copy, order, blocking=blocking)


def _contiguous(a: Any, dtype: Any, order: str) -> ndarray:
    if not isinstance(a, ndarray):
        raise TypeError(f"Unsupported type {type(a)}. Copy it to the device with cupy.asarray().")
    return array(a, dtype, None, order, ndmin=1)


def ascontiguousarray(a: Any, dtype: Any = None) -> ndarray:
    return _contiguous(a, dtype, "C")


def asfortranarray(a: Any, dtype: Any = None) -> ndarray:
    return _contiguous(a, dtype, "F")


def fill(self: ndarray, value: Any) -> None:
    source = on_device(value)
    scalar = np.asarray(value, self.dtype) if source is None else source
    if scalar.ndim:
        raise ValueError(
            "non-scalar array cannot be used for fill. Copy a host array with cupy.asarray()."
        )
    copy_into(self, scalar, "fill")


def asnumpy(
    a: Any, stream: Any = None, order: Any = "C", out: Any = None, *, blocking: bool = True
) -> np.ndarray:
    if (source := on_device(a)) is not None:
        return source.get(stream, order, out, blocking)
    if out is None:
        return np.asarray(a, order=order)
    out[...] = a
    return out


def zeros_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> np.ndarray:
    like = np.empty(shape, dtype, order)
    return np.ndarray(like.shape, dtype, alloc_pinned_memory(like.nbytes), strides=like.strides)


def zeros_like_pinned(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> np.ndarray:
    like = np.empty_like(getattr(a, "_host", a), dtype, order, shape=shape)
    return zeros_pinned(like.shape, like.dtype, "F" if like.flags.fnc else "C")


def load(file: Any, mmap_mode: Any = None, allow_pickle: Any = None) -> Any:
    loaded = np.load(file, mmap_mode, bool(allow_pickle))
    if isinstance(loaded, np.lib.npyio.NpzFile):
        return _Archive(loaded)
    return array(loaded) if isinstance(loaded, np.ndarray) else loaded


class _Archive:
    """What `cupy.load` gives for an .npz file. It is no mapping, as NumPy's is."""

    def __init__(self, file: Any) -> None:
        self.npz_file, self.close = file, file.close

    def __getitem__(self, name: str) -> ndarray:
        return array(self.npz_file[name])

    def __enter__(self) -> "_Archive":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
