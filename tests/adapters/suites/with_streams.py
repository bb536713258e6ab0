"""Programs with streams. Each `test_race_*` must fail with a race, and every other must pass.

`# first` and `# second` mark the lines that the fault must name.
"""

import threading

import cupy as cp
import cupyx
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from numba import cuda

import gpulib

MODULE = cp.RawModule(
    code=r"""
extern "C" __global__ void put(float* x, int first, int step) { x[first + threadIdx.x * step] = 1; }
extern "C" __global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
extern "C" __global__ void count(float* x) { atomicAdd(x, 1); }
extern "C" __global__ void send(float* x, int* flag) {
    x[0] = 1; __threadfence(); atomicExch(flag, 1);
}
extern "C" __global__ void receive(float* x, int* flag) {
    while (!atomicAdd(flag, 0)) {}
    __threadfence(); x[1] = x[0];
}"""
)
CLEAR = gpulib.Kernel("__global__ void clear(float* x) { x[threadIdx.x] = 2; }", "clear")


def launch(name, stream, *args, threads=32):
    args = [np.int32(each) if isinstance(each, int) else each for each in args]
    MODULE.get_function(name)((1,), (threads,), tuple(args), stream=stream)


def cupy_streams(non_blocking=True):
    """Two streams, and an array that is ready."""
    streams = [cp.cuda.Stream(non_blocking=non_blocking) for _ in range(2)]
    x = cp.zeros(64, "f4")
    cp.cuda.Device().synchronize()
    return *streams, x


def torch_stream():
    side, x = torch.cuda.Stream(), torch.ones(64, device="cuda")
    torch.cuda.synchronize()
    return side, x


@triton.jit
def double(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), 2 * tl.load(x + tl.arange(0, N)))


@cuda.jit
def increase(x):
    x[cuda.grid(1)] += 1


# CuPy


def test_race_of_two_kernels():
    a, b, x = cupy_streams()
    y = cp.empty(32, "f4")
    MODULE.get_function("put")((1,), (32,), (x, np.int32(0), np.int32(1)), stream=a)  # first
    MODULE.get_function("twice")((1,), (32,), (x, y), stream=b)  # second


def test_race_of_blocking_streams_with_each_other():
    a, b, x = cupy_streams(non_blocking=False)
    with a:
        x += 1  # first
    with b:
        x.sum()  # second


def test_race_with_a_copy_to_the_host():
    a, _, x = cupy_streams()
    with a:
        x[:] = 3  # first
    x.get()  # second


def test_race_with_an_event_recorded_too_early():
    a, b, x = cupy_streams()
    event = a.record()
    with a:
        x += 1  # first
    b.wait_event(event)
    with b:
        x[10:20].copy()  # second


def test_race_after_a_wait_for_the_wrong_stream():
    a, b, x = cupy_streams()
    with a:
        x += 1  # first
    b.synchronize()
    x * 2  # second


def test_race_of_a_gather_with_a_whole_write():
    a, b, x = cupy_streams()
    with a:
        x += 1  # first
    with b:
        x[cp.arange(3)]  # second


def test_race_of_the_host_with_cupy_s_upload():
    a, _, x = cupy_streams()
    staging = cupyx.zeros_pinned(64, "f4")
    x.set(staging, a)  # second
    staging[:] = 1
    a.synchronize()


def test_race_of_per_thread_streams():
    _, _, x = cupy_streams()

    def work():
        with cp.cuda.Stream.ptds:
            x.fill(1)  # first

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    with cp.cuda.Stream.ptds:
        x.sum()  # second


def test_race_of_gpulib_s_kernel():
    a, _, x = cupy_streams()
    CLEAR(1, 64, (x,), stream=a)  # first
    x.sum()  # second


def test_gpulib_s_kernel_follows_the_stream_of_its_tensor():
    side, x = torch_stream()
    with torch.cuda.stream(side):
        x += 1
        CLEAR(1, 64, (x,))
        x += 1


def test_the_legacy_stream_orders_blocking_streams():
    a, b, x = cupy_streams(non_blocking=False)
    for stream in (a, cp.cuda.Stream.null, b, cp.cuda.Stream.null, cp.cuda.Stream.ptds):
        with stream:
            x += 1
    assert x.get()[0] == 5


