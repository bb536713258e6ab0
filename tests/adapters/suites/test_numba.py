import math
import os
import runpy

import numpy as np
import pytest
from numba import cuda, float32, int32, vectorize
from numba.cuda.memory_management import rtsys
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = [
    pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:.*(under-utilization|copy overhead)"),
]


@cuda.jit
def axpy(a, x, y):
    i = cuda.grid(1)
    if i < len(y):
        y[i] += a * x[i]


@cuda.jit(device=True)
def clamp(value, limits):
    return min(max(value, limits[0]), limits[1])


@cuda.jit
def clamp_all(x, limits):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        x[i] = clamp(x[i], limits)


@cuda.jit
def product(a, b, c):
    left, right = cuda.shared.array((8, 8), float32), cuda.shared.array((8, 8), float32)
    col, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], 8):
        left[ty, tx], right[ty, tx] = a[row, start + tx], b[start + ty, col]
        cuda.syncthreads()
        for k in range(8):
            total += left[ty, k] * right[k, tx]
        cuda.syncthreads()
    c[row, col] = total


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal(100).astype(np.float32)


def test_device_arrays(x):
    y = cuda.to_device(np.ones_like(x))
    axpy[2, 64](2.0, cuda.to_device(x), y)
    assert_allclose(y.copy_to_host(), 2 * x + 1, atol=1e-6)


def test_host_arrays_are_copied_both_ways(x):
    y = np.zeros_like(x)
    axpy[2, 64](2.0, x, y)
    assert_array_equal(y, 2 * x)


def test_forall(x):
    y = cuda.to_device(x)
    axpy.forall(len(x))(-1.0, cuda.to_device(x), y)
    assert not y.copy_to_host().any()


def test_strided_slices(x):
    both = cuda.to_device(x)
    axpy[1, 64](1.0, both[::2], both[1::2])
    assert_allclose(both.copy_to_host()[1::2], x[::2] + x[1::2])


def test_complex_numbers():
    z = np.zeros(4, np.complex64)
    axpy[1, 4](1j, np.arange(4, dtype=np.complex64), z)
    assert z.tolist() == [0, 1j, 2j, 3j]


def test_device_function_and_tuple_argument(x):
    expected = x.clip(-0.5, 0.25)
    clamp_all[2, 16](x, (-0.5, 0.25))
    assert_array_equal(x, expected)


def test_tiled_product():
    a, b = np.random.default_rng(0).random((2, 16, 16), np.float32)
    c = cuda.device_array((16, 16), np.float32)
    product[(2, 2), (8, 8)](cuda.to_device(a), cuda.to_device(b), c)
    assert_allclose(c.copy_to_host(), a @ b, rtol=1e-5)


def test_fortran_order():
    @cuda.jit
    def number(out):
        row, col = cuda.grid(2)
        out[row, col] = 10 * row + col

    out = cuda.device_array((2, 3), np.int64, order="F")
    number[1, (2, 3)](out)
    assert out.is_f_contiguous() and out.copy_to_host().tolist() == [[0, 1, 2], [10, 11, 12]]


def test_dynamic_shared_memory(x):
    @cuda.jit
    def reverse(x):
        staged = cuda.shared.array(0, float32)
        t = cuda.threadIdx.x
        staged[t] = x[t]
        cuda.syncthreads()
        x[t] = staged[cuda.blockDim.x - 1 - t]

    expected = x[::-1].copy()
    reverse[1, 100, 0, x.nbytes](x)
    assert_array_equal(x, expected)


def test_local_and_constant_arrays():
    weights = np.array([1, 10, 100], np.int32)

    @cuda.jit
    def digits(out):
        table, mine = cuda.const.array_like(weights), cuda.local.array(3, int32)
        for k in range(3):
            mine[k] = table[k] * (k + 1)
        out[cuda.grid(1)] = mine[cuda.grid(1) % 3]

    out = np.zeros(4, np.int32)
    digits[1, 4](out)
    assert out.tolist() == [1, 20, 300, 1]


