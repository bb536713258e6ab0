"""The calls of CUDA's driver that Numba makes, served in `cuda.bindings.driver`.

Over them run Numba's own devices, contexts, memory managers, streams and events. A function here
gives what its call gives besides the status, or raises `Status`. Any other call is refused.
"""

import ctypes
import os
import re
import threading
from collections.abc import Callable
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import numpy as np
from cuda.bindings import driver as binding
from numba.cuda.core import config
from numba.cuda.cudadrv import devicearray
from numba.cuda.cudadrv import driver as numba_driver

from gpulib.adapters import gpu
from gpulib.adapters.memory import (
    SharedBuffer,
    address_of,
    buffer_at,
    emulator,
    new_memory,
    new_pinned,
    pinned_at,
    view_of,
    warn_if_unwritten,
)
from gpulib.adapters.ordering import copy_on, fill_on, order
from gpulib.adapters.refusals import refuse, unserved_method

_CONTEXT = 1  # the handle of the primary context, which is the only one

_allocations: dict[int, SharedBuffer | np.ndarray] = {}  # by address, the device's or the host's
_events: dict[int, gpu.Event] = {}  # by handle
modules: dict[int, Any] = {}  # the emulator's, by handle


class Status(Exception):
    """An error of the driver's, by its name after "CUDA_ERROR_"."""


class _Thread(threading.local):
    contexts = 0  # how often this thread has pushed the context


_thread = _Thread()


@cache
def _first_process() -> int:
    """The process that started the driver. A fork inherits the answer."""
    return os.getpid()


def _current_context() -> Any:
    if _first_process() != os.getpid():
        raise Status("NOT_INITIALIZED")
    return binding.CUcontext(_CONTEXT if _thread.contexts else 0)


def _push_context(context: Any) -> None:
    _thread.contexts += 1


def _pop_context() -> Any:
    if not _thread.contexts:
        raise Status("INVALID_CONTEXT")
    _thread.contexts -= 1
    return binding.CUcontext(_CONTEXT)


def _checked(nbytes: int) -> int:
    if nbytes < 0:
        raise OverflowError(f"an allocation cannot have {nbytes:,} bytes.")
    if nbytes > gpu.memory_info()[0]:
        raise Status("OUT_OF_MEMORY")
    return nbytes


def _allocate(nbytes: int) -> Any:
    buffer = new_memory(_checked(nbytes))
    _allocations[buffer.ptr] = buffer
    return binding.CUdeviceptr(buffer.ptr)


def _allocate_on_host(nbytes: int, flags: int) -> int:
    """Pinned, mapped or managed memory. The host writes it unseen, so it counts as written."""
    host = new_pinned(_checked(nbytes))
    _allocations[address_of(host)] = host
    return address_of(host)


def _free(address: Any) -> None:
    if _allocations.pop(int(address), None) is None:
        raise Status("INVALID_VALUE")


def _register(address: int, nbytes: int, flags: int) -> None:
    if pinned_at(address):
        raise Status("HOST_MEMORY_ALREADY_REGISTERED")
    emulator().device.register_host(address, nbytes)


def _address_range(address: Any) -> tuple[Any, int]:
    buffer = buffer_at(int(address))
    return binding.CUdeviceptr(buffer.ptr), buffer.nbytes


def _pointer_attribute(attribute: Any, address: Any) -> int:
    if attribute != binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        refuse(f"the driver's {attribute.name}")
    if emulator().device.heap.find(int(address)) is None:
        raise Status("INVALID_VALUE")
    return 0


def _address(memory: Any) -> int:
    is_buffer = isinstance(memory, np.ndarray | bytes | bytearray | memoryview)
    return address_of(np.frombuffer(memory, np.uint8)) if is_buffer else int(memory or 0)


def handle_of(stream: Any) -> int:
    handle = int(stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream or 0)
    if handle == binding.CU_STREAM_PER_THREAD:
        order.expect_streams()
    return handle


def _copy(to: Any, source: Any, nbytes: int, stream: Any = None) -> None:
    """With no stream it is on the legacy one, and waits."""
    pinned = pinned_at(_address(source)) or pinned_at(_address(to))
    owner = _allocations.get(pinned.host_address) if pinned else None
    copy_on(handle_of(stream), _address(to), _address(source), nbytes, stream is None, owner)


def _fill(address: Any, value: int, nbytes: int, stream: Any = None) -> None:
    fill_on(handle_of(stream), address, value, nbytes)


def _call_back(stream: Any, callback: Any, data: int, flags: int) -> None:
    order.host_waits_for_stream(handle_of(stream))
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    kind(int(callback))(handle_of(stream), 0, data)


