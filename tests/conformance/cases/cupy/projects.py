"""What scientific projects do around their kernels."""

import copy
import io
import operator

import cupy as cp
import cupyx
import numpy as np
from cupyx.scipy import fft, linalg, ndimage, signal, special


def x(*shape, dtype="float32"):
    return cp.asarray(h(*shape, dtype=dtype))


def h(*shape, dtype="float32"):
    return (4 + 3 * np.sin(np.arange(np.prod(shape, dtype=int)))).reshape(shape).astype(dtype)


def changed(array, function):
    function(array)
    return array


def put(array, index, value):
    array[index] = value
    return array


def raw(parameters, body, *args, threads=1, **options):
    cp.RawKernel(f'extern "C" __global__ void k({parameters}) {{ {body}; }}', "k", **options)(
        (1,), (threads,), args
    )
    return args[0]


def each(inputs, outputs, body, *args, **options):
    return cp.ElementwiseKernel(inputs, outputs, body, "each")(*args, **options)


def total(inputs, outputs, mapped, *args, reduce="a + b", post="y = a", identity="0", **options):
    return cp.ReductionKernel(inputs, outputs, mapped, reduce, post, identity, "total")(
        *args, **options
    )


np.sum(x(3))
np.mean(x(2, 3), axis=0)
np.concatenate([x(2), x(2)])
np.concatenate([x(2), h(2)])
np.where(x(3) > 4, x(3), 0)
np.linalg.norm(x(3))
np.fft.fft(x(4))
np.insert(x(3), 0, 1)
np.nanpercentile(x(3), 50)
np.isclose(x(3), x(3))
np.array_equal(x(3), h(3))
np.add.reduce(x(3))
np.add.outer(x(2), x(2))
np.maximum.accumulate(x(3))
cp.add.accumulate(x(3))
cp.maximum.reduce(x(3))
cp.add.reduceat(x(4), [0, 2])
cp.multiply.reduceat(x(4), [0, 2])
changed(x(3), lambda a: cp.add.at(a, [0, 0], 1))
changed(x(3, dtype="int8"), lambda a: cp.add.at(a, [0, 0], 1))
changed(x(3, dtype="int64"), lambda a: cp.add.at(a, [0, 0], 1))
changed(x(3, dtype="complex64"), lambda a: cp.add.at(a, [0, 0], 1))
changed(x(3), lambda a: cp.multiply.at(a, [0, 0], 2))
changed(x(3), lambda a: cp.maximum.at(a, cp.array([0, 0]), x(2) * 2))
changed(x(3), lambda a: cupyx.scatter_add(a, cp.array([0, 0]), 1))
np.zeros_like(x(2))
np.shape(x(2, 3)), np.ndim(x(2)), np.size(x(2))
np.result_type(x(2), 1.0)
np.iscomplexobj(x(2))
np.isscalar(x(3).sum())
np.zeros(x(3, dtype="int32").sum())
np.arange(4)[x(3, dtype="int32").argmax()]
[1, 2, 3][x(3).argmax()]
range(x(3, dtype="int32")[0]).stop
cp.zeros(x(3, dtype="int32")[0])
cp.zeros((x(3, dtype="int32")[0], 2))
cp.arange(x(3, dtype="int32")[0])
cp.linspace(x(3).min(), x(3).max(), 3)
x(6)[: x(3, dtype="int32")[0]]
x(4).reshape(cp.array(2), 2)
cp.roll(x(4), cp.array(1))
cp.tile(x(2), cp.array(2))
round(x(3).sum())
round(x(3).sum(), 2)
f"{x(3).sum():.2f}"
"%.2f %d" % (x(3).sum(), x(3).sum())  # noqa: UP031
hash(x(3).sum())
4 in x(3, dtype="int32")
max(x(3))
sorted(x(3))
sum(x(3))
list(reversed(x(3)))
divmod(x(3), 2)
complex(x(1)[0])
float(x(1))
operator.index(x(1, dtype="int32")[0])
x(2) == None  # noqa: E711
x(2) == "a"
x(2) == [4, 5]
x(2).flat[1]
x(2, 2).flat[[0, 1]]
changed(x(2, 2), lambda a: a.flat.__setitem__(slice(None, None, 3), 0))
x(2).tobytes().hex()
x(2).base, x(2)[1:].base.shape
x(2).flags.writeable
x(2).flags["C_CONTIGUOUS"], x(2).flags.owndata
x(2).astype(">f4")
cp.asarray(h(2).astype(">f4"))
cp.asarray(np.ma.array([1, 2], mask=[0, 1]))
cp.asarray(["a"])
cp.asarray([None])
cp.asarray(np.array([1], "datetime64[s]"))
cp.array([x(2), x(2)])
cp.array([x(3).sum(), 1.0])
cp.array([x(2), h(2)])
cp.array([[1, 2], [3]])
cp.array(range(3))
cp.array(2**63)
cp.asarray(b"ab")
cp.frombuffer(b"abcd", "u1")
cp.fromiter(range(3), "i4")
cp.zeros(2, [("a", "f4"), ("b", "i4")]).dtype
cp.zeros(2, [("a", "f4"), ("b", "i4")])["a"]
cp.zeros(2, object)
cp.empty(-1)
cp.full(2, 300, "uint8")
cp.full(2, x(1)[0])
x(2, dtype="uint8") + 300
x(2, dtype="uint8") - 10
x(2, dtype="uint8") > -1
x(2, dtype="int32") ** -1
x(2, dtype="int32") // 0
x(2, dtype="int32") % 0
x(2, dtype="int32") << 40
-cp.array([True])
cp.array([True]) - cp.array([True])
cp.abs(cp.array([-128], "int8"))
cp.round(cp.array([0.5, 1.5, 2.5, 2.675]), 2)
cp.sqrt(cp.array([-1.0]))
cp.maximum(cp.array([np.nan]), 1)
cp.sign(cp.array([np.nan, -0.0]))
cp.clip(cp.array([np.nan, 1]), 0, 0.5)
cp.nanmax(cp.array([np.nan]))
cp.nanargmax(cp.array([np.nan]))
cp.median(cp.array([np.nan, 1, 2]))
cp.percentile(cp.array([np.nan, 1, 2]), 50)
cp.sort(cp.array([np.nan, 1, -np.inf]))
cp.unique(cp.array([np.nan, np.nan, 1]))
cp.argsort(cp.array([1, 0] * 20))
cp.argpartition(cp.array([5, 1, 4, 2, 3, 0]), 2)
cp.partition(cp.array([5, 1, 4, 2, 3, 0]), 2)
cp.zeros(0).max()
cp.zeros(0).mean()
cp.zeros((0, 3)).sum(0)
cp.bincount(cp.zeros(0, "i4"), minlength=2)
cp.bincount(cp.array([-1]))
cp.histogram(x(8), 2, density=True)
cp.histogram(x(8), [0, 4, 8], weights=x(8))
cp.interp(x(3), cp.array([0.0, 8]), cp.array([1.0, 2]), period=3)
cp.take(x(3), cp.array([5]))
cp.take(x(3), [0], mode="clip")
x(3)[cp.array([5, -7])]
x(3)[5]
x(3)[cp.array([0.0])]
x(3)[cp.array([True, False])]
x(2, 3)[cp.array([True, False]), cp.array([True, False, True])]
put(x(3), cp.array([5]), 0)
put(x(3), x(3) > 5, [1, 2])
put(x(3), slice(None), [1, 2, 3])
put(x(3), slice(None), h(3))
put(x(3), 0, h(1))
put(x(3), 0, 1j)
put(x(3, dtype="int32"), 0, np.nan)
put(x(3), slice(None), x(3, dtype="complex64"))
put(cp.broadcast_to(x(1), (3,)), 0, 1)
changed(x(4), lambda a: a[1:].__iadd__(a[:-1]))
changed(x(2, 2), lambda a: a.__iadd__(a.T))
changed(x(4), lambda a: cp.cumsum(a, out=a))
changed(x(2, dtype="complex64"), lambda a: setattr(a, "imag", 1))
changed(x(2), lambda a: a.set(h(2, dtype="float64")))
changed(x(2, 2).T, lambda a: a.set(h(2, 2)))
x(2, 3).T.get()
x(2, 3).T.get(order="A")
x(2).get(out=np.empty(2))
x(2, 3).T.view("int32")
x(2, 3).T.view("int16")
x(2, 2).view("complex64")
cp.lib.stride_tricks.sliding_window_view(x(4), 2)
cp.lib.stride_tricks.as_strided(x(4), (3, 2), (4, 4))
cp.mgrid[0:2, 0:1:3j]
cp.ogrid[0:2, 0:2]
cp.r_[x(2), 1]
cp.r_[0:3]
cp.c_[x(2), x(2)]
cp.indices((2, 2))
cp.meshgrid(x(2), x(3), copy=False)
cp.pad(x(3), 2, "reflect", reflect_type="odd")
cp.pad(x(3), 1, "linear_ramp")
cp.diff(x(3), prepend=0)
cp.gradient(x(4), x(4).cumsum())
cp.cross(x(2), x(2))
cp.einsum("...i,...i", x(2, 3, dtype="float16"), x(2, 3, dtype="float16"))
cp.einsum("ij,jk,kl", x(2, 2), x(2, 2), x(2, 2), optimize=True)
x(2, 2, dtype="int8") @ x(2, 2, dtype="int8")
cp.matmul(x(2, 2), x(2, 2), out=cp.empty((2, 2), "float64"))
cp.dot(x(2, 2), 2)
cp.linalg.eigh(x(2, 2) @ x(2, 2).T)[0]
cp.linalg.eig(x(2, 2))[0].dtype
cp.linalg.solve(cp.zeros((2, 2)), cp.ones(2)).shape
cp.linalg.svd(x(3, 2), full_matrices=False)[0].strides
cp.linalg.norm(x(2, 2), "nuc")
cp.linalg.det(x(2, 2, 2))
cp.fft.fftfreq(4)
cp.fft.fft(x(4, dtype="float16"))
cp.fft.irfft(cp.array([1 + 1j, 2, 3 + 1j], "complex64"))
cp.fft.fft(x(4), norm="forward", n=6)
cp.fft.config.get_plan_cache().clear()
cp.fft.config.clear_plan_cache()
fft.fft2(x(2, 4, dtype="complex64"), overwrite_x=True)
fft.rfft(x(4), workers=2)
fft.next_fast_len(13)
ndimage.gaussian_filter(x(4, 4), 1)
ndimage.gaussian_filter(x(4, 4, dtype="uint8"), 1)
ndimage.gaussian_filter(x(4, 4, dtype="float16"), 1)
ndimage.gaussian_filter(x(4, 4).T, 1)
ndimage.convolve(x(3, 3), h(3, 3))
ndimage.median_filter(x(3, 3), 3)
ndimage.label(x(4, 4) > 5)
ndimage.binary_dilation(x(4, 4) > 6.5, iterations=2)
ndimage.binary_erosion(x(4, 4) > 2, iterations=2, brute_force=True)
ndimage.zoom(x(2, 2), 2, order=1)
ndimage.rotate(x(3, 3), 30, reshape=False)
ndimage.shift(x(4), 0.5)
ndimage.map_coordinates(x(4), cp.array([[0.5]]), order=1)
ndimage.affine_transform(x(2, 2), np.eye(2), order=1)
ndimage.sum_labels(x(4), cp.array([0, 1, 1, 2]), cp.array([1, 2]))
ndimage.distance_transform_edt(x(4, 4) > 2)
ndimage.generic_filter(x(4), np.max, 3)
ndimage.generate_binary_structure(2, 1)
ndimage.find_objects(cp.array([0, 1, 1]))[0][0].start
signal.fftconvolve(x(5), x(3), "same")
signal.convolve2d(x(3, 3), x(2, 2))
signal.lfilter(x(2), x(2) + 3, x(4))
signal.butter(2, 0.3)
signal.get_window("hann", 4)
signal.resample(x(4), 2)
signal.find_peaks(x(12))[0]
special.gammaln(x(2, dtype="float16"))
special.logsumexp(x(3))
special.softmax(x(3))
special.j0(x(2, dtype="int32"))
special.erfinv(0.5)
linalg.expm(x(2, 2) / 8)
linalg.solve_triangular(x(2, 2), x(2))
linalg.lu_factor(x(2, 2))
cp.random.rand(2, dtype="float32").dtype
cp.random.randint(0, 5, 2).dtype
cp.random.normal().shape
cp.random.normal(x(2), 1).dtype
cp.random.choice(5)
cp.random.choice(x(4), 2, replace=False, p=cp.full(4, 0.25)).shape
cp.random.permutation(4).dtype
cp.random.poisson(2.0, 2).dtype
cp.random.default_rng(0).integers(5, size=2).dtype
cp.random.default_rng(0).random().shape
cp.random.default_rng(0).uniform(0, 1, 2, dtype="float32").dtype
cp.random.RandomState(0).randn(2, dtype="float32").dtype
cp.random.seed(1.5)
cp.testing.assert_allclose(x(2), h(2))
np.testing.assert_allclose(x(2), h(2))
cp.get_array_module(x(2), h(2)).__name__
cupyx.scipy.get_array_module(x(2)).__name__
copy.deepcopy(x(2, 3).T)
cp.cuda.Device().compute_capability >= "70"
cp.cuda.Device().attributes["MaxThreadsPerBlock"]
cp.cuda.Device(5).use()
cp.cuda.Device().pci_bus_id.count(":")
cp.cuda.runtime.getDeviceProperties(0)["name"].startswith(b"")
cp.cuda.runtime.runtimeGetVersion() >= 12000, cp.cuda.runtime.driverGetVersion() >= 12000
cp.cuda.nvrtc.getVersion()[0] >= 12
cp.cuda.runtime.is_hip, cp.is_available(), cp.cuda.is_available()
cp.cuda.get_cuda_path() is None or True
cp.cuda.runtime.deviceGetLimit(cp.cuda.runtime.cudaLimitStackSize) >= 1024
cp.cuda.Stream.null.synchronize()
cp.cuda.nvtx.RangePush("a") >= -2 and cp.cuda.nvtx.RangePop() >= -2
cp.cuda.profiler.stop()
cp.clear_memo()
cp.memoize(for_each_device=True)(abs)(-1)
cupyx.empty_like_pinned(x(2)).shape
x(2).data.ptr % 256, x(0).data.ptr, x(2).data.device_id
sorted(x(2).__cuda_array_interface__)
np.from_dlpack(x(2))
cp.from_dlpack(h(2))
each("T x", "T y", "y = x * 2", x(2, dtype="float16"))
each("T x, T w", "T y", "y = x * w", x(2), 2)
each("T x, T w", "T y", "y = x * w", x(2), x(2, dtype="float64"))
each("float32 x", "float32 y", "y = x", x(2, dtype="float64"))
each("float32 x", "float32 y", "y = x", h(2))
each("float32 x, int32 n", "float32 y", "y = x * n", x(2), 2)
each("raw T x", "T y", "y = x[_ind.size() - 1 - i]", x(3), size=3)
each("raw T x", "T y", "y = x[i]", x(3))
each("raw T x", "T y", "y = x[i]", x(2, 3).T, cp.empty(6, "f4"))
each(
    "raw T x",
    "T y",
    "int at[] = {1, 0}; y = x[at] + x.shape()[1] + x.strides()[0]",
    x(2, 3),
    size=1,
)
each("T x", "T y", "y = x", x(2, 3).T)
each("T x", "T y", "y = conj(x) * abs(x)", x(2, dtype="complex64"))
each("T x", "T y, int32 z", "y = max(x, (T)5); z = i", x(2))
each("T x", "raw T y", "atomicAdd(&y[0], x)", x(4), cp.zeros(1, "f4"))
each("T x", "raw T y", "atomicAdd(&y[0], x)", x(2, dtype="f2"), cp.zeros(2, "f2"))
each("T x", "raw T y", "atomicMax(&y[0], x)", x(4), cp.zeros(1, "f4"))
each("T x", "raw T y", "atomicAdd(&y[0], x)", x(4, dtype="i8"), cp.zeros(1, "i8"))
each("T x", "T y", "y = isnan(x) ? 0 : x * M_PI", x(2))
each("T x", "T y", "if (x > 5) continue; y = 1", x(2), cp.zeros(2, "f4"))
each("T x", "T y", "y = x", x(0))
each("T x", "T y", "y = x", x(2), block_size=32)
each("bool m, T x", "T y", "y = m ? x : -x", x(2) > 5, x(2))
total("T x", "T y", "x * x", x(2, 3), axis=1, keepdims=True)
total("T x", "float64 y", "x", x(2, 3), axis=(0, 1), post="y = a / _in_ind.size()")
total("T x", "T y", "x", x(0))
total("T x", "T y", "x", x(3), reduce="max(a, b)", identity=None)
total("T x, T w", "T y", "x * w", x(2, 3), x(3), axis=-1)
raw("float* y", "y[0] = __CUDA_ARCH__ >= 700", cp.zeros(1, "f4"))
raw("float* y, bool b", "y[0] = b", cp.zeros(1, "f4"), True)
raw("float* y, size_t n", "y[0] = n", cp.zeros(1, "f4"), x(3).size)
raw("float* y, const float* p", "y[0] = p == nullptr", cp.zeros(1, "f4"), None)
raw("float* y, const float* p", "y[0] = p == nullptr", cp.zeros(1, "f4"), 0)
raw("float* y, float2 v", "y[0] = v.y", cp.zeros(1, "f4"), np.complex64(1j))
raw("float* y, int3 v", "y[0] = v.z", cp.zeros(1, "f4"), np.array([1, 2, 3], "i4"))
raw("float* y", "y[0] = INFINITY", cp.zeros(1, "f4"))
raw("float* y", "y[0] = M_PI", cp.zeros(1, "f4"))
raw("float* y", "uint32_t a = 1; y[0] = a", cp.zeros(1, "f4"))
raw("float* y", "y[0] = FLT_MAX", cp.zeros(1, "f4"))
raw("float* y", "y[0] = 1", cp.zeros(1, "f4"), options=("-O3",))
raw("float* y", "y[0] = 1", cp.zeros(1, "f4"), options=["--use_fast_math"])
raw("float* y", "y[0] = N", cp.zeros(1, "f4"), options=("-DN=3", "--std=c++17"))
raw("float* y", "y[0] = 1", cp.zeros(1, "f4"), options=("-arch=sm_70",))
raw("float* y", "y[0] = 1", cp.zeros(1, "f4"), threads=np.int64(2) // 2)
raw("float* y", "y[0] = 1", cp.zeros(1, "f4"), threads=cp.array(1))
raw("float* y", "float* p = (float*)malloc(4); *p = 2; y[0] = *p; free(p)" + ";", cp.zeros(1, "f4"))


def saved_and_loaded():
    cp.savez(file := io.BytesIO(), a=x(2))
    return cp.load(io.BytesIO(file.getvalue()))["a"]


def saved_by_numpy():
    np.save(io.BytesIO(), x(2))


def sparse_product():
    from cupyx.scipy import sparse

    return sparse.csr_matrix(x(2, 2)) @ x(2)


def vectorised():
    return cp.vectorize(lambda a: a + 1)(x(2))


def no_waits_allowed():
    with cupyx.allow_synchronize(False):
        return x(2).sum().get()


def errors_of_linalg():
    with cupyx.errstate(linalg="raise"):
        return cp.linalg.cholesky(-cp.eye(2))
