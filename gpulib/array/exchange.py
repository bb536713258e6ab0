"""Sharing GPU memory with CuPy, PyTorch and other libraries, without a copy."""

import ctypes
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from gpulib.array.core import Array
from gpulib.array.dtypes import BFLOAT16, as_dtype
from gpulib.array.layout import span
from gpulib.runtime.backend import get_backend
from gpulib.runtime.foreign import wait_for_producer
from gpulib.runtime.memory import Buffer

DLPACK_CUDA, DLPACK_MANAGED = 2, 13
DLPACK_UINT, DLPACK_BFLOAT = 1, 4
TENSOR_OFFSET = {b"dltensor": 0, b"dltensor_versioned": 32}  # in dlpack.h's two structs

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass
class Borrowed:
    """Another library's memory, which lives as long as `owner` does."""

    ptr: int
    owner: Any


class _Tensor(ctypes.Structure):
    """The start of dlpack.h's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def tensor_in(capsule: Any) -> _Tensor:
    name = _capsule_name(capsule)
    return _Tensor.from_address(_capsule_pointer(capsule, name) + TENSOR_OFFSET[name])


class _Producer:
    """Another library's array on its way through CuPy, which is shown bfloat16 as uint16."""

    def __init__(self, data: Any) -> None:
        self.data, self.is_bfloat16 = data, False

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.data.__dlpack__(**options)
        tensor = tensor_in(capsule)
        if tensor.type_code == DLPACK_BFLOAT:
            tensor.type_code, self.is_bfloat16 = DLPACK_UINT, True
        return capsule


def is_on_gpu(data: Any) -> bool:
    if hasattr(type(data), "__dlpack_device__"):
        return data.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_MANAGED)
    return hasattr(data, "__cuda_array_interface__")


def _cupy_is_adapted() -> bool:
    """Whether `import cupy` gives the adapter, whose arrays lie in the emulator's memory."""
    spec = find_spec("cupy")
    return spec is not None and spec.origin == "gpulib.adapters"


def _cupy() -> Any:
    if get_backend().name != "cuda" and not _cupy_is_adapted():
        raise BufferError(
            "the emulator's memory cannot be shared with another library. "
            "Copy through NumPy, with get() and gpulib.asarray()."
        )
    import cupy

    return cupy


def from_dlpack(data: Any) -> Array:
    """A view of another library's GPU array. Writes through either are seen by both."""
    if isinstance(data, Array):
        return data
    if not is_on_gpu(data):
        raise TypeError(
            f"from_dlpack() shares GPU memory, and this {type(data).__name__} has none. "
            "Copy it with gpulib.asarray()."
        )
    cupy = _cupy()
    wait_for_producer(data)
    speaks_dlpack = hasattr(data, "__dlpack__") and not isinstance(data, cupy.ndarray)
    producer = _Producer(data)
    view = cupy.from_dlpack(producer) if speaks_dlpack else cupy.asarray(data)
    dtype = BFLOAT16 if producer.is_bfloat16 else as_dtype(view.dtype)
    ptr, memory = view.data.ptr, "device"
    if any(number % dtype.itemsize for number in (ptr, *view.strides)):
        raise ValueError(f"this array's elements are not aligned for {dtype}. Pass a copy of it.")
    if view.size:
        runtime = cupy.cuda.runtime
        if runtime.pointerGetAttributes(ptr).type == runtime.memoryTypeManaged:
            memory = "unified"
        elif view.device.id != runtime.getDevice():
            raise ValueError(
                f"this array is on GPU {view.device.id}, and gpulib runs on GPU "
                f"{runtime.getDevice()}. Move it there first."
            )
    low, high = span(view.shape, view.strides, dtype.itemsize)
    buffer = Buffer.borrow(Borrowed(ptr + low, view), high - low, memory)
    return Array(buffer, view.shape, dtype, view.strides, -low)


def to_cupy(x: Array) -> Any:
    """A CuPy view of `x`, which keeps it alive. CuPy speaks the exchange protocols for it."""
    cupy = _cupy()
    cuda = cupy.cuda
    memory = cuda.UnownedMemory(x.buffer.ptr, x.buffer.nbytes, x.buffer, cuda.runtime.getDevice())
    return cupy.ndarray(x.shape, x.dtype, cuda.MemoryPointer(memory, x.offset), x.strides)


def dlpack_device() -> tuple[int, int]:
    """Unified memory passes as device memory, which it also is. PyTorch takes no other kind."""
    return DLPACK_CUDA, _cupy().cuda.runtime.getDevice()


def to_dlpack(x: Array, *, dl_device: tuple[int, int] | None = None, **options: Any) -> Any:
    bits = x.view("uint16") if x.dtype == BFLOAT16 else x
    if dl_device is not None and tuple(dl_device) != dlpack_device():
        capsule = to_cupy(bits).__dlpack__(dl_device=dl_device, **options)
    else:
        if options.pop("copy", None):
            bits = bits.copy()
        _check_forwards(bits)
        capsule = to_cupy(bits).__dlpack__(**options)
        tensor = tensor_in(capsule)
        tensor.device_type, tensor.device_id = dlpack_device()
    if x.dtype == BFLOAT16:
        tensor_in(capsule).type_code = DLPACK_BFLOAT
    return capsule


def to_interface(x: Array) -> dict[str, Any]:
    """The value of `__cuda_array_interface__`, which the emulator's arrays lack."""
    if x.dtype == BFLOAT16:
        raise AttributeError("__cuda_array_interface__ has no bfloat16. Use DLPack.")
    try:
        view = to_cupy(x)
    except BufferError as error:
        raise AttributeError(str(error)) from None
    _check_forwards(x)
    return view.__cuda_array_interface__


def _check_forwards(x: Array) -> None:
    if min(x.strides, default=0) < 0:  # PyTorch would abort the process
        raise BufferError("a reversed view cannot be shared with another library. Pass a copy().")