def _new_event(flags: int) -> Any:
    event = gpu.Event(is_timed=not flags & binding.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    _events[id(event)] = event
    return binding.CUevent(id(event))


def _elapsed_time(start: Any, end: Any) -> float:
    first, last = _events[int(start)], _events[int(end)]
    if not (first.has_time and last.has_time):
        raise Status("INVALID_HANDLE")
    return first.elapsed_time(last)


def _variable(module: Any, name: bytes) -> tuple[Any, int]:
    try:
        address, nbytes = emulator().variable(modules[int(module)], name.decode())
    except KeyError:
        raise Status("NOT_FOUND") from None
    return binding.CUdeviceptr(address), nbytes


def _silent(function: Callable[..., Any]) -> Callable[..., None]:
    """For a call that gives only its status."""

    def call(*args: Any) -> None:
        function(*args)

    return call


_COPIES = [f"cuMemcpy{way}{wait}" for way in ("HtoD", "DtoH", "DtoD") for wait in ("", "Async")]
_CALLS: dict[str, Callable[..., Any]] = {
    "cuInit": _silent(lambda flags: _first_process()),
    "cuDriverGetVersion": gpu.cuda_version,
    "cuDeviceGetCount": lambda: 1,
    "cuDeviceGetAttribute": lambda attribute, device: gpu.attribute(int(attribute)),
    "cuDevicePrimaryCtxRetain": lambda device: binding.CUcontext(_CONTEXT),
    **dict.fromkeys(("cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxReset"), gpu.ignore),
    "cuCtxGetCurrent": _current_context,
    "cuCtxPushCurrent": _push_context,
    "cuCtxPopCurrent": _pop_context,
    "cuCtxGetDevice": lambda: binding.CUdevice(0),
    "cuCtxSynchronize": gpu.synchronize,
    "cuMemGetInfo": gpu.memory_info,
    "cuMemAlloc": _allocate,
    "cuMemHostAlloc": _allocate_on_host,
    "cuMemAllocManaged": lambda *args: binding.CUdeviceptr(_allocate_on_host(*args)),
    **dict.fromkeys(("cuMemFree", "cuMemFreeHost"), _free),
    "cuMemHostRegister": _register,
    "cuMemHostUnregister": lambda address: emulator().device.unregister_host(address),
    "cuMemHostGetDevicePointer": lambda address, flags: binding.CUdeviceptr(address),
    "cuMemGetAddressRange": _address_range,
    "cuPointerGetAttribute": _pointer_attribute,
    **dict.fromkeys(_COPIES, _copy),
    **dict.fromkeys(("cuMemsetD8", "cuMemsetD8Async"), _fill),
    "cuStreamCreate": lambda flags: binding.CUstream(order.new_stream(non_blocking=bool(flags))),
    "cuStreamSynchronize": lambda stream: gpu.synchronize_stream(handle_of(stream)),
    "cuStreamWaitEvent": lambda stream, event, flags: _events[int(event)].hold(handle_of(stream)),
    "cuStreamAddCallback": _call_back,
    "cuEventCreate": _new_event,
    "cuEventRecord": lambda event, stream: _events[int(event)].record_on(handle_of(stream)),
    "cuEventQuery": _silent(lambda event: _events[int(event)].query()),
    "cuEventSynchronize": lambda event: _events[int(event)].synchronize(),
    "cuEventElapsedTime": _elapsed_time,
    "cuEventDestroy": _silent(lambda event: _events.pop(int(event))),
    "cuLibraryGetGlobal": _variable,
    "cuLibraryUnload": _silent(lambda module: modules.pop(int(module))),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": gpu.blocks_that_fit,
    **dict.fromkeys(("cuKernelSetAttribute", "cuKernelSetCacheConfig"), gpu.ignore),
    **dict.fromkeys(("cuStreamDestroy", "cuProfilerStart", "cuProfilerStop"), gpu.ignore),
}


def _with_status(name: str, function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    def call(*args: Any) -> tuple[Any, ...]:
        try:
            result = function(*args)
        except Status as status:
            return getattr(binding.CUresult, f"CUDA_ERROR_{status}"), None
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        return binding.CUresult.CUDA_SUCCESS, *results

    call.__name__ = name
    return call


def _core_device(index: int) -> SimpleNamespace:
    """What Numba asks of a `cuda.core.Device`."""
    context = binding.CUcontext(_CONTEXT)
    return SimpleNamespace(
        device_id=index,
        name=gpu.NAME,
        uuid=UUID(int=0),
        compute_capability=gpu.COMPUTE_CAPABILITY,
        context=SimpleNamespace(handle=context, _handle=context),
        set_current=gpu.ignore,
    )


def _launch_stream(stream: Any) -> Any:
    """Numba would make a `cuda.core.Stream` of it."""
    return stream or numba_driver.Stream(binding.CUstream(0))


def _free_at_once() -> None:
    """Numba frees in batches, which would hide a use after free."""
    add_item = numba_driver._PendingDeallocs.add_item

    @wraps(add_item)
    def free_and_add(pending: Any, free: Any, *args: Any) -> None:
        if free.__name__ == "cuMemFree" and not pending.is_disabled:
            free(args[0])
            free = gpu.ignore
        add_item(pending, free, *args)

    numba_driver._PendingDeallocs.add_item = free_and_add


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
    for name in filter(re.compile(r"cu(?!GetError|TensorMap)[A-Z]").match, list(vars(binding))):
        function = _CALLS.get(name) or unserved_method(f"the driver's {name}")
        setattr(binding, name, _with_status(name, function))
    if not config.DISABLE_CUDA:  # Numba has looked for the driver's library
        vars(numba_driver.driver).update(is_initialized=False, initialization_error=None)
    vars(numba_driver).update(ExperimentalDevice=_core_device, _to_core_stream=_launch_stream)
    _free_at_once()
    _warn_on_copies()
