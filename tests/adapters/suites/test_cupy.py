import weakref

import cupy as cp
import numpy as np
import pytest
from cupy import testing
from cupy.lib.stride_tricks import sliding_window_view

SAXPY = r"""
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"""

LIBRARY = r"""
#include <cupy/complex.cuh>
#include <cuda_fp16.h>

__constant__ float taps[3];
__device__ unsigned calls;
struct Particle { float x, v; int hits; };
struct Box { double low; int steps; };

float square(float x) { return x * x; }

template <typename T> __global__ void scale(T* x, T by, long long n) {
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        x[i] *= by;
}

extern "C" {
__global__ void smooth(const float* x, float* y, int n) {
    int i = threadIdx.x;
    if (i == 0) calls++;
    if (i > 0 && i < n - 1) y[i] = taps[0] * x[i - 1] + taps[1] * x[i] + taps[2] * x[i + 1];
}
__global__ void sum_squares(const float* x, float* total, int n) {
    extern __shared__ float partial[];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? square(x[i]) : 0;
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (t < half) partial[t] += partial[t + half];
    }
    if (t == 0) atomicAdd(total, partial[0]);
}
__global__ void transpose(const float* x, float* y, int rows, int cols) {
    __shared__ float tile[16][17];
    int r = blockIdx.y * 16 + threadIdx.y, c = blockIdx.x * 16 + threadIdx.x;
    if (r < rows && c < cols) tile[threadIdx.y][threadIdx.x] = x[r * cols + c];
    __syncthreads();
    r = blockIdx.y * 16 + threadIdx.x, c = blockIdx.x * 16 + threadIdx.y;
    if (r < rows && c < cols) y[c * rows + r] = tile[threadIdx.x][threadIdx.y];
}
__global__ void row_sums(const char* rows, size_t pitch, int cols, double* sums) {
    const double* row = (const double*)(rows + threadIdx.x * pitch);
    double sum = 0;
    for (int c = 0; c < cols; c++) sum += row[c];
    sums[threadIdx.x] = sum;
}
__global__ void rotate(complex<float>* z, complex<float> by) { z[threadIdx.x] *= conj(by); }
__global__ void halve(half2* x) { x[threadIdx.x] = __hmul2(x[threadIdx.x], __float2half2_rn(.5f)); }
__global__ void advance(Particle* p, Box box) {
    Particle& mine = p[threadIdx.x];
    mine.x += mine.v * box.steps;
    mine.hits += mine.x < box.low;
}
__global__ void firsts(const float** arrays, const float* bias, float* out) {
    out[threadIdx.x] = arrays[threadIdx.x][0] + (bias ? *bias : 0);
}
}"""

square_difference = cp.ElementwiseKernel("T x, T y", "T z", "z = (x - y) * (x - y)", "square_diff")
norm = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "l2_norm")


@pytest.fixture(scope="module")
def library():
    return cp.RawModule(code=LIBRARY, name_expressions=["scale<float>", "scale<double>"])


@pytest.fixture
def matrix():
    return cp.random.default_rng(0).random((37, 21), dtype=cp.float32)


