"""Reading a GPU array's address and type, whichever library made it. Nothing is copied."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpulib.runtime.backend import get_backend
from gpulib.runtime.memory import Strided, is_contiguous

# The address, the dtype (its name, where NumPy has no such type), and whether it is in C order.
Reading = tuple[int, np.dtype[Any] | str, bool]


@cache
def reader_for(kind: type) -> Callable[[Any], Reading | None]:
    """How to read values of this class. The reader gives None for what is not on the device."""
    if issubclass(kind, Strided):
        return lambda array: (array.ptr, array.dtype, array.contiguous)
    if get_backend().name == "cpu":
        return lambda _: None
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "cupy" in libraries and hasattr(kind, "flags"):
        return lambda array: (array.data.ptr, array.dtype, array._c_contiguous)
    return _read_tensor if "torch" in libraries and hasattr(kind, "is_cuda") else _read_interface


def _read_tensor(tensor: Any) -> Reading | None:
    if not tensor.is_cuda:
        return None
    if tensor.layout is not sys.modules["torch"].strided:
        raise TypeError("got a sparse tensor. Pass {}.to_dense().")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "got a view whose sign the kernel would miss. Pass {}.resolve_conj().resolve_neg()."
        )
    return tensor.data_ptr(), _tensor_dtype(tensor.dtype), tensor.is_contiguous()


@cache
def _tensor_dtype(dtype: Any) -> np.dtype[Any] | str:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name) if name in np.sctypeDict else name


def _read_interface(array: Any) -> Reading | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    dtype, strides = np.dtype(interface["typestr"]), interface.get("strides")
    in_order = strides is None or is_contiguous(interface["shape"], strides, dtype.itemsize)
    return interface["data"][0], dtype, in_order