def test_atomics(x):
    @cuda.jit
    def summarise(x, signs, top):
        i = cuda.grid(1)
        cuda.atomic.add(signs, int(x[i] > 0), 1)
        cuda.atomic.max(top, 0, x[i])

    signs, top = np.zeros(2, np.int32), np.zeros(1, np.float32)
    summarise[4, 25](x, signs, top)
    assert signs[1] == (x > 0).sum() and signs.sum() == 100 and top[0] == x.max()


def test_warp_shuffle():
    @cuda.jit
    def warp_sum(out):
        total = cuda.laneid
        for step in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(0xFFFFFFFF, total, step)
        if cuda.laneid == 0:
            out[0] = total

    out = cuda.device_array(1, np.int64)
    warp_sum[1, 32](out)
    assert out[0] == 496


def test_maths_with_a_signature(x):
    @cuda.jit("void(float32[:], boolean)", fastmath=True)
    def wave(x, negate):
        i = cuda.grid(1)
        x[i] = math.exp(-x[i] if negate else x[i]) + math.sqrt(abs(x[i]))

    expected = np.exp(-x) + np.sqrt(abs(x))
    wave[1, 100](x, True)
    assert_allclose(x, expected, rtol=1e-4)


def test_records():
    @cuda.jit
    def move(points):
        point = points[cuda.grid(1)]
        point.x += point.steps

    points = np.array([(0.5, 1), (1.5, 2)], np.dtype([("x", "f8"), ("steps", "i4")], align=True))
    move[1, 2](points)
    assert points["x"].tolist() == [1.5, 3.5]


def test_random_numbers():
    @cuda.jit
    def draw(states, out):
        out[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1))

    out = np.zeros(32, np.float32)
    draw[1, 32](create_xoroshiro128p_states(32, seed=1), out)
    assert len(set(out)) == 32 and 0.3 < out.mean() < 0.7


def test_reduce(x):
    assert cuda.reduce(lambda a, b: a + b)(x) == pytest.approx(x.sum(), rel=1e-4)


def test_exception_in_a_debug_kernel():
    @cuda.jit(debug=True, opt=False)
    def positive(x):
        if x[0] <= 0:
            raise ValueError("not positive")

    positive[1, 1](np.ones(1))
    with pytest.raises(ValueError, match="not positive"):
        positive[1, 1](np.zeros(1))


def test_typing_error():
    @cuda.jit
    def wrong(x):
        x[0] = x.no_such_attribute

    with pytest.raises(Exception, match="no_such_attribute"):
        wrong[1, 1](np.zeros(1))


def test_too_many_threads(x):
    with pytest.raises(Exception, match="CUDA_ERROR_INVALID_VALUE"):
        axpy[1, 2048](2.0, x, x.copy())


def test_indexing_and_assigning(x):
    on_device = cuda.to_device(x)
    on_device[3:5] = 7
    assert (on_device[3], on_device[5]) == (7, x[5])


def test_copies_into_existing_arrays(x):
    first, second, back = cuda.device_array_like(x), cuda.device_array_like(x), np.empty_like(x)
    first.copy_to_device(x)
    second.copy_to_device(first)
    assert_array_equal(second.reshape(10, 10).ravel().copy_to_host(back), x)


def test_array_interface(x):
    on_device = cuda.to_device(x)
    alias = cuda.from_cuda_array_interface(on_device.__cuda_array_interface__, owner=on_device)
    axpy[2, 64](1.0, cuda.to_device(x), alias)
    assert cuda.is_cuda_array(on_device) and not cuda.is_cuda_array(x)
    assert_array_equal(on_device.copy_to_host(), 2 * x)


def test_streams_events_and_pinned_memory(x):
    stream, start, end = cuda.stream(), cuda.event(), cuda.event()
    pinned = cuda.pinned_array_like(x)
    start.record(stream)
    with stream.auto_synchronize():
        y = cuda.to_device(x, stream=stream)
        axpy[2, 64, stream](1.0, cuda.to_device(x, stream=stream), y)
        y.copy_to_host(pinned, stream=stream)
        end.record(stream)
    assert cuda.event_elapsed_time(start, end) > 0
    assert_array_equal(pinned, 2 * x)


