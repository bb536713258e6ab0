"""Reading a GPU array's address, type and stream, whichever library made it. Nothing is copied."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from gpulib.runtime.backend import get_backend
from gpulib.runtime.strided import Strided, is_contiguous

# The address, the dtype (its name, where NumPy has no such type), whether the array is in C order,
# and whether it is read-only. A named tuple would take as long to make as the rest of the check.
Reading = tuple[int, np.dtype[Any] | str, bool, bool]
ArrayReader = Callable[[Any], Reading | None]
StreamFinder = Callable[[Any], int | None]

# For each class met so far whose arrays may belong to another stream than gpulib's: how to tell
# which. In most programs it stays empty, and then a launch does not look for streams at all.
stream_finders: dict[type, StreamFinder] = {}


@cache
def reader_for(kind: type) -> ArrayReader:
    """How to read values of this class. The reader gives None for what is not on the device."""
    if issubclass(kind, Strided):
        return lambda array: (array.ptr, array.dtype, array.contiguous, False)
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    read: ArrayReader
    find_stream: StreamFinder | None
    if "cupy" in libraries and hasattr(kind, "flags"):  # these share gpulib's current stream
        read, find_stream = _read_cupy_array, None
    elif "torch" in libraries and hasattr(kind, "is_cuda"):
        read, find_stream = _read_tensor, _tensor_stream
    else:
        read, find_stream = _read_interface, interface_stream
    if find_stream and kind is not type(None):
        stream_finders[kind] = find_stream
    if get_backend().name == "cpu":
        return lambda array: _if_emulated(read(array))
    return read


def streams_of(values: Iterable[Any]) -> set[int]:
    """The streams on which other libraries may still be working on these arguments."""
    streams = set()
    for value in values:
        find = stream_finders.get(type(value))
        if find and (stream := find(value)) is not None:
            streams.add(stream)
    return streams


def wait_for_producer(array: Any) -> None:
    """Make gpulib's next work wait for what the array's own library has queued on it."""
    reader_for(type(array))  # type: ignore[arg-type]
    for stream in streams_of([array]):
        get_backend().wait_for_stream(stream)


def is_read_only(array: Any) -> bool:
    reading = reader_for(type(array))(array)  # type: ignore[arg-type]
    if reading is None:
        return False
    *_, read_only = reading
    return read_only


def interface_stream(array: Any) -> int | None:
    """None, in `__cuda_array_interface__`, promises that nothing is pending."""
    return getattr(array, "__cuda_array_interface__", {}).get("stream")


def _if_emulated(reading: Reading | None) -> Reading | None:
    """An adapter's arrays lie in the emulator's memory. Those of a real GPU do not."""
    if reading is None:
        return None
    address, *_ = reading
    return reading if get_backend().reaches(address) else None


def _read_cupy_array(array: Any) -> Reading | None:
    return array.data.ptr, array.dtype, array._c_contiguous, False


def _read_tensor(tensor: Any) -> Reading | None:
    if not tensor.is_cuda:
        return None
    if tensor.layout is not sys.modules["torch"].strided:
        raise TypeError("got a sparse tensor. Pass {}.to_dense().")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "got a view whose sign the kernel would miss. Pass {}.resolve_conj().resolve_neg()."
        )
    return tensor.data_ptr(), _tensor_dtype(tensor.dtype), tensor.is_contiguous(), False


def _tensor_stream(tensor: Any) -> int | None:
    """PyTorch's current stream, asked for as Triton asks: the public way costs a whole launch."""
    if not tensor.is_cuda:
        return None
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(tensor.get_device())


@cache
def _tensor_dtype(dtype: Any) -> np.dtype[Any] | str:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name) if name in np.sctypeDict else name


def _read_interface(array: Any) -> Reading | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    dtype, strides = np.dtype(interface["typestr"]), interface.get("strides")
    shape = tuple(interface["shape"])
    in_order = strides is None or is_contiguous(shape, tuple(strides), dtype.itemsize)
    address, read_only = interface["data"]
    return address or 0, dtype, in_order, read_only
