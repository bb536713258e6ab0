"""Device arrays, their layout and indexing, and streams and events."""

import numpy as np
from numba import cuda


def grid(order="C"):
    return cuda.to_device(np.arange(12, dtype="float32").reshape(3, 4).copy(order))


def assigned(key, value):
    x = grid()
    x[key] = value
    return x


def recorded(**options):
    event = cuda.event(**options)
    event.record()
    event.synchronize()
    return event


grid()
grid("F")
grid()[1]
grid()[1, 2]
grid()[3]
grid()[:, 1].strides
grid()[:, ::2].copy_to_host()
grid()[[0, 1]]
grid().reshape(4, 3)
grid().ravel()
grid().view("int32")
grid() + 1
np.asarray(grid())
len(grid()), grid().nbytes, grid().is_c_contiguous()
grid().copy_to_host(np.zeros((3, 4), "float64"))
grid().copy_to_device(np.zeros(12, "float32"))
grid().__cuda_array_interface__["strides"], grid().__cuda_array_interface__["stream"]
assigned(0, 9)
assigned((0, 1), 2.5)
assigned(0, np.ones(3))
cuda.to_device([1, 2])
cuda.to_device(3.0)
cuda.to_device(np.ones((4, 4))[::2, ::2])
cuda.to_device(np.array([None]))
cuda.to_device(np.zeros(0))
cuda.device_array((2, 3), order="F").strides
cuda.device_array_like(np.ones((2, 3), "int16").T).strides
cuda.device_array(-1)
cuda.device_array(1 << 45, "uint8")
cuda.pinned_array(2, "int32").shape
cuda.mapped_array(2, "int32").shape
cuda.as_cuda_array(grid())
cuda.as_cuda_array(np.ones(2))
cuda.is_cuda_array(grid()), cuda.is_available(), cuda.get_current_device().WARP_SIZE
cuda.select_device(99)
cuda.current_context().get_memory_info().free > 0
cuda.stream().synchronize(), bool(cuda.default_stream().handle)
cuda.to_device(np.ones(2), stream=cuda.stream())
cuda.event().query()
recorded().elapsed_time(recorded()) >= 0
cuda.event_elapsed_time(cuda.event(), cuda.event())
cuda.event_elapsed_time(recorded(timing=False), recorded())


def a_stream_waits_at_the_end_of_its_block():
    stream = cuda.stream()
    with stream.auto_synchronize():
        host = cuda.to_device(np.arange(3), stream=stream).copy_to_host(stream=stream)
    return host


def a_stream_calls_back():
    stream, calls = cuda.stream(), []
    stream.add_callback(lambda given, status, arg: calls.append((given is stream, status, arg)), 7)
    stream.synchronize()
    return calls


def a_pointer_is_counted_by_its_views():
    memory = cuda.current_context().memalloc(64)
    part = memory.view(16)
    return memory.refct, part.size, int(part.handle) - int(memory.handle)


def a_free_waits_in_a_batch():
    pending = cuda.current_context().memory_manager.deallocations
    pending.clear()
    grid()
    return len(pending)


def an_array_is_pinned_twice():
    host = np.zeros(4096)
    with cuda.pinned(host), cuda.pinned(host):
        pass


def a_view_of_cuda_core():
    from cuda.core.utils import StridedMemoryView

    x = grid()
    view = StridedMemoryView.from_cuda_array_interface(x, stream_ptr=-1)
    return view.shape, view.device_id, view.ptr == x.__cuda_array_interface__["data"][0]