@pytest.mark.parametrize("n", [1, 1000])
def test_saxpy(n):
    x, y = cp.arange(n, dtype=cp.float32), cp.ones(n, cp.float32)
    cp.RawKernel(SAXPY, "saxpy")((-(-n // 128),), (128,), (cp.float32(2), x, y, n))
    testing.assert_array_equal(y, 2 * np.arange(n) + 1)


@pytest.mark.parametrize("dtype, name", [("float32", "float"), ("float64", "double")])
def test_template_by_name_expression(library, dtype, name):
    x = cp.arange(100, dtype=dtype)
    library.get_function(f"scale<{name}>")((2,), (32,), (x, x.dtype.type(3), x.size))
    assert x.sum() == 3 * 4950


def test_constant_and_device_variables(library):
    cp.ndarray(3, cp.float32, library.get_global("taps"))[...] = cp.array([1, -2, 1])
    calls = cp.ndarray((), cp.uint32, library.get_global("calls"))
    before = int(calls)
    x, y = cp.arange(32, dtype="f") ** 2, cp.zeros(32, "f")
    library.get_function("smooth")((1,), (32,), (x, y, 32))
    assert y[1:-1].tolist() == [2] * 30
    assert calls == before + 1


def test_dynamic_shared_memory_into_one_element(library, matrix):
    totals = cp.zeros(3, cp.float32)
    library.get_function("sum_squares")((7,), (128,), (matrix, totals[1], 777), shared_mem=512)
    testing.assert_allclose(totals, [0, float((matrix**2).sum()), 0], rtol=1e-5)


def test_opt_in_to_more_shared_memory(library):
    kernel, total = library.get_function("sum_squares"), cp.zeros(1, "f")
    launch = (1,), (32,), (cp.ones(32, "f"), total, 32)
    with pytest.raises(cp.cuda.driver.CUDADriverError):
        kernel(*launch, shared_mem=64 * 1024)
    kernel.max_dynamic_shared_size_bytes = 64 * 1024
    kernel(*launch, shared_mem=64 * 1024)
    assert total.item() == 32


def test_tiled_transpose(library, matrix):
    out = cp.empty((21, 37), matrix.dtype)
    library.get_function("transpose")((2, 3), (16, 16), (matrix, out, *matrix.shape))
    assert cp.array_equal(out, matrix.T)


def test_pitched_view(library):
    view = cp.arange(80.0).reshape(8, 10)[2:, 3:7]
    sums = cp.empty(len(view))
    library.get_function("row_sums")((1,), (6,), (view, view.strides[0], view.shape[1], sums))
    testing.assert_array_equal(sums, view.sum(axis=1))


def test_complex_array_and_scalar(library):
    z = (cp.arange(8) + 2j).astype(cp.complex64)
    library.get_function("rotate")((1,), (8,), (z, np.complex64(1j)))
    testing.assert_allclose(z, (np.arange(8) + 2j) * -1j)


def test_half_pairs(library):
    x = cp.arange(16, dtype=cp.float16)
    library.get_function("halve")((1,), (8,), (x,))
    assert x.get().tolist() == [i / 2 for i in range(16)]


def test_structs(library):
    particle = np.dtype([("x", "f4"), ("v", "f4"), ("hits", "i4")])
    box = np.array((0.0, 2), np.dtype([("low", "f8"), ("steps", "i4")], align=True))
    host = np.array([(1, -1, 0), (1, 1, 0)], particle)
    particles = cp.asarray(host.view(np.uint8))
    library.get_function("advance")((1,), (2,), (particles, box))
    assert particles.get().view(particle).tolist() == [(-1, -1, 1), (3, 1, 0)]


def test_table_of_pointers_and_a_null_pointer(library):
    arrays = [cp.empty(5, "f") for _ in range(3)]
    table, out = cp.array([a.data.ptr for a in arrays], cp.uint64), cp.empty(3, "f")
    for value, array in enumerate(arrays):
        array[0] = value
    library.get_function("firsts")((1,), (3,), (table, None, out))
    assert out.tolist() == [0, 1, 2]


def test_subnormals_are_flushed():
    y = cp.zeros(1, "f")
    cp.RawKernel(SAXPY, "saxpy")((1,), (1,), (cp.float32(0.25), cp.full(1, 2e-38, "f"), y, 1))
    assert y.get().view(np.uint32)[0] == 0


def test_compile_error_and_missing_kernel():
    with pytest.raises(cp.cuda.compiler.CompileException, match="undefined"):
        cp.RawKernel('extern "C" __global__ void broken() { missing(); }', "broken").compile()
    with pytest.raises(cp.cuda.driver.CUDADriverError):
        cp.RawModule(code=SAXPY).get_function("daxpy")


def test_elementwise_broadcasts(matrix):
    testing.assert_allclose(square_difference(matrix, matrix[0]), (matrix - matrix[0]) ** 2)


def test_elementwise_with_a_scalar_and_a_strided_output():
    out = cp.zeros(12, cp.int64)
    assert square_difference(cp.arange(6), 2, out[::2]).base is out
    assert out.tolist() == [4, 0, 1, 0, 0, 0, 1, 0, 4, 0, 9, 0]


def test_elementwise_raw_gather_and_preamble():
    reverse = cp.ElementwiseKernel(
        "raw T x",
        "T y",
        "y = twice(x[_ind.size() - 1 - i])",
        "reverse",
        preamble="template <class U> __device__ U twice(U v) { return v + v; }",
    )
    x = cp.arange(9, dtype=cp.float16)
    testing.assert_array_equal(reverse(x, cp.empty_like(x)), 2 * x[::-1])


def test_elementwise_complex_with_two_outputs():
    polar = cp.ElementwiseKernel("complex64 z", "float32 r, float32 t", "r = abs(z); t = arg(z)")
    radius, angle = polar(cp.array([3 + 4j, -2j], cp.complex64))
    testing.assert_allclose(radius, [5, 2], rtol=1e-6)
    testing.assert_allclose(angle, np.angle([3 + 4j, -2j]), rtol=1e-6)


def test_elementwise_histogram_with_atomics():
    count = cp.ElementwiseKernel("int64 v", "raw int32 bins", "atomicAdd(&bins[v], 1)", "count")
    values = cp.random.randint(0, 7, 500, dtype=cp.int64)
    testing.assert_array_equal(count(values, cp.zeros(7, "i")), cp.bincount(values, minlength=7))


def test_elementwise_refuses_mixed_types(matrix):
    with pytest.raises(TypeError, match="mismatched"):
        square_difference(matrix, matrix.astype("d"))


@pytest.mark.parametrize("axis, keepdims", [(None, False), (0, True), (-1, False)])
def test_reduction(matrix, axis, keepdims):
    expected = np.linalg.norm(matrix.get(), axis=axis, keepdims=keepdims)
    result = norm(matrix, axis=axis, keepdims=keepdims)
    assert result.shape == expected.shape
    testing.assert_allclose(result, expected, rtol=1e-5)


def test_reduction_to_a_struct():
    best = cp.ReductionKernel(
        "float32 x",
        "int32 where",
        "Best(x, _J)",
        "a.value >= b.value ? a : b",
        "where = a.index",
        "-1.f, -1",
        reduce_type="Best",
        preamble="""struct Best {
            float value; int index;
            Best() = default;
            __device__ Best(float value, int index) : value(value), index(index) {}
        };""",
    )
    x = cp.random.permutation(600).astype("f").reshape(2, 300)
    testing.assert_array_equal(best(x, axis=1), x.argmax(axis=1))


def test_host_arrays_are_refused(matrix):
    host = cp.asnumpy(matrix)
    for mixing in (
        lambda: matrix + host,
        lambda: host * matrix,
        lambda: cp.concatenate([matrix, host]),
        lambda: cp.exp(host),
        lambda: np.asarray(matrix),
        lambda: square_difference(matrix, host),
        lambda: cp.RawKernel(SAXPY, "saxpy")((1,), (1,), (cp.float32(1), host, matrix, 1)),
    ):
        with pytest.raises(TypeError):
            mixing()


def test_code_for_either_array_module(matrix):
    def softplus(x):
        xp = cp.get_array_module(x)
        return xp.maximum(0, x) + xp.log1p(xp.exp(-abs(x)))

    assert isinstance(softplus(matrix), cp.ndarray) and not isinstance(matrix, np.ndarray)
    testing.assert_allclose(softplus(matrix), softplus(matrix.get()), rtol=1e-5)
    assert isinstance(np.mean(matrix), cp.ndarray)


def test_results_are_in_c_order_and_copies_are_apart(matrix):
    assert (matrix.T * 2).flags.c_contiguous and matrix[:, [3, 1]].flags.c_contiguous
    assert cp.asfortranarray(matrix).flags.f_contiguous
    host = np.zeros(3)
    device = cp.asarray(host)
    device += 1
    assert not host.any() and cp.asarray(device) is device


def test_index_arrays_wrap_around():
    x = cp.arange(4, dtype=cp.int32)
    cp.add.at(x, cp.array([1, 1]), 10)
    assert x[cp.array([5, -6])].tolist() == [21, 2]


def test_seeded_random_numbers_repeat():
    def draw():
        cp.random.seed(3)
        return cp.random.standard_normal(5, dtype=cp.float32)

    assert draw().dtype == cp.float32
    testing.assert_array_equal(draw(), draw())


def test_streams_and_events():
    x, y = cp.ones(64, "f"), cp.zeros(64, "f")
    cp.cuda.Device().synchronize()
    stream = cp.cuda.Stream(non_blocking=True)
    with cp.cuda.Device(0), stream:
        assert cp.cuda.get_current_stream() == stream
        start = stream.record()
        cp.RawKernel(SAXPY, "saxpy")((1,), (64,), (cp.float32(3), x, y, 64))
        end = stream.record()
    end.synchronize()
    assert cp.cuda.get_elapsed_time(start, end) > 0
    assert cp.cuda.get_current_stream() == cp.cuda.Stream.null and float(y.min()) == 3


def test_raw_memory_and_the_runtime():
    memory, host = cp.cuda.alloc(16), np.arange(4, dtype="f")
    runtime = cp.cuda.runtime
    runtime.memcpy(memory.ptr, host.ctypes.data, 16, runtime.memcpyHostToDevice)
    cp.RawKernel(SAXPY, "saxpy")((1,), (4,), (cp.float32(1), cp.ones(4, "f"), memory, 4))
    assert cp.ndarray(4, "f", memory).tolist() == [1, 2, 3, 4]
    assert runtime.getDeviceProperties(0)["warpSize"] == cp.cuda.Device().attributes["WarpSize"]
    cp.get_default_memory_pool().free_all_blocks()


def test_memoized_kernel_factory():
    @cp.memoize(for_each_device=True)
    def kernel():
        return cp.RawKernel(SAXPY, "saxpy")

    assert kernel() is kernel() and kernel().max_threads_per_block == 1024


def test_memory_is_shared_by_bounds_or_exactly():
    x = cp.zeros(8)
    assert cp.shares_memory(x[::2], x[1::2], "MAY_SHARE_BOUNDS")
    assert not cp.shares_memory(x[::2], x[1::2])


@pytest.mark.parametrize(
    "error, wrong",
    [
        (ValueError, lambda: cp.random.logseries(cp.zeros(2))),
        (ValueError, lambda: cp.random.randint(3, 3, size=0)),
        (ValueError, lambda: cp.random.RandomState(-1)),
        (TypeError, lambda: cp.random.exponential(1, 2, "float16")),
        (TypeError, lambda: cp.random.default_rng(0).standard_gamma(1.0, 2, "int32")),
        (TypeError, lambda: cp.random.default_rng(0).poisson([1.0, 2.0])),
        (TypeError, lambda: cp.empty(None)),
        (ValueError, lambda: cp.empty(2, "V")),
        (ValueError, lambda: cp.empty(2, "3i")),
        (ValueError, lambda: cp.ndarray(2, "f", strides=(4,), order="?")),
        (ValueError, lambda: cp.zeros(2, "u1,f8")["f1"]),
        (ValueError, lambda: cp.zeros(2, "i4,3i4")["f1"]),
        (TypeError, lambda: cp.ones(2, "complex64").clip(0, 1)),
        (BufferError, lambda: cp.ones(2).__dlpack__(dl_device=(2, 5))),
        (BufferError, lambda: cp.from_dlpack(cp.ones(2), copy=True)),
        (NotImplementedError, lambda: cp.from_dlpack(cp.ones(2), device=cp.cuda.Device())),
        (NotImplementedError, lambda: sliding_window_view(cp.ones(3), 2, writeable=True)),
        (cp.cuda.runtime.CUDARuntimeError, lambda: cp.cuda.Device(99).attributes),
    ],
)
def test_what_numpy_would_take(error, wrong):
    with pytest.raises(error):
        wrong()


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("make", [cp.random.RandomState, cp.random.default_rng])
def test_draws_that_numpy_would_refuse(make):
    assert make(0).hypergeometric(3.0, 0.0, 2.0, size=2).tolist() == [2, 2]
    testing.assert_allclose(make(0).dirichlet(cp.ones((2, 3)), 4).sum(2), np.ones((4, 2)))
    assert make(0).dirichlet(2, 3).shape == (3,)
    assert cp.random.random_integers(4, 4, 2).tolist() == [4, 4]


def test_an_array_is_a_seed():
    first, second = (cp.random.RandomState(np.arange(40)).randn(3) for _ in range(2))
    assert first.tolist() == second.tolist()


def test_a_grid_between_device_numbers():
    x = cp.array([3.0, 1.0])
    assert cp.mgrid[x.min() : x.max() : 3j].tolist() == [1, 2, 3]
    assert cp.ogrid[x.min() : x.max() : 2j, 0:1:2j][0].tolist() == [[1], [3]]


def test_windows_overlap():
    assert sliding_window_view([1.0, 2.0, 3.0], 2).strides == (8, 8)


def test_numpys_matmul_keeps_its_options():
    x, out = cp.ones((2, 3, 5)), cp.zeros((2, 2))
    assert np.matmul(x, x.swapaxes(0, 1), axes=[(0, 1)] * 3).shape == (2, 2, 5)
    np.matmul(x[..., 0], x[..., 0].T, out=out)
    assert out.tolist() == [[3, 3], [3, 3]]


def test_types_of_results():
    x = cp.ones((2, 2)).astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert (x @ x).dtype == cp.matmul(x, x).dtype == x.dtype
    assert cp.fft.fft2(cp.ones((2, 2), "float16"), axes=()).dtype == cp.float16
    assert cp.min_scalar_type(cp.array(1)) == cp.int64
    assert cp.ndarray((2, 3), order="Fortran").strides == (8, 16)


def test_structs_and_bytes():
    x = cp.zeros(2, "i4,f4,i4,f4")
    x["f2"], x["f3"] = 5, 6
    x[["f0", "f1"]] = x[["f2", "f3"]].copy()
    assert x.get().tolist() == [(5, 6, 5, 6)] * 2
    assert (cp.array([b"ab", b"cd"], "V2") == cp.array([b"ab", b"xx"], "V2")).tolist() == [1, 0]


def test_an_empty_nested_index():
    x = cp.ones(3)
    cp.minimum.at(x, [[]], 0)
    assert x.tolist() == [1, 1, 1]


def test_another_objects_inequality_is_not_guessed():
    with pytest.raises(TypeError):
        _ = cp.ones(2) != type("Unequal", (), {"__ne__": lambda self, other: False})()


def test_a_capsule_is_taken_once():
    capsule = cp.ones(2).__dlpack__()
    assert cp.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(ValueError, match="multiple times"):
        cp.from_dlpack(capsule)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_ffts_axis_by_axis(monkeypatch):
    from cupy.fft.config import get_plan_cache

    get_plan_cache().clear()
    x = cp.ones((2, 4), "complex64")
    assert cp.fft.fft2(x, axes=(1, 0)).strides == (32, 8)
    monkeypatch.setattr(cp.fft.config, "enable_nd_planning", False)
    assert cp.fft.fft2(x, axes=(1, 0)).strides == (8, 16)


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_an_ffts_lengths_need_no_axes():
    assert cp.fft.fftn(cp.ones((2, 3)), s=(1, None)).shape == (1, 3)


def test_a_fused_functions_cache():
    double = cp.fuse()(lambda x: x + x)
    double.clear_cache()
    assert double(np.ones(1)).tolist() == [2]  # host arrays need no kernel


def test_who_sees_its_callers_names(capsys):
    exec("cp.who()", {"cp": cp, "weights": cp.ones(3)})
    assert "weights" in capsys.readouterr().out


def test_devices_streams_and_allocators():
    assert cp.cuda.Device(0) <= cp.cuda.Device(0) < cp.cuda.Device(1)
    assert "PinnedMemoryPointer" in repr(cp.cuda.alloc_pinned_memory(8))
    foreign = cp.cuda.Stream()
    stream, alive = cp.cuda.Stream.from_external(foreign), weakref.ref(foreign)
    del foreign
    assert alive().ptr == stream.ptr
    with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc), pytest.raises(ValueError):
        cp.cuda.set_allocator(None)


def test_an_fft_is_held_to_its_plan():
    from cupyx.scipy.fft import get_fft_plan

    x = cp.ones((2, 4), "complex64")
    with get_fft_plan(x, axes=1):
        assert cp.fft.fft(x).tolist() == [[4, 0, 0, 0]] * 2
        for other in (x[:1], x[:, :2], x.astype("complex128")):
            with pytest.raises(ValueError):
                cp.fft.fft(other)
    with get_fft_plan(x):
        assert cp.fft.fft2(x)[0, 0] == 8
        with pytest.raises(ValueError):
            cp.fft.fft2(x.reshape(4, 2))
    assert cp.fft.fft(x[:1]).shape == (1, 4)


def test_dots_out_may_have_another_shape():
    x, out = cp.arange(3.0), cp.zeros(1)
    assert cp.dot(x, x, out=out).size == 1 and out.tolist() == [5]
    for wrong in (cp.zeros(2), cp.zeros(1, "float32")):
        with pytest.raises(ValueError):
            cp.dot(x, x, out=wrong)


def test_an_array_may_stand_for_its_dtype_in_can_cast():
    assert cp.can_cast(cp.ones(1, "i4"), cp.ones(1)) and not cp.can_cast("f8", cp.ones(1, "f4"))


def test_flags_that_cupy_lacks_can_be_set():
    x = cp.ones(1)
    x.flags.writeable = False
    x[0] = 2
    with pytest.raises(AttributeError):
        x.flags.c_contiguous = False
