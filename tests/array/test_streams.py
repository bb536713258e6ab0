"""Reductions and shared arrays beside other streams, and inside a graph."""

import threading

import numpy as np
import pytest

import gpulib

pytestmark = pytest.mark.gpu
SLOW = """extern "C" __global__ void slow(float* x) {
    for (long long start = clock64(); clock64() - start < 50000000;) {}
    x[0] = 1;
}"""


def test_threads_on_their_own_default_streams_share_no_workspace():
    import cupy

    size, found = 1 << 25, {}
    arrays = {value: gpulib.full(size, value, "int32") for value in (1, 3)}
    gpulib.synchronize()
    together = threading.Barrier(2)

    def add_up(value):
        with cupy.cuda.Stream.ptds:
            sums = [(together.wait(60), arrays[value].sum())[1] for _ in range(200)]
            found[value] = {int(total) for total in sums}

    threads = [threading.Thread(target=add_up, args=(value,)) for value in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {1: {size}, 3: {3 * size}}


def test_a_graph_of_a_large_sum_and_a_long_product_can_be_replayed():
    import cupy

    x = gpulib.ones((64, 1 << 16), "float16")
    gpulib.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        total, products = x.sum(dtype="float32"), x[:, :16384] @ x[:, :16384].T
        graph = stream.end_capture()
        for value in (1, 0.5):
            x.fill(value)
            bystanders = [gpulib.full(n, 7, "int32") for n in (1 << 12, 1 << 17, 1 << 22)]
            graph.launch(stream)
            assert float(total) == value * x.size
            assert (products.get() == value**2 * 16384).all()
            assert all((each.get() == 7).all() for each in bystanders)


@pytest.mark.parametrize("read_only", [False, True])
def test_asarray_waits_for_the_producer_and_leaves_what_is_read_only(read_only):
    import cupy

    source, side = cupy.zeros(1, "float32"), cupy.cuda.Stream(non_blocking=True)
    slow = cupy.RawKernel(SLOW, "slow")
    slow.compile()
    (gpulib.ones(1, "float32").copy() + 1).get()  # compiles what follows

    class Foreign:
        __cuda_array_interface__ = source.__cuda_array_interface__ | {
            "data": (source.data.ptr, read_only),
            "stream": side.ptr,
        }

    slow((1,), (1,), (source,), stream=side)
    x = gpulib.asarray(Foreign())
    x += 1
    np.testing.assert_array_equal([x.item(), source.item()], [2, 1 if read_only else 2])
