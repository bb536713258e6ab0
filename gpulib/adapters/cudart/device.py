"""The runtime's device, streams and events. Their waits go to `ordering`, through `gpu.py`."""

import ctypes
from itertools import count

from cuda.bindings import runtime

from gpulib.adapters import gpu
from gpulib.adapters.cudart.calls import CudaError, Int, Stream, serves, store
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse
from gpulib.runtime.compiler import nvrtc_version

_NON_BLOCKING, _NO_TIMING = 1, 2  # cudaStreamNonBlocking, cudaEventDisableTiming
_PROPERTIES_BYTES = 1008  # the least that cudaDeviceProp has had, since CUDA 12


class _Event(gpu.Event):
    def __init__(self, keeps_time: bool) -> None:
        super().__init__()
        self.keeps_time, self.has_time = keeps_time, False


_handles = count(0x10, 0x10)
_events: dict[int, _Event] = {}


@serves(
    *("cudaSetDeviceFlags", "cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig"),
    *("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig", "cudaCtxResetPersistingL2Cache"),
    *("cudaMemPrefetchAsync", "cudaMemAdvise", "cudaStreamAttachMemAsync"),
    *("cudaStreamSetAttribute", "cudaStreamDestroy"),
    *("cudaProfilerStart", "cudaProfilerStop"),
)
def _ignore() -> None:
    """These only tune a GPU."""


@serves("cudaDeviceSynchronize", "cudaThreadSynchronize")
def _synchronize() -> None:
    gpu.synchronize()


@serves("cudaSetDevice", "cudaInitDevice")
def _check_device(index: Int) -> None:
    if index:
        raise CudaError("InvalidDevice")


@serves("cudaGetDevice", "cudaChooseDevice", "cudaDeviceCanAccessPeer")
def _give_zero(result: int) -> None:
    store(result, 0, ctypes.c_int)


@serves("cudaGetDeviceCount")
def _get_device_count(result: int) -> None:
    store(result, 1, ctypes.c_int)


@serves("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def _get_version(result: int) -> None:
    major, minor = nvrtc_version()
    store(result, 1000 * major + 10 * minor, ctypes.c_int)


@serves("cudaGetDeviceProperties")
def _get_properties(result: int, index: Int) -> None:
    """A field cannot be refused. Those of what is not served, such as textures, are zero."""
    _check_device(index)
    properties = runtime.cudaDeviceProp(_ptr=result)
    ctypes.memset(result, 0, _PROPERTIES_BYTES)
    known = gpu.properties() | {"name": gpu.NAME.encode().ljust(256, b"\0")}
    if gpu.MODEL.capability >= 80:  # the share of L2 that an H100 can set aside, which only tunes
        known["persistingL2CacheMaxSize"] = gpu.MODEL.l2_bytes * 5 // 8
    for name, value in known.items():
        if hasattr(properties, name):
            setattr(properties, name, list(value) if isinstance(value, tuple) else value)


@serves("cudaDeviceGetAttribute")
def _get_attribute(result: int, attribute: Int, index: Int) -> None:
    _check_device(index)
    name = runtime.cudaDeviceAttr(attribute).name
    value = gpu.attributes().get(name.removeprefix("cudaDevAttr"))
    if value is None:
        refuse(f"the device attribute {name}")
    store(result, value, ctypes.c_int)


@serves("cudaDeviceSetLimit")
def _set_limit(limit: Int) -> None:
    """The emulator's stacks and its buffer for printf grow as they are needed."""
    name = runtime.cudaLimit(limit).name
    if name == "cudaLimitMallocHeapSize":
        refuse(name)


@serves("cudaStreamCreate")
def _create_stream(result: int) -> None:
    store(result, order.new_stream())


@serves("cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
def _create_stream_with_flags(result: int, flags: Int) -> None:
    store(result, order.new_stream(non_blocking=bool(flags & _NON_BLOCKING)))


@serves("cudaStreamSynchronize", "cudaStreamQuery")
def _synchronize_stream(stream: Stream) -> None:
    gpu.synchronize_stream(stream)


@serves("cudaDeviceGetStreamPriorityRange")
def _get_priority_range(least: int, greatest: int) -> None:
    for address, priority in ((least, 0), (greatest, -5)):
        if address:
            store(address, priority, ctypes.c_int)


@serves("cudaStreamIsCapturing", "cudaStreamGetCaptureInfo")
def _is_capturing(stream: int, result: int) -> None:
    store(result, 0, ctypes.c_int)  # to begin a capture is refused


@serves("cudaLaunchHostFunc")
def _call_host_function(stream: int, function: int, data: int) -> None:
    gpu.synchronize()  # it may tell the program's own threads that the stream's work is done
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)(data)


@serves("cudaStreamAddCallback")
def _call_back(stream: int, function: int, data: int) -> None:
    gpu.synchronize()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(function)
    callback(stream, 0, data)


@serves("cudaEventCreate")
def _create_event(result: int) -> None:
    _create_event_with_flags(result, Int(0))


@serves("cudaEventCreateWithFlags")
def _create_event_with_flags(result: int, flags: Int) -> None:
    handle = next(_handles)
    store(result, handle)
    _events[handle] = _Event(keeps_time=not flags & _NO_TIMING)


def _event(handle: int) -> _Event:
    if handle not in _events:
        raise CudaError("InvalidResourceHandle")
    return _events[handle]


@serves("cudaEventRecord", "cudaEventRecordWithFlags")
def _record_event(handle: int, stream: Stream) -> None:
    event = _event(handle)
    event.record_on(stream)
    event.has_time = event.keeps_time


@serves("cudaStreamWaitEvent")
def _wait_for_event(stream: Stream, handle: int) -> None:
    _event(handle).hold(stream)


@serves("cudaEventSynchronize", "cudaEventQuery")
def _synchronize_event(handle: int) -> None:
    _event(handle).synchronize()


@serves("cudaEventElapsedTime")
def _get_elapsed_time(result: int, first: int, second: int) -> None:
    start, end = _event(first), _event(second)
    if not (start.has_time and end.has_time):
        raise CudaError("InvalidResourceHandle")
    store(result, start.elapsed_time(end), ctypes.c_float)


@serves("cudaEventDestroy")
def _destroy_event(handle: int) -> None:
    _event(handle)
    del _events[handle]
