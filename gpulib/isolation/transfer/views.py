"""Sending arrays to and from a cell so that those that share memory still do.

Pickle gives each NumPy or CuPy view a copy of its own. Here the memory goes once, and
each view goes as its offset and strides in it. gpulib's arrays and PyTorch's always do.
"""

import pickle
from collections.abc import Container
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from gpulib.isolation.transfer import libraries, tensors
from gpulib.isolation.transfer.libraries import Reduced, class_names
from gpulib.isolation.transfer.states import (
    CUPY_ARRAY,
    MODULE_VARIABLE,
    as_bytes,
    is_plain_array,
)

# A few rows of a large data set should not bring all of it along. They go as an array of their own.
_LARGE = 64 << 20  # bytes
_SMALL_PART = 8  # a view is small if its base is this many times its size


def reduce_view(value: Any, already_sent: Container[int]) -> Reduced | None:
    """A view as a place in its base, or None if `value` does not go as a view."""
    if is_plain_array(value):
        base = value
        while is_plain_array(base.base):
            base = base.base
        if _goes_with_its_base(value, base, already_sent):
            offset = value.ctypes.data - base.ctypes.data
            layout = value.shape, value.dtype, offset, value.strides
            return _numpy_view, (base, *layout, value.flags.writeable)
    elif CUPY_ARRAY in class_names(value):
        base = _cupy_base(value)
        if _goes_with_its_base(value, base, already_sent):
            offset = value.data.ptr - base.data.ptr
            return _cupy_view, (base, value.shape, value.dtype, offset, value.strides)
    return None


def reduce_whole(value: Any) -> Reduced | None:
    """What views refer to, with its layout kept. None leaves `value` to the usual pickling."""
    names = class_names(value)
    if MODULE_VARIABLE in names:
        return None
    if is_plain_array(value) and value.flags.forc:
        data = pickle.PickleBuffer(as_bytes(value))  # type: ignore[arg-type]
        return np.ndarray, (value.shape, value.dtype, data, 0, value.strides)
    if CUPY_ARRAY in names:
        return libraries.call, ("cupy", "asarray", (value.get(order="A"),), {})
    if "cupy.ndarray" in names:  # the stand-in's
        return value._reduce_as_view()
    if "torch.Tensor" in names:
        return tensors.reduce_with_grad(value)
    # The NumPy arrays inside these must not be twins. A buffer is one itself. And pandas' frames
    # share memory until one is written to, so a change in place would reach the others.
    if "gpulib.runtime.memory.Buffer" in names or "pandas.core.generic.NDFrame" in names:
        return pickle.loads, (cloudpickle.dumps(value),)
    if isinstance(value, ModuleType):
        return libraries.reduce_module(value)
    return None


def _goes_with_its_base(view: Any, base: Any, already_sent: Container[int]) -> bool:
    if base is view or not base.flags.forc:
        return False
    return id(base) in already_sent or base.nbytes <= max(_LARGE, _SMALL_PART * view.nbytes)


def _numpy_view(
    base: np.ndarray, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool
) -> np.ndarray:
    view = np.ndarray(shape, dtype, as_bytes(base), offset, strides)
    if not writeable:
        view.flags.writeable = False
    return view


def _cupy_view(base: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    import cupy

    # An array that is made from a pointer has no `base`, so its memory names that as its owner.
    memory = cupy.cuda.UnownedMemory(base.data.ptr, base.nbytes, base)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, offset), strides)


def _cupy_base(array: Any) -> Any:
    owner = getattr(array.data.mem, "_owner", None)
    if CUPY_ARRAY in class_names(owner):
        return owner
    return array if array.base is None else array.base
