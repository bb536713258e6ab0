"""RawKernel, RawModule, ElementwiseKernel and ReductionKernel: sizes, arguments and headers."""

import io
import pickle
import warnings
from functools import partial

import cupy as cp
import numpy as np

COUNT = 'extern "C" __global__ void count(int* y) { atomicAdd(y, 1); }'
TOGETHER = """#include <cooperative_groups.h>
extern "C" __global__ void together(int* y) {
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) atomicAdd(y, 1);
}"""
TEMPLATE = "template <typename T> __global__ void one(T* y) { *y = 1; }"
GLOBALS = """__constant__ float table[2]; __device__ int counter = 5;
extern "C" __global__ void look(float* y) { *y = table[1] + counter; }"""

add = cp.ElementwiseKernel("T x, T y", "T z", "z = x + y", "add")
scale = cp.ElementwiseKernel("float32 x, float32 a", "float32 y", "y = a * x", "scale")
reverse = cp.ElementwiseKernel("raw T x", "T y", "y = x[_ind.size() - 1 - i]", "reverse")
total = cp.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0", "total")


def count(grid, block, **keywords):
    y = cp.zeros(1, "int32")
    cp.RawKernel(COUNT, "count")(grid, block, (y,), **keywords)
    return y


def store(expression, head="", parameter="", *args, dtype="float32", **options):
    """What one thread computes for a C++ expression."""
    pointee = {"float32": "float", "int64": "long long"}[dtype]
    parameters = ", ".join(filter(None, [f"{pointee}* y", parameter]))
    code = f'{head}\nextern "C" __global__ void store({parameters}) {{ *y = {expression}; }}'
    y = cp.zeros((), dtype)
    cp.RawKernel(code, "store", **options)((1,), (1,), (y, *args))
    return y


def each(operation, x, out="T", **options):
    return cp.ElementwiseKernel("T x", f"{out} y", operation, "each", **options)(x)


def ones(*shape, dtype="float32"):
    return cp.ones(shape, dtype)


