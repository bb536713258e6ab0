"""Every argument is checked against the signature that the compiler saw."""

import ctypes
import pickle

import numpy as np
import pytest

import gpulib

SOURCE = r"""
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#define COUNT unsigned short
typedef float real;
struct Base { char tag; };
struct Body : Base { double mass; int cell[2]; static const int unused = 1; };
struct View { real* data; int n; };
enum class Mode : short { off, on };

extern "C" __global__ void scale(real* data, real factor, COUNT n) {
    if (threadIdx.x < n) data[threadIdx.x] *= factor;
}
namespace demo {
template <class T> __global__ void put(T* __restrict__ out, const T value) { *out = value; }
}
__global__ void weigh(double* out, bool twice, Body body, Mode mode) {
    *out = (twice ? 2 : 1) * body.mass + body.cell[1] + body.tag + 100 * (int)mode;
}
__global__ void heaviest(double* out, const Body* bodies) { *out = bodies[1].mass; }
__global__ void fill(View view) { view.data[view.n - 1] = 7; }
__global__ void vectors(float4* a, const half2* b, void* c, float3 d) {
    a->w = __high2float(*b) + (c != nullptr) + d.z;
}
__global__ void halves(float* out, half a, __nv_bfloat16 b) { *out = float(a) + float(b); }
"""
BODY = [("tag", "i1"), ("mass", "f8"), ("cell", "i4", 2)]


def run(name, *args, threads=1):
    gpulib.Kernel(SOURCE, name)((1,), (threads,), args)


def array(values, dtype):
    return gpulib.asarray(np.array(values, dtype))


@pytest.mark.parametrize(
    "factor", [2.0, 2, np.float64(2), np.float16(2), np.int64(2), np.array(2), ctypes.c_int(2)]
)
def test_numbers_are_converted(factor):
    x = array([1, 2, 3], "f4")
    run("scale", x, factor, 2.0, threads=3)
    assert x.get().tolist() == [2, 4, 3]


@pytest.mark.parametrize(
    ("ctype", "dtype", "fits", "does_not"),
    [
        ("signed char", "i1", [-128, 127], [128, -129, 0.5]),
        ("unsigned", "u4", [0, 2**32 - 1, True], [-1, 2**32, float("nan")]),
        ("long long", "i8", [-(2**63), 2**63 - 1], [2**63, float("inf")]),
        ("size_t", "u8", [2**64 - 1, np.uint64(2**64 - 1)], [2**64, 10**5000]),
        ("bool", "?", [True, 0, np.True_], [2]),
        ("float", "f4", [0.1, 3.4028235e38, 1e-45, -np.inf], [3.5e38, 1e-46, 10**400]),
        ("double", "f8", [1.7e308, 5e-324], [10**400]),
    ],
)
def test_a_number_fits_or_is_refused(ctype, dtype, fits, does_not):
    out = array([0], dtype)
    for value in fits:
        run(f"demo::put<{ctype}>", out, value)
        assert out.get()[0] == np.array(value, dtype)
    for value in does_not:
        with pytest.raises(ValueError, match="parameter 2, `const .* value`, got"):
            run(f"demo::put<{ctype}>", out, value)


def test_half_and_bfloat16_by_value():
    out = array([0], "f4")
    run("halves", out, 0.1, 1.01171875)  # halfway between two bfloat16 values
    assert out.get()[0] == np.float32(np.float16(0.1)) + np.float32(1.015625)
    with pytest.raises(ValueError, match="a`, got 70000"):
        run("halves", out, 70000.0, 1)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: array([1, 2], "f8"), TypeError, r'float64 array.*data.astype\("float32"\)'),
        (lambda: array([1, 2], "i4"), TypeError, "an int32 array, but it points to float32"),
        (lambda: array([1, 2, 3], "f4")[::2], ValueError, "not contiguous"),
        (lambda: array([[1, 2], [3, 4]], "f4").T, ValueError, "not contiguous"),
        (lambda: gpulib.broadcast_to(array([1], "f4"), (3,)), ValueError, "not contiguous"),
        (lambda: np.ones(1, "f4"), TypeError, "host memory"),
        (lambda: [1.0], TypeError, "host memory"),
        (lambda: 4096, TypeError, "c_void_p"),
    ],
)
def test_a_wrong_pointer_is_named(make, error, words):
    with pytest.raises(error, match=rf"scale\(\): parameter 1, `real\* data`, got .*{words}"):
        run("scale", make(), 2, 1)