WAITS = {
    "event": lambda a, b: b.wait_event(a.record()),
    "stream": lambda a, b: a.synchronize(),
    "event on the host": lambda a, b: a.record().synchronize(),
    "polled event": lambda a, b: a.record().done,
    "polled stream": lambda a, b: a.done,
    "device": lambda a, b: cp.cuda.Device().synchronize(),
    "runtime": lambda a, b: cp.cuda.runtime.streamSynchronize(a.ptr),
    "callback": lambda a, b: a.launch_host_func(print, ""),
    "get": lambda a, b: cp.empty(0).get(a),
    "gpulib": lambda a, b: gpulib.synchronize(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_each_way_to_wait(wait):
    a, b, x = cupy_streams()
    launch("put", a, x, 0, 1)
    WAITS[wait](a, b)
    launch("put", b, x, 0, 1)


@pytest.mark.parametrize("fetch", [float, repr, cp.nonzero, cp.unique, lambda y: y[y > 0]])
def test_an_operation_that_fetches_waits(fetch):
    a, _, x = cupy_streams()
    with a:
        x += 1
        fetch(x[0] if fetch is float else x)
    x += 1


def test_a_wait_passes_through_a_third_stream():
    a, b, x = cupy_streams()
    between = cp.cuda.Stream(non_blocking=True)
    launch("put", a, x, 0, 1)
    between.wait_event(a.record())
    b.wait_event(between.record())
    launch("put", b, x, 0, 1)


@pytest.mark.parametrize(("first", "step"), [(32, 1), (1, 2)], ids=["halves", "interleaved"])
def test_kernels_get_one_array_and_use_disjoint_parts(first, step):
    a, b, x = cupy_streams()
    launch("put", a, x, 0, step)
    launch("put", b, x, first, step)


def test_disjoint_columns_and_indices():
    a, b, x = cupy_streams()
    for number, stream in enumerate((a, b)):
        with stream:
            x[:32].reshape(8, 4)[::-1, number] += 1
            x[32:][cp.arange(4) + 4 * number] = 1
            x[cp.arange(4) + 32 + 4 * number].sum()


def test_both_only_read():
    a, b, x = cupy_streams()
    launch("twice", a, x, cp.empty(32, "f4"))
    with b:
        x.sum(), x.T, x[3:]


def test_making_a_view_is_no_use():
    a, _, x = cupy_streams()
    launch("put", a, x, 0, 1)
    x.reshape(8, 8).T[1:], x.ravel(), cp.zeros_like(x), cp.asarray(x), cp.shape(x)


def test_atomics_from_two_streams():
    a, b, x = cupy_streams()
    launch("count", a, x)
    launch("count", b, x)


def test_a_handover_through_a_flag():
    flag = cp.zeros(1, "i4")
    a, b, x = cupy_streams()
    launch("send", a, x, flag, threads=1)
    launch("receive", b, x, flag, threads=1)


def test_a_pipeline_with_two_staging_buffers():
    *streams, x = cupy_streams()
    staging, results = cupyx.zeros_pinned((2, 32), "f4"), cupyx.zeros_pinned((6, 32), "f4")
    for step in range(6):
        stream, part = streams[step % 2], x.reshape(2, 32)[step % 2]
        stream.synchronize()
        staging[step % 2] = step
        with stream:
            part.set(staging[step % 2])
            (part * 2).get(out=results[step], blocking=False)
    cp.cuda.Device().synchronize()
    assert results[:, 0].tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.gpulib(allow="race:put")
def test_an_allowed_race():
    a, b, x = cupy_streams()
    launch("put", a, x, 0, 1)
    with b:
        x.sum()


# PyTorch and Triton


def test_race_of_a_refill_with_a_triton_kernel():
    side, x = torch_stream()
    incoming = torch.zeros(64).pin_memory()
    double[(1,)](x, torch.empty_like(x), 64)  # first
    with torch.cuda.stream(side):
        x.copy_(incoming, non_blocking=True)  # second


def test_race_with_item():
    side, x = torch_stream()
    with torch.cuda.stream(side):
        total = x.sum()  # first
    total.item()  # second


def test_race_after_a_free():
    side, x = torch_stream()
    with torch.cuda.stream(side):
        x.sum()  # first
    del x
    torch.zeros(64, device="cuda")  # second


def test_race_after_a_storage_is_emptied():
    side, x = torch_stream()
    with torch.cuda.stream(side):
        x.sum()  # first
    x.untyped_storage().resize_(0)
    torch.ones(64, device="cuda")  # second


def test_race_of_the_host_with_torch_s_upload():
    staging = torch.zeros(64).pin_memory()
    x = staging.to("cuda", non_blocking=True)  # second
    staging += 1
    x.cpu()


@pytest.mark.parametrize("cure", ["record", "wait before", "wait after"])
def test_a_safe_free(cure):
    side, x = torch_stream()
    with torch.cuda.stream(side):
        x.sum()
    if cure == "record":
        x.record_stream(side)
    elif cure == "wait before":
        torch.cuda.current_stream().wait_stream(side)
    del x
    if cure == "wait after":
        torch.cuda.current_stream().wait_stream(side)
    torch.zeros(64, device="cuda")


TORCH_WAITS = {
    "wait_stream": lambda side, x: torch.cuda.current_stream().wait_stream(side),
    "event": lambda side, x: side.record_event().wait(),
    "event on the host": lambda side, x: side.record_event().synchronize(),
    "polled event": lambda side, x: side.record_event().query(),
    "polled stream": lambda side, x: side.query(),
    "stream": lambda side, x: side.synchronize(),
    "accelerator": lambda side, x: torch.accelerator.synchronize(),
}


@pytest.mark.parametrize("wait", TORCH_WAITS)
def test_each_way_to_wait_in_torch(wait):
    side, x = torch_stream()
    with torch.cuda.stream(side):
        double[(1,)](x, x, 64)
    TORCH_WAITS[wait](side, x)
    assert x.sum().item() == 128


FETCHES = {
    "item": lambda x: x[0].item(),
    "cpu": lambda x: x.cpu(),
    "mask": lambda x: x[x > 0],
    "masked store": lambda x: x.__setitem__(x > 0, x.clone()),
    "unique": lambda x: x.unique(),
    "bincount": lambda x: x.long().bincount(),
    "inverse": lambda x: x[:1, None].inverse(),
    "upload": lambda x: torch.tensor([1.0], device="cuda"),
}


@pytest.mark.parametrize("fetch", FETCHES)
def test_a_torch_operation_that_fetches_waits(fetch):
    side, x = torch_stream()
    with torch.cuda.stream(side):
        x += 1
        FETCHES[fetch](x)
    x.sum()


def test_disjoint_rows_by_index():
    side, x = torch_stream()
    for number, stream in enumerate((side, torch.cuda.current_stream())):
        with torch.cuda.stream(stream):
            rows = torch.arange(4, device="cuda") + 4 * number
            x.index_add_(0, rows, x[rows])
            x[rows] = x.index_select(0, rows)


def test_training_with_a_prefetcher():
    side, model = torch.cuda.Stream(), torch.nn.Linear(8, 1).cuda()
    optimizer = torch.optim.Adam(model.parameters())

    def fetch():
        with torch.cuda.stream(side):
            return torch.ones(4, 8).pin_memory().to("cuda", non_blocking=True) * 2

    coming = fetch()
    for _ in range(3):
        torch.cuda.current_stream().wait_stream(side)
        batch = coming
        batch.record_stream(torch.cuda.current_stream())
        coming = fetch()
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.filterwarnings("ignore:The AccumulateGrad")
def test_autograd_orders_the_streams_of_its_forward_pass():
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    weight = torch.ones(64, device="cuda", requires_grad=True)
    for _ in range(3):
        hidden = weight * 2
        side.wait_stream(main)
        with torch.cuda.stream(side):
            branch = hidden.exp() + 1
        main.wait_stream(side)
        (branch + hidden.cos()).sum().backward()
        weight.grad.sum()


def test_a_pinned_buffer_that_the_device_itself_rewrites():
    staging = torch.zeros(64).pin_memory()
    x = staging.to("cuda", non_blocking=True)
    staging.copy_(x + 1, non_blocking=True)
    torch.cuda.synchronize()


def test_a_pageable_source_may_change_at_once():
    source = torch.zeros(64)
    x = source.to("cuda", non_blocking=True)
    source += 1
    x.cpu()


def test_libraries_share_a_stream_or_exchange_by_dlpack():
    side, x = torch_stream()
    with torch.cuda.stream(side), cp.cuda.Stream.from_external(side):
        x += 1
        cp.asarray(x).sum()
    with torch.cuda.stream(side):
        x += 1
        shared = cp.from_dlpack(x)
    shared += 1


# Numba


def test_race_in_numba():
    a, b = cuda.stream(), cuda.stream()
    x = cuda.to_device(np.zeros(32, "f4"), a)  # first
    increase[1, 32, b](x)  # second


def test_race_of_the_host_with_numba_s_upload():
    a, staging = cuda.stream(), cuda.pinned_array(32, "f4")
    staging[:] = 0
    cuda.to_device(staging, a)  # second
    staging[:] = 1
    a.synchronize()


def test_numba_s_chunks_and_events():
    streams, x = [cuda.stream(), cuda.stream()], cuda.device_array(64, "f4")
    host = cuda.pinned_array(64, "f4")
    host[:] = 1
    for number, stream in enumerate(streams):
        part = slice(32 * number, 32 * number + 32)
        x[part].copy_to_device(host[part], stream)
        increase[1, 32, stream](x[part])
        x[part].copy_to_host(host[part], stream)
    event = cuda.event()
    event.record(streams[0])
    event.wait(streams[1])
    increase[2, 32, streams[1]](x)
    assert x.copy_to_host().sum() == 192


@pytest.mark.filterwarnings("ignore:.*Host array used")
def test_numba_fails_to_take_a_host_array_on_a_stream():
    with pytest.raises(RuntimeError, match="NumPy only supports stream=None"):
        increase[1, 32, cuda.stream()](np.zeros(32, "f4"))