count((2,), (3,))
count((2, 2, 2), (2, 1, 2))
count((0,), (64,))
count((1,), (0,))
count((-1,), (4,))
count((2, 0), (4,))
count((), (4,))
count((1, 1, 1, 5), (4,))
count((2.0,), (4,))
count((2.5,), (4,))
count((0.5,), (4,))
count((np.float32(2),), (4,))
count((np.int64(2),), (np.uint8(4),))
count((cp.array(2),), (4,))
count(2, 4)
count([2], [4])
count((1,), (1025,))
count((1,), (32, 33))
count((1,), (1, 1, 65))
count((1, 65536), (1,))
count((1,), (1,), shared_mem=48 * 1024)
count((1,), (1,), shared_mem=48 * 1024 + 1)
count((1,), (1,), shared_mem=-1)
count((1,), (1,), shared_mem=8.0)
count((1,), (1,), stream=cp.cuda.Stream.null)
count((1,), (1,), stream=0)
count((1,), (1,), shared=8)
cp.RawKernel(COUNT, "count")((1,), (1,), [cp.zeros(1, "int32")])
cp.RawKernel(COUNT, "count")((1,), (1,), (np.zeros(2, "int32"),))
cp.RawKernel(COUNT, "count")((1,), (1,), ([0],))
cp.RawKernel(COUNT, "count")((1,), (1,), (cp.zeros(1, "int32"), "more"))
cp.RawKernel(COUNT, "count")((1,), (1,), (cp.zeros(1, "int32").data, 5))
cp.RawKernel(COUNT, "other").compile()
cp.RawKernel("not C++", "count").name
cp.RawKernel("not C++", "count").compile()
cp.RawKernel("__global__ void mangled() {}", "mangled").compile()
cp.RawKernel(COUNT, "count", ["-DA"])
cp.RawKernel(COUNT, "count", ("--no-such-flag",)).compile()
cp.RawKernel(COUNT, "count", ("-O3",)).compile()
cp.RawKernel(COUNT, "count", ("-arch=sm_80",)).compile()
cp.RawKernel(COUNT, "count", backend="clang").compile()
cp.RawKernel(COUNT, "count").compile(log_stream=io.StringIO())
cp.RawKernel(COUNT.encode(), "count")
cp.RawKernel(COUNT, "count").max_threads_per_block
cp.RawKernel(COUNT, "count").max_dynamic_shared_size_bytes
cp.RawKernel(COUNT, "count").num_regs > 0
isinstance(cp.RawKernel(COUNT, "count").kernel.ptr, int)
pickle.loads(pickle.dumps(cp.RawKernel(COUNT, "count", ("-DA",)))).options
cp.RawModule(COUNT)
cp.RawModule()
cp.RawModule(code=COUNT).get_function("other")
cp.RawModule(code=COUNT).get_global("other")
cp.RawModule(code=COUNT).name_expressions
cp.RawModule(path="no_such_file.ptx").compile()
cp.RawModule(code=TEMPLATE, name_expressions=["one<int>"]).get_function("one<int>").name
cp.RawModule(code=TEMPLATE, name_expressions=["one<int>"]).get_function("one<float>")
cp.RawModule(code=TEMPLATE, name_expressions=["two<int>"]).compile()
cp.RawModule(code=TEMPLATE, name_expressions=["one<int>"], backend="nvcc")
store("n", "", "int n", 7)
store("n", "", "int n", -7)
store("n", "", "bool n", True)
store("x", "", "double x", 2.5)
store("x", "", "float x", np.float32(2.5))
store("x", "", "float x", np.array([2.5], "float32"))
store("x.y", "", "float2 x", np.complex64(1 + 2j))
store("x == nullptr", "", "float* x", None)
store("x[1]", "", "float* x", cp.arange(6, dtype="float32")[::2])
store("x * 1.0f > 0", "", "float x", np.float32(1e-40))
store("N", options=("-DN=3",))
store("__cplusplus", dtype="int64")
store("sizeof(size_t) + sizeof(ptrdiff_t)")
store("sizeof(uint8_t)")
store("sizeof(int64_t)", "#include <cupy/carray.cuh>")
store("INFINITY")
store("M_PI")
store("FLT_MAX")
store("INT_MAX")
store("CUDART_INF_F", "#include <math_constants.h>")
store("CUDART_PI_F", "#include <cupy/math_constants.h>")
store("abs(complex<float>(3, 4))", "#include <cupy/complex.cuh>")
store("cuCabsf(make_cuFloatComplex(3, 4))", "#include <cuComplex.h>")
store("make_cuFloatComplex(3, 4).imag()", "#include <cuComplex.h>", translate_cucomplex=True)
store("x[1]", "#include <cupy/carray.cuh>", "CArray<float, 1> x", cp.arange(6, dtype="f")[::2])
add(ones(2), ones(3, 1))
add(ones(2), 2)
add(ones(2), np.float64(2))
add(ones(2, dtype="uint8"), 300)
add(ones(2, dtype="int32"), 2.5)
add(1, 2)
add(ones(2), ones(2, dtype="float64"))
add(ones(2), np.ones(2, "float32"))
add(ones(2), [1, 2])
add(ones(2), ones(3))
add(ones(2))
add(ones(2), 1, ones(3, 2))
add(ones(2), 1, ones(1))
add(ones(2), 1, out=ones(2))
add(ones(2), 1, size=2)
add(ones(2), 1, block_size=0)
add(ones(2), 1, block_size=2048)
add(ones(0), 1)
add(ones(), 1)
add(ones(2, 3).T, 1)
add(ones(2, dtype="float16"), 1)
add(ones(2, dtype="complex64"), 1j)
add.nin, add.nout, add.name, len(add.params), add.in_params[0].ctype, add.kwargs
scale(ones(2, dtype="float64"), 2)
reverse(cp.arange(3), cp.zeros(3, "int64"))
reverse(cp.arange(3), size=3)
reverse(cp.arange(3))
cp.ElementwiseKernel("T i", "T y", "y = i")
cp.ElementwiseKernel("x", "T y", "y = x")
cp.ElementwiseKernel("const T x", "T y", "y = x")
cp.ElementwiseKernel("T x", "T y", "y = x", "two words")
cp.ElementwiseKernel("T x", "U y", "y = x")(ones(2))
cp.ElementwiseKernel("float x", "int y", "y = x")(cp.ones(2))
cp.ElementwiseKernel("T x", "T y, T z", "y = x; z = -x")(ones(2))
each("y = CUDART_INF_F", ones(2))
each("y = _floor_divide(x, (T)2)", cp.array([-3, 3]))
each("y = sizeof(i)", ones(2))
each("y = i - 1", ones(2), "int64")
each("y = M_PI", ones(2))
each("y = isnan(x) ? 0 : max(x, (T)2)", ones(2, dtype="float16"))
each("y = _ind.get()[1]", ones(2, 2), reduce_dims=False)
each("y = twice(x)", ones(2), preamble="__device__ T twice(T x) { return 2 * x; }")
each("x = 1", ones(2))
total(ones(2, 3))
total(ones(2, 3), axis=0, keepdims=True)
total(ones(2, 3), axis=2)
total(ones(2, 3), axis=1, out=ones(2))
total(ones(2, 3), axis=1, out=ones(3))
total(ones(0))
total(np.ones(2))
cp.ReductionKernel("T x", "T y", "x", "max(a, b)", "y = a", None, "top")(ones(0))
cp.ReductionKernel("T x", "T y", "x", "a + b", "y = a / _in_ind.size()", "0", "mean")(ones(4))