@pytest.mark.parametrize("make", [lambda: array([1], "f4"), lambda: "2", lambda: None, lambda: 1j])
def test_a_scalar_takes_only_numbers(make):
    with pytest.raises(TypeError, match="`real factor`, got"):
        run("scale", array([1], "f4"), make(), 1)


def test_the_count_of_arguments():
    x = array([1], "f4")
    signature = r"scale\(real\* data, real factor, unsigned short n\) takes 3"
    with pytest.raises(TypeError, match=f"{signature}.*got 2. Missing: `unsigned short n`"):
        run("scale", x, 2)
    with pytest.raises(TypeError, match=f"{signature}.*got 4"):
        run("scale", x, 2, 1, 1)
    with pytest.raises(TypeError, match=r"in a tuple.*\(x,\)"):
        gpulib.Kernel(SOURCE, "scale")((1,), (1,), x)


def test_structs_by_value():
    class Body(ctypes.Structure):
        _fields_ = [("t", ctypes.c_byte), ("m", ctypes.c_double), ("c", ctypes.c_int * 2)]

    out = array([0], "f8")
    aligned = np.array((1, 2.5, (0, 10)), np.dtype(BODY, align=True))
    for body in (aligned, aligned[()], Body(1, 2.5, (0, 10))):
        run("weigh", out, True, body, 1)
        assert out.get()[0] == 116


def test_a_struct_with_other_offsets_shows_both_layouts():
    with pytest.raises(TypeError) as error:
        run("weigh", array([0], "f8"), True, np.zeros((), BODY), 1)
    assert "`Body body`" in str(error.value)
    assert "C++:   char tag at 0, float64 mass at 8, int32[2] cell at 16, 24 b" in str(error.value)
    assert "given: int8 tag at 0, float64 mass at 1, int32[2] cell at 9, 17 b" in str(error.value)


def test_a_struct_of_the_right_size_with_a_wrong_member():
    wrong = np.dtype([("tag", "i1"), ("mass", "i8"), ("cell", "i4", 2)], align=True)
    with pytest.raises(TypeError, match="int64 mass"):
        run("weigh", array([0], "f8"), True, np.zeros((), wrong), 1)


def test_members_in_another_order():
    source = "struct S { int w, h; }; __global__ void k(int* out, S s) { *out = s.h; }"
    kernel, out = gpulib.Kernel(source, "k", ["-dopt=on"]), array([0], "i4")
    kernel((1.0,), 1, (out, np.array((3, 4), [("x", "i4"), ("y", "i4")])))
    assert out.get()[0] == 4
    with pytest.raises(TypeError, match="given: int32 h at 0"):
        kernel(1, 1, (out, np.array((3, 4), [("h", "i4"), ("w", "i4")])))


def test_a_pointer_to_pointers():
    kernel = gpulib.Kernel("__global__ void k(float** rows) { rows[0][1] = 5; }", "k")
    x = array([0, 0], "f4")
    kernel(1, 1, (array([x.ptr], "u8"),))
    assert x.get().tolist() == [0, 5]
    with pytest.raises(TypeError, match=r"`float\*\* rows`.*array of device addresses"):
        kernel(1, 1, (x,))


@pytest.mark.gpu
def test_a_launch_goes_on_the_stream_given():
    cupy = pytest.importorskip("cupy")
    x, kernel = cupy.ones(2, "f4"), gpulib.Kernel(SOURCE, "scale")
    kernel(1, 2, (x, 2, 2))
    gpulib.synchronize()
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    kernel(1, 2, (x, 3, 2), stream=stream)
    graph = stream.end_capture()
    assert x.tolist() == [2, 2]
    graph.launch()
    assert x.tolist() == [6, 6]


def test_an_array_of_structs_goes_as_its_bytes():
    bodies = np.array([(0, 1.0, (0, 0)), (0, 9.0, (0, 0))], np.dtype(BODY, align=True))
    out = array([0], "f8")
    run("heaviest", out, gpulib.asarray(bodies.view("u1")))
    assert out.get()[0] == 9
    with pytest.raises(TypeError, match=r"`const Body\* bodies`, got an array with another"):
        run("heaviest", out, array([0] * 6, "f8"))


