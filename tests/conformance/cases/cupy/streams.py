"""Devices, streams and events."""

import threading

import cupy as cp
from cupy.cuda import Device, Event, Stream, get_current_stream, get_elapsed_time, runtime


def recorded(**options):
    event = Event(**options)
    event.record()
    event.synchronize()
    return event


class Foreign:
    """Another library's stream."""

    def __init__(self, stream):
        self.stream = stream

    def __cuda_stream__(self):
        return 0, self.stream.ptr


Device().id, int(Device(0)), Device(0) == Device(), repr(Device(0))
Device(99).id
Device(99).use()
Device(Device(0)).id
Device("cuda:0")
Device().attributes["WarpSize"], Device().attributes["MaxSharedMemoryPerBlock"]
Device().attributes["NoSuchAttribute"]
type(Device().compute_capability), len(Device().mem_info)
cp.ones(1).device == Device(0)
runtime.setDevice(99)
runtime.getDeviceProperties(99)
runtime.getDeviceProperties(0)["maxThreadsDim"], type(runtime.getDeviceProperties(0)["name"])
runtime.getDevice(), runtime.is_hip, cp.is_available()
get_current_stream().ptr, get_current_stream() == Stream.null, get_current_stream().device_id
Stream.ptds.ptr, Stream(ptds=True).ptr, Stream(null=True).ptr
Stream(null=True, ptds=True).ptr
Stream().ptr > 2, Stream().device_id, Stream().done
Stream() == Stream()
Stream(non_blocking=True).is_non_blocking, Stream().is_non_blocking
Stream(priority=-1).priority, Stream().priority
Stream().is_capturing()
Stream(flags=1)
Stream().query
Stream().wait_stream
Stream().wait_event(None)
Stream().wait_event(Event())
Stream.null.__cuda_stream__()
repr(Stream.null)
type(Stream().record())
cp.cuda.ExternalStream(0).ptr
Stream.from_external(Foreign(Stream.null)).ptr
Stream.from_external(0)
Event().done, Event().ptr != 0
Event().query
Event().elapsed_time
Event(enable_timing=True)
Event(interprocess=True)
Event().record(0)
get_elapsed_time(recorded(), recorded()) >= 0
get_elapsed_time(Event(), Event())
get_elapsed_time(recorded(), Event())
get_elapsed_time(recorded(disable_timing=True), recorded())
cp.cuda.nvtx.RangePush("range"), cp.cuda.nvtx.RangePop()


def streams_nest():
    outer, inner = Stream(), Stream()
    with outer:
        with inner:
            seen = [get_current_stream() is inner]
        seen.append(get_current_stream() is outer)
    return seen, get_current_stream().ptr


def use_lasts_until_the_next():
    stream = Stream()
    stream.use()
    is_current = get_current_stream() is stream
    Stream.null.use()
    return is_current


def use_is_forgotten_after_a_with():
    stream = Stream()
    stream.use()
    with Stream():
        pass
    is_current = get_current_stream() is stream
    Stream.null.use()
    return is_current


def each_thread_has_its_own_stream():
    seen = []
    with Stream():
        thread = threading.Thread(target=lambda: seen.append(get_current_stream().ptr))
        thread.start()
        thread.join()
    return seen


def the_interface_names_the_current_stream():
    with Stream() as stream:
        return cp.ones(1).__cuda_array_interface__["stream"] == stream.ptr


def one_stream_waits_for_another():
    first, second = Stream(non_blocking=True), Stream(non_blocking=True)
    with first:
        x = cp.arange(3.0)
    second.wait_event(first.record())
    with second:
        return (x + 1).get()


def host_functions_run_in_order():
    seen, stream = [], Stream()
    stream.launch_host_func(seen.append, 1)
    stream.add_callback(lambda stream, status, arg: seen.append((status, arg)), 2)
    stream.synchronize()
    return seen


def a_stream_of_the_runtime():
    handle = runtime.streamCreate()
    with cp.cuda.ExternalStream(handle) as stream:
        x = cp.ones(2).get()
    runtime.streamSynchronize(handle)
    runtime.streamDestroy(handle)
    return x, stream.ptr == handle


def a_graph_replays():
    x, stream = cp.zeros(2), Stream(non_blocking=True)
    x += 1
    Device().synchronize()
    with stream:
        stream.begin_capture()
        x += 1
        stream.end_capture().launch()
    stream.synchronize()
    return x


def a_benchmark_repeats():
    from cupyx.profiler import benchmark

    calls = []
    times = benchmark(calls.append, (1,), n_repeat=3, n_warmup=2)
    return len(calls), times.cpu_times.shape, times.gpu_times.shape


def a_range_decorates():
    from cupyx.profiler import time_range

    return time_range()(abs)(-1)