def python_float_for_a_float():
    return store("x", "", "float x", 2.0)


def array_of_another_dtype():
    return store("*x", "", "float* x", cp.ones(1, "float64"))


def globals_of_a_module():
    module, y = cp.RawModule(code=GLOBALS), cp.zeros((), "float32")
    cp.ndarray(2, "float32", module.get_global("table"))[:] = cp.array([1, 2])
    module.get_function("look")((1,), (1,), (y,))
    return y, cp.ndarray((), "int32", module.get_global("counter"))


def opting_in_to_shared_memory():
    kernel, y = cp.RawKernel(COUNT + "// opts in", "count"), cp.zeros(1, "int32")
    kernel.max_dynamic_shared_size_bytes = 64 << 10
    kernel((1,), (1,), (y,), shared_mem=64 << 10)
    return y, kernel.max_dynamic_shared_size_bytes


def opting_in_to_too_much():
    cp.RawKernel(COUNT, "count").max_dynamic_shared_size_bytes = 1 << 20


def the_status_of_a_refused_launch():
    try:
        count((1,), (2048,))
    except cp.cuda.driver.CUDADriverError as error:
        return error.status, str(error).startswith("CUDA_ERROR_INVALID_VALUE: invalid argument")


def a_compile_error_has_its_parts():
    try:
        cp.RawKernel("not C++", "count").compile()
    except cp.cuda.compiler.CompileException as error:
        error.dump(io.StringIO())
        return "error" in error.get_message(), "not C++" in error.source


def _together(grid):
    kernel, y = cp.RawKernel(TOGETHER, "together", enable_cooperative_groups=True), cp.zeros(1, "i")
    kernel.max_dynamic_shared_size_bytes = shared = 96 << 10
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel(grid, (32,), (y,), shared_mem=shared)
    fit = cp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel.kernel.ptr, 32, shared)
    everywhere = fit * cp.cuda.Device().attributes["MultiProcessorCount"]
    return fit <= 2, int(y[0]) == everywhere, [w.category for w in caught]


def a_large_cooperative_grid_shrinks():
    return _together((100000,))


def a_large_cooperative_grid_of_two_axes():
    return _together((1000, 1000))


def a_cooperative_grid_shrinks_with_a_warning():
    return _together((100000,))[2]


def the_attributes_of_a_kernel():
    return sorted(cp.RawKernel(COUNT, "count").attributes)


HEADERS = """
    stdint.h stddef.h stdio.h stdlib.h string.h math.h float.h limits.h assert.h cstdint cmath
    cfloat limits type_traits cuda_fp16.h cuda_runtime.h cuda/std/cstdint vector_types.h
"""
CASES = {f"<{name}>": partial(store, "1", f"#include <{name}>") for name in HEADERS.split()}
