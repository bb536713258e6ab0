"""The device, the context and the driver's copies, as Numba's arrays and streams use them."""

import ctypes
import os
from contextlib import nullcontext
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import devicearray, devices
from numba.cuda.cudadrv import driver as numba_driver
from numba.cuda.cudadrv.driver import CudaAPIError, CudaDriverError, binding
from numba.cuda.memory_management import nrt

from gpulib.adapters import gpu
from gpulib.adapters.memory import (
    SharedBuffer,
    address_in,
    buffer_at,
    bytes_at,
    new_pinned,
    pinned_at,
    view_of,
    warn_if_unwritten,
)
from gpulib.adapters.ordering import copy_on, fill_on, order
from gpulib.adapters.refusals import refuse, unserved, unserved_method
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.launch import MAX_BLOCK, MAX_GRID, MAX_THREADS


class Device:
    id = 0
    name = gpu.NAME
    uuid = "GPU-00000000-0000-0000-0000-000000000000"
    compute_capability = gpu.COMPUTE_CAPABILITY
    supports_float16 = True
    supports_bfloat16 = gpu.COMPUTE_CAPABILITY >= (8, 0)
    supports_fp8 = gpu.COMPUTE_CAPABILITY >= (8, 9)
    reset = gpu.ignore

    COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = gpu.COMPUTE_CAPABILITY
    WARP_SIZE = 32
    MAX_THREADS_PER_BLOCK = MAX_THREADS
    MAX_BLOCK_DIM_X, MAX_BLOCK_DIM_Y, MAX_BLOCK_DIM_Z = MAX_BLOCK
    MAX_GRID_DIM_X, MAX_GRID_DIM_Y, MAX_GRID_DIM_Z = MAX_GRID
    MAX_SHARED_MEMORY_PER_BLOCK = gpu.SHARED_WITHOUT_OPT_IN
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = gpu.SHARED_WITH_OPT_IN
    MAX_REGISTERS_PER_BLOCK = gpu.REGISTERS
    MULTIPROCESSOR_COUNT = gpu.MULTIPROCESSORS
    MAX_THREADS_PER_MULTIPROCESSOR = gpu.THREADS_PER_MULTIPROCESSOR
    MAX_THREADS_PER_MULTI_PROCESSOR = gpu.THREADS_PER_MULTIPROCESSOR
    COOPERATIVE_LAUNCH = 1
    SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO = 2
    KERNEL_EXEC_TIMEOUT = TCC_DRIVER = PCI_DEVICE_ID = PCI_BUS_ID = 0

    def __getattr__(self, name: str) -> Any:
        if not name.isupper():
            raise AttributeError(name)
        refuse(f"the device property {name!r}")

    def get_primary_context(self) -> "Context":
        return CONTEXT

    def __repr__(self) -> str:
        return f"<CUDA device 0 '{self.name}'>"


def handle_of(stream: Any) -> int:
    return int(stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream or 0)


class Stream(numba_driver.Stream):
    def add_callback(self, callback: Any, arg: Any = None) -> None:
        order.host_waits_for_stream(handle_of(self))
        callback(self, 0, arg)


class Event(gpu.Event):
    def __init__(self, timing: bool = True) -> None:
        super().__init__()
        self._timing, self._has_time = timing, False

    def record(self, stream: Any = None) -> None:
        self.record_on(handle_of(stream))
        self._has_time = self._timing

    def wait(self, stream: Any = None) -> None:
        self.hold(handle_of(stream))

    def elapsed_time(self, end: Any) -> float:
        if not (self._has_time and end._has_time):
            reason = "an event was not recorded, or has timing=False"
            raise CudaAPIError(binding.CUresult.CUDA_ERROR_INVALID_HANDLE, reason)
        return super().elapsed_time(end)


class MemoryInfo(NamedTuple):
    free: int
    total: int


class HostMemory(np.ndarray):
    """Mapped or managed memory: a buffer for NumPy, and device memory for Numba."""

    __cuda_memory__ = True
    buffer: SharedBuffer
    free = gpu.ignore

    @property
    def device_ctypes_pointer(self) -> ctypes.c_size_t:
        return ctypes.c_size_t(self.buffer.ptr)


def _mapped(buffer: SharedBuffer) -> HostMemory:
    memory = buffer.host.view(HostMemory)
    memory.buffer = buffer
    return memory


