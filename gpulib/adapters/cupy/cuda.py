"""`cupy.cuda` and its submodules: streams, events, pools, and the runtime's common calls."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpulib.adapters import gpu
from gpulib.adapters.cupy import pointers
from gpulib.adapters.cupy.compiling import CUDADriverError, CUDARuntimeError
from gpulib.adapters.cupy.raw import Function
from gpulib.adapters.memory import address_of, copy_bytes, set_bytes
from gpulib.adapters.refusals import unserved_method
from gpulib.faults import CompileError
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.compilers.headers import include_folders

_MAX_DYNAMIC_SHARED = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class Event(gpu.Event):
    done = True


class Stream:
    __module__ = "cupy.cuda.stream"

    null: "Stream"
    ptds: "Stream"
    device_id = 0
    priority = 0
    done = True
    begin_capture = unserved_method("a CUDA graph (cupy.cuda.Stream.begin_capture)")

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: Any = None,
    ) -> None:
        self.ptr = 0 if null else gpu.new_stream_handle()
        self.is_non_blocking = non_blocking

    def __enter__(self) -> "Stream":
        _current.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.stack.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def use(self) -> "Stream":
        _current.stack[-1] = self
        return self

    def synchronize(self) -> None:
        gpu.synchronize()

    def record(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def launch_host_func(self, callback: Callable[[Any], None], arg: Any) -> None:
        callback(arg)

    def add_callback(self, callback: Callable[["Stream", int, Any], None], arg: Any) -> None:
        callback(self, 0, arg)

    def is_capturing(self) -> bool:
        return False


class ExternalStream(Stream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        self.ptr, self.is_non_blocking = ptr, False


Stream.null, Stream.ptds = Stream(null=True), ExternalStream(2)


class _Current(threading.local):
    def __init__(self) -> None:
        self.stack = [Stream.null]


_current = _Current()


class MemoryPool:
    """There is no pool: each array is an allocation of its own, so that an overrun is seen."""

    free_all_blocks = staticmethod(gpu.ignore)

    def __init__(self, allocator: Any = None) -> None:
        self._limit = 0

    def malloc(self, size: int) -> pointers.MemoryPointer:
        return pointers.alloc(size)

    def used_bytes(self) -> int:
        return gpu.total_memory() - gpu.memory_info()[0]

    total_bytes = used_bytes

    def free_bytes(self) -> int:
        return 0

    n_free_blocks = free_bytes

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._limit = size or int((fraction or 0) * gpu.total_memory())

    def get_limit(self) -> int:
        return self._limit


class PinnedMemory(np.ndarray):
    """Host bytes, which `numpy.frombuffer` takes."""

    ptr = property(address_of)


class PinnedMemoryPool(MemoryPool):
    def malloc(self, size: int) -> Any:
        return np.zeros(size, np.uint8).view(PinnedMemory)


DEFAULT_POOL, DEFAULT_PINNED_POOL = MemoryPool(), PinnedMemoryPool()
_allocated: dict[int, pointers.MemoryPointer] = {}  # by `runtime.malloc`, until `runtime.free`


def _malloc(size: int) -> int:
    pointer = pointers.alloc(size)
    _allocated[pointer.ptr] = pointer
    return pointer.ptr


def _free(address: int) -> None:
    if address and _allocated.pop(address, None) is None:
        raise CUDARuntimeError(f"cudaErrorInvalidValue: {address:#x} is not allocated.")


def _properties(index: int) -> pointers.Properties:
    gpu.check_device(index)
    attributes = pointers.ATTRIBUTES
    known = {
        "name": gpu.NAME.encode(),
        "major": gpu.COMPUTE_CAPABILITY[0],
        "minor": gpu.COMPUTE_CAPABILITY[1],
        "totalGlobalMem": gpu.total_memory(),
        "totalConstMem": attributes["TotalConstantMemory"],
        "sharedMemPerBlock": attributes["MaxSharedMemoryPerBlock"],
        "sharedMemPerBlockOptin": attributes["MaxSharedMemoryPerBlockOptin"],
        "sharedMemPerMultiprocessor": attributes["MaxSharedMemoryPerMultiprocessor"],
        "regsPerBlock": gpu.REGISTERS,
        "regsPerMultiprocessor": gpu.REGISTERS,
        "warpSize": attributes["WarpSize"],
        "maxThreadsPerBlock": attributes["MaxThreadsPerBlock"],
        "maxThreadsDim": tuple(attributes[f"MaxBlockDim{axis}"] for axis in "XYZ"),
        "maxGridSize": tuple(attributes[f"MaxGridDim{axis}"] for axis in "XYZ"),
        "multiProcessorCount": gpu.MULTIPROCESSORS,
        "maxThreadsPerMultiProcessor": gpu.THREADS_PER_MULTIPROCESSOR,
        "l2CacheSize": gpu.L2_BYTES,
        "cooperativeLaunch": 1,
    }
    return pointers.Properties(known)


def _attribute(name: str, index: int) -> int:
    return pointers.Properties(pointers.ATTRIBUTES)[name]


def _set_function_attribute(function: Function, attribute: int, value: int) -> None:
    if attribute == _MAX_DYNAMIC_SHARED:
        function.opted_in = value


def _cuda_version() -> int:
    major, minor = nvrtc_version()
    return 1000 * major + 10 * minor


DEVICE = {
    "Device": pointers.Device,
    "get_device_id": lambda: 0,
    "get_compute_capability": lambda: pointers.Device.compute_capability,
}
STREAM = {
    "Event": Event,
    "Stream": Stream,
    "ExternalStream": ExternalStream,
    "get_current_stream": lambda device_id=-1: _current.stack[-1],
    "get_elapsed_time": Event.elapsed_time,
}
MEMORY = {
    "BaseMemory": pointers.BaseMemory,
    "Memory": pointers.Memory,
    "ManagedMemory": pointers.Memory,
    "MemoryPointer": pointers.MemoryPointer,
    "UnownedMemory": pointers.UnownedMemory,
    "MemoryPool": MemoryPool,
    "MemoryAsyncPool": MemoryPool,
    "OutOfMemoryError": MemoryError,
    **dict.fromkeys(("alloc", "malloc_managed", "malloc_async"), pointers.alloc),
    "get_allocator": lambda: DEFAULT_POOL.malloc,
    "set_allocator": gpu.ignore,
    "using_allocator": lambda allocator=None: nullcontext(),
}
PINNED_MEMORY = {
    "PinnedMemoryPool": PinnedMemoryPool,
    "alloc_pinned_memory": DEFAULT_PINNED_POOL.malloc,
    "set_pinned_memory_allocator": gpu.ignore,
}
CUDA = {
    **DEVICE,
    **STREAM,
    **MEMORY,
    **PINNED_MEMORY,
    "available": True,
    "is_available": lambda: True,
    "get_cuda_path": lambda: str(Path(include_folders()[0]).parent),
    "get_local_runtime_version": _cuda_version,
}
RUNTIME = {
    "CUDARuntimeError": CUDARuntimeError,
    "is_hip": False,
    "getDevice": lambda: 0,
    "getDeviceCount": lambda: 1,
    "setDevice": gpu.check_device,
    "getDeviceProperties": _properties,
    "deviceGetAttribute": _attribute,
    **{f"cudaDevAttr{name}": name for name in pointers.ATTRIBUTES},
    **dict.fromkeys(("deviceSynchronize", "streamSynchronize"), gpu.synchronize),
    **dict.fromkeys(("runtimeGetVersion", "driverGetVersion"), _cuda_version),
    **dict.fromkeys(("profilerStart", "profilerStop", "deviceSetLimit"), gpu.ignore),
    "memGetInfo": gpu.memory_info,
    "malloc": _malloc,
    "free": _free,
    **dict.fromkeys(("memcpy", "memcpyAsync"), copy_bytes),
    **dict.fromkeys(("memset", "memsetAsync"), set_bytes),
    "memcpyHostToHost": 0,
    "memcpyHostToDevice": 1,
    "memcpyDeviceToHost": 2,
    "memcpyDeviceToDevice": 3,
    "memcpyDefault": 4,
    "memoryTypeDevice": 2,
    "memoryTypeManaged": 3,
    "pointerGetAttributes": lambda address: SimpleNamespace(type=2, device=0),
}
DRIVER = {
    "CUDADriverError": CUDADriverError,
    "get_build_version": _cuda_version,
    "occupancyMaxActiveBlocksPerMultiprocessor": gpu.blocks_per_multiprocessor,
    "occupancyMaxPotentialBlockSize": gpu.filling_launch,
    "funcSetAttribute": _set_function_attribute,
    "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": _MAX_DYNAMIC_SHARED,
}
COMPILER = {"CompileException": CompileError}
NVRTC = {"getVersion": nvrtc_version}
NVTX = dict.fromkeys(("Mark", "MarkC", "RangePush", "RangePushC", "RangePop"), gpu.ignore)
PROFILER = dict.fromkeys(("start", "stop"), gpu.ignore)
