"""The common calls of CUDA's runtime and driver, as `cupy.cuda.runtime` and `.driver` have them."""

from types import SimpleNamespace
from typing import Any

from gpulib.adapters import gpu
from gpulib.adapters.cupy import pointers, raw, streams
from gpulib.adapters.cupy.errors import INVALID_VALUE, CUDADriverError, CUDARuntimeError
from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order

_MAX_DYNAMIC_SHARED = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_UNREGISTERED, _HOST, _DEVICE = range(3)  # cudaMemoryType

_allocated: dict[int, pointers.MemoryPointer] = {}  # by `malloc`, until `free`


def _malloc(size: int) -> int:
    pointer = pointers.malloc(size)
    _allocated[pointer.ptr] = pointer
    return pointer.ptr


def _free(ptr: int) -> None:
    order.host_waits_for_all()
    if ptr and _allocated.pop(ptr, None) is None:
        raise CUDARuntimeError(INVALID_VALUE, f"{ptr:#x} is not allocated.")


def _pointer_attributes(ptr: int) -> Any:
    region = emulator().device.heap.find(ptr)
    if region is None:
        return SimpleNamespace(type=_UNREGISTERED, device=-2, devicePointer=0, hostPointer=ptr)
    kind, on_host = (_HOST, ptr) if region.space == "host" else (_DEVICE, 0)
    return SimpleNamespace(type=kind, device=0, devicePointer=ptr, hostPointer=on_host)


def _properties(device: int) -> streams.Properties:
    streams.check_device(device)
    return streams.Properties(gpu.properties())


def _attribute(attrib: int, device: int) -> int:
    streams.check_device(device)
    return gpu.attribute(attrib)


def _set_function_attribute(f: int, attribute: int, value: int) -> None:
    if attribute == _MAX_DYNAMIC_SHARED:
        raw.functions[f].opt_in(value)


def _occupancy(func: int, blockSize: int, dynamicSMemSize: int) -> int:
    return raw.functions[func].blocks_per_multiprocessor(blockSize, dynamicSMemSize)


def _filling_launch(func: int, dynamicSMemSize: int, blockSizeLimit: int) -> tuple[int, int]:
    """The blocks that fill the device, and their threads."""
    return gpu.filling_launch(raw.functions[func].description, dynamicSMemSize, blockSizeLimit)


RUNTIME = {
    "CUDARuntimeError": CUDARuntimeError,
    "getDevice": lambda: 0,
    "getDeviceCount": lambda: 1,
    "setDevice": streams.check_device,
    "getDeviceProperties": _properties,
    "deviceGetAttribute": _attribute,
    "deviceSynchronize": gpu.synchronize,
    "streamSynchronize": gpu.synchronize_stream,
    **dict.fromkeys(("runtimeGetVersion", "driverGetVersion"), gpu.cuda_version),
    **dict.fromkeys(("profilerStart", "profilerStop", "deviceSetLimit"), gpu.ignore),
    "streamCreate": order.new_stream,
    "streamCreateWithFlags": lambda flags: order.new_stream(non_blocking=bool(flags)),
    "streamDestroy": gpu.ignore,
    "memGetInfo": gpu.memory_info,
    "malloc": _malloc,
    "free": _free,
    "memcpy": lambda dst, src, size, kind: pointers.memcpy(dst, src, size),
    "memcpyAsync": lambda dst, src, size, kind, stream: pointers.memcpy(dst, src, size, stream),
    "memset": lambda ptr, value, size: pointers.memset(ptr, value, size),
    "memsetAsync": pointers.memset,
    "pointerGetAttributes": _pointer_attributes,
}
DRIVER = {
    "CUDADriverError": CUDADriverError,
    "get_build_version": gpu.cuda_version,
    "occupancyMaxActiveBlocksPerMultiprocessor": _occupancy,
    "occupancyMaxPotentialBlockSize": _filling_launch,
    "funcSetAttribute": _set_function_attribute,
}