class Context:
    synchronize = gpu.synchronize
    push = pop = reset = prepare_for_use = gpu.ignore
    defer_cleanup = staticmethod(nullcontext)
    create_event = staticmethod(Event)
    get_ipc_handle = unserved_method("an IPC handle of a Numba array")
    create_module_ptx = create_module_image = unserved_method("loading a module through Numba")
    deallocations = SimpleNamespace(clear=gpu.ignore)
    device = Device()

    def get_active_blocks_per_multiprocessor(
        self, func: Any, blocksize: int, memsize: int, flags: Any = None
    ) -> int:
        return gpu.blocks_that_fit(func.description, blocksize, memsize)

    def get_max_potential_block_size(
        self, func: Any, b2d_func: Any, memsize: int, blocksizelimit: int, flags: Any = None
    ) -> tuple[int, int]:
        return gpu.filling_launch(func.description, memsize, blocksizelimit)

    def memalloc(self, nbytes: int) -> Any:
        if nbytes < 0:
            raise OverflowError(f"an allocation cannot have {nbytes:,} bytes.")
        if nbytes > (free := self.get_memory_info().free):
            reason = f"CUDA_ERROR_OUT_OF_MEMORY: {nbytes:,} bytes, of {free:,} that are free"
            raise CudaAPIError(binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY, reason)
        buffer = SharedBuffer(np.zeros(nbytes, np.uint8))
        buffer.mark_unwritten()
        address = binding.CUdeviceptr(buffer.ptr)
        return numba_driver.MemoryPointer(self, address, nbytes, owner=buffer)

    def memhostalloc(self, nbytes: int, mapped: bool = False, **options: Any) -> HostMemory:
        if mapped:
            return self.memallocmanaged(nbytes)
        buffer = SharedBuffer(new_pinned(nbytes))
        _pinned[buffer.host_address] = buffer.host
        return _mapped(buffer)

    def memallocmanaged(self, nbytes: int, **options: Any) -> HostMemory:
        # The program writes this through NumPy, unseen, so it all counts as written.
        return _mapped(SharedBuffer(np.zeros(nbytes, np.uint8)))

    def mempin(self, owner: Any, address: int, nbytes: int, mapped: bool = False) -> HostMemory:
        if mapped and address % 16:
            refuse("numba.cuda.mapped of an array that is not aligned to 16 bytes")
        return _mapped(SharedBuffer(bytes_at(address, nbytes)))

    def get_memory_info(self) -> MemoryInfo:
        return MemoryInfo(*gpu.memory_info())

    def create_stream(self) -> Stream:
        return Stream(binding.CUstream(order.new_stream()))

    def create_external_stream(self, handle: int) -> Stream:
        return Stream(binding.CUstream(handle), external=True)

    def get_default_stream(self) -> Stream:
        return Stream(binding.CUstream(0))

    def get_legacy_default_stream(self) -> Stream:
        return Stream(binding.CUstream(binding.CU_STREAM_LEGACY))

    def get_per_thread_default_stream(self) -> Stream:
        order.expect_streams()
        return Stream(binding.CUstream(binding.CU_STREAM_PER_THREAD))


CONTEXT = Context()
_pinned: "WeakValueDictionary[int, np.ndarray]" = WeakValueDictionary()  # by host address


def _copy(to: Any, source: Any, nbytes: int, stream: Any = None) -> None:
    """With no stream it is on the legacy one, and waits."""
    pinned = pinned_at(address_in(source))
    owner = _pinned.get(pinned.host_address) if pinned else None
    copy_on(handle_of(stream), to, source, nbytes, stream is None, owner)


def _fill(address: Any, value: int, nbytes: int, stream: Any = None) -> None:
    fill_on(handle_of(stream), address, value, nbytes)


_COPIES = [f"cuMemcpy{way}{wait}" for way in ("HtoD", "DtoH", "DtoD") for wait in ("", "Async")]
_DRIVER = {
    **dict.fromkeys(_COPIES, _copy),
    **dict.fromkeys(("cuMemsetD8", "cuMemsetD8Async"), _fill),
    **dict.fromkeys(("cuProfilerStart", "cuProfilerStop"), gpu.ignore),
    "cuStreamSynchronize": gpu.synchronize_stream,
    "get_version": nvrtc_version,
    "get_device_count": lambda: 1,
    "get_device": lambda index=0: CONTEXT.device,
}


@cache
def _first_user() -> int:
    """The process that first asked for the context. A fork inherits the answer."""
    return os.getpid()


def _context(index: Any = None) -> Context:
    if _first_user() != os.getpid():
        raise CudaDriverError("CUDA initialized before forking")
    if index and int(index) != 0:
        raise IndexError(f"the emulator has device 0, and no {index}.")
    return CONTEXT


def _unserved_call(driver: Any, name: str) -> Any:
    if not name.startswith("cu"):
        raise AttributeError(name)
    return unserved(f"the driver's {name}, which Numba calls here,")


def _view_of(array: Any) -> tuple[np.ndarray, SharedBuffer]:
    """Not by `__cuda_array_interface__`, which gives no strides for a broadcast array."""
    address = array.device_ctypes_pointer.value
    buffer = buffer_at(address, array)
    return view_of(buffer, address - buffer.ptr, array.shape, array.dtype, array.strides), buffer


def _warn_on_copies() -> None:
    copy_to_host = devicearray.DeviceNDArrayBase.copy_to_host
    get_item = devicearray.DeviceNDArray._do_getitem

    @wraps(copy_to_host)
    def copy_and_warn(array: Any, *args: Any, **kwargs: Any) -> Any:
        copied = copy_to_host(array, *args, **kwargs)
        if array.size:
            data, buffer = _view_of(array)
            warn_if_unwritten(data, str(array.dtype), buffer, array)
        return copied

    @wraps(get_item)
    def get_and_warn(array: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        item = get_item(array, key, *args, **kwargs)
        if isinstance(item, np.generic):
            data, buffer = _view_of(array)
            warn_if_unwritten(data[(*np.index_exp[key], None)], str(array.dtype), buffer, item)
        return item

    devicearray.DeviceNDArrayBase.copy_to_host = copy_and_warn
    devicearray.DeviceNDArray._do_getitem = get_and_warn


def adapt() -> None:
    vars(numba_driver.driver).update(_DRIVER)
    numba_driver.Driver.is_available = True
    numba_driver.Driver.__getattr__ = _unserved_call
    numba_driver._to_core_stream = lambda stream: stream or CONTEXT.get_default_stream()
    vars(devices._runtime).update(
        get_or_create_context=_context, ensure_context=nullcontext, reset=gpu.ignore
    )
    type(devices.gpus).current = property(lambda gpus: gpus[0])
    cuda.event_elapsed_time = Event.elapsed_time
    nrt.rtsys._compile_memsys_module = unserved("the count of NRT's allocations")
    _warn_on_copies()