def test_mapped_array(x):
    y = cuda.mapped_array(100, np.float32)
    y[:] = 1
    axpy[2, 64](1.0, cuda.to_device(x), y)
    cuda.synchronize()
    assert_allclose(y, x + 1)


def test_a_void_c_function_and_its_setup_callback():
    modules = []
    code = 'extern "C" __device__ void put(long long at) { *(int*)at = 5; }'
    source = cuda.CUSource(code, setup_callback=modules.append)
    put = cuda.declare_device("put", "void(int64)", link=source, abi="c")

    @cuda.jit
    def call(address):
        put(address)

    y = cuda.to_device(np.zeros(1, np.int32))
    for _ in range(2):
        call[1, 1](y.device_ctypes_pointer.value)
    assert (y[0], len(modules)) == (5, 1)


def test_a_tuple_of_empty_tuples():
    @cuda.jit
    def length(y, shapes):
        y[0] = len(shapes)

    y = np.zeros(1)
    length[1, 1](y, ((), ()))
    assert y[0] == 2


def test_the_device_runtime(x, monkeypatch):
    monkeypatch.setattr(cuda.config, "CUDA_ENABLE_NRT", True)

    @cuda.jit
    def total(x, y):
        y[0] = x.sum()

    y = np.zeros(1)
    total[1, 1](x, y)
    assert_allclose(y[0], x.sum(), rtol=1e-4, atol=1e-4)


def test_the_device_runtime_counts_its_allocations(monkeypatch):
    monkeypatch.setattr(cuda.config, "CUDA_ENABLE_NRT", True)
    monkeypatch.setattr(cuda.config, "CUDA_NRT_STATS", True)

    @cuda.jit
    def count_positive(x, y):
        y[0] = len(np.nonzero(x > 0)[0])

    y = np.zeros(1)
    count_positive[1, 1](np.array([1.0, -1.0, 2.0]), y)
    counts = rtsys.get_allocation_stats()
    assert y[0] == 2 and counts.alloc == counts.free > 0


def test_a_cached_kernel_is_found_again(tmp_path):
    path = tmp_path / "cached.py"
    path.write_text(
        "from numba import cuda\n@cuda.jit(cache=True)\ndef bump(y):\n"
        "    if cuda.grid(1) == 0: y[0] += 1"
    )
    y = cuda.to_device(np.zeros(1))
    for hits in (0, 1):
        bump = runpy.run_path(str(path), run_name=__name__)["bump"]
        bump.forall(1)(y)
        bump[1, 1](y)
        assert sum(bump.stats.cache_hits.values()) == hits
    assert y[0] == 4


def test_a_launch_that_cannot_start(x):
    with pytest.raises(ValueError):
        axpy[0, 64](1.0, x, x)
    with pytest.raises(Exception, match="CUDA_ERROR_INVALID_VALUE") as raised:
        axpy[1, 2048](1.0, x, x)
    assert raised.type.__name__ == "CUDAError"


def test_a_ufunc_broadcasts_device_arrays():
    @vectorize(["f8(f8, f8)"], target="cuda")
    def subtract(a, b):
        return a - b

    a = np.arange(6.0).reshape(3, 2, 1)
    assert_array_equal(subtract(cuda.to_device(a), cuda.to_device(a.T)).copy_to_host(), a - a.T)


def test_a_fork_cannot_use_the_device():
    cuda.current_context()
    if not (child := os.fork()):
        try:
            cuda.device_array(1)
        except Exception as error:
            os._exit(7 if "before forking" in str(error) else 1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_device_facts():
    device = cuda.get_current_device()
    assert device.compute_capability >= (8, 0) and device.WARP_SIZE == 32
    assert device.MAX_THREADS_PER_BLOCK == 1024 and len(cuda.gpus) >= 1
    free, total = cuda.current_context().get_memory_info()
    assert 0 < free <= total