def test_a_pointer_inside_a_struct():
    x = array([0, 0], "f4")
    run("fill", np.array((x.ptr, 2), np.dtype([("data", np.intp), ("n", "i4")], align=True)))
    assert x.get().tolist() == [0, 7]


def test_vector_and_void_pointers():
    a, b, d = array([0] * 4, "f4"), array([1, 2], "f2"), np.array([0, 0, 10], "f4")
    run("vectors", a, b, array([1], "i1"), d)
    assert a.get()[3] == 13
    run("vectors", a, b, None, d)
    assert a.get()[3] == 12
    with pytest.raises(TypeError, match="b`, got a float32 array, but it points to float16"):
        run("vectors", a, a, None, d)


def test_a_kernel_from_ptx():
    kernel = gpulib.Kernel.from_ptx(gpulib.Kernel(SOURCE, "scale").ptx, "scale")
    x = array([1, 2], "f4")
    pickle.loads(pickle.dumps(kernel))((1,), (2,), (x, 3, 2))
    assert x.get().tolist() == [3, 6]
    with pytest.raises(ValueError, match="parameter 3, `.u16 scale_param_2`, got 70000"):
        kernel((1,), (2,), (x, 3, 70000))
    with pytest.raises(gpulib.CompileError, match="no kernel `scal`. Its kernels: .*`scale`"):
        gpulib.Kernel.from_ptx(kernel.code, "scal").compile()


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_other_libraries_arrays_are_not_copied(library):
    module = pytest.importorskip(library)
    on_gpu = {"device": "cuda"} if library == "torch" else {}
    x = module.ones(4, dtype=module.float32, **on_gpu)
    run("scale", x[1:], 5, 2, threads=2)
    assert x.tolist() == [1, 5, 5, 1]
    with pytest.raises(ValueError, match="not contiguous"):
        run("scale", x[::2], 5, 2)
    with pytest.raises(TypeError, match="float64 array"):
        run("scale", module.ones(4, dtype=module.float64, **on_gpu), 5, 2)
    if library == "torch":
        out = module.zeros(1, dtype=module.bfloat16, **on_gpu)
        run("demo::put<__nv_bfloat16>", out, 1.5)
        assert out.item() == 1.5
        with pytest.raises(TypeError, match="host memory"):
            run("scale", x.cpu(), 5, 2)
        with pytest.raises(TypeError, match=r"data.to\(torch.float32\)"):
            run("scale", x.double(), 5, 2)
        with pytest.raises(TypeError, match=r"`real\* data`, got a sparse tensor"):
            run("scale", x.to_sparse(), 5, 2)
        with pytest.raises(ValueError, match="resolve_neg"):
            run("scale", module.complex(x, x)[:1].conj().imag, 5, 1)


POINTERS = """
#include <cuda/std/complex>
#include <cuda_bf16.h>
struct Pair { int a, b; };
using Complex = cuda::std::complex<float>;
template <class T> __global__ void copy(T* to, const T* from) { *to = *from; }
"""


def copy_one(ctype, values):
    out = gpulib.asarray(np.zeros_like(values))
    gpulib.Kernel(POINTERS, f"copy<{ctype}>")(1, 1, (out, gpulib.asarray(values)))
    return out.get()


@pytest.mark.parametrize(
    ("ctype", "values"),
    [
        ("Pair", np.arange(8, dtype="u1")),
        ("uint4", np.arange(16, dtype="u1")),
        ("Complex", np.arange(8, dtype="u1")),
        ("unsigned long long", np.array([-1], "i8")),
        ("unsigned char", np.array([True])),
    ],
)
def test_a_pointer_takes_an_array_whose_bytes_are_right(ctype, values):
    assert copy_one(ctype, values).tolist() == values.tolist()


def test_bytes_for_numbers_get_advice_that_keeps_them():
    with pytest.raises(TypeError, match=r'already right, pass data.view\("float32"\)'):
        run("scale", array([0] * 4, "u1"), 2, 1)
