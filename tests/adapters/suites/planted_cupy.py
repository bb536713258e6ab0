"""Each test has one bug, on the line that a comment marks with the test's name. None waits."""

import cupy as cp

BUGS = r"""
extern "C" {
__global__ void shift(const float* x, float* y) {
    y[threadIdx.x] = x[threadIdx.x + 1];  // illegal_address
}
__global__ void copy4(const float4* x, float4* y) {
    y[threadIdx.x] = x[threadIdx.x];  // misaligned_address
}
__global__ void check(const int* labels) {
    assert(labels[threadIdx.x] < 31);  // device_assert
}
__global__ void mirror(float* x) {
    __shared__ float staged[64];
    staged[threadIdx.x] = x[threadIdx.x];  // race
    x[threadIdx.x] = staged[63 - threadIdx.x];
}
__global__ void twice(const float* x, float* y) {
    y[threadIdx.x] = 2 * x[threadIdx.x];  // uninitialized_read
}
__global__ void neighbour(float* x) {
    if (threadIdx.x < 16)
        x[threadIdx.x] = __shfl_down_sync(0xffff, x[threadIdx.x], 8);  // partial_warp
}
__global__ void stage(float* x) {
    __shared__ float first;
    if (threadIdx.x < 32) {
        first = x[0];
        __syncthreads();  // deadlock
        x[threadIdx.x + 1] = first;
    } else {
        x[threadIdx.x + 1] = 0;
    }
}
}"""


def launch(name, threads, *args):
    cp.RawModule(code=BUGS).get_function(name)((1,), (threads,), args)


def test_illegal_address():
    launch("shift", 32, cp.ones(32, "f"), cp.empty(32, "f"))


def test_misaligned_address():
    launch("copy4", 2, cp.ones(9, "f")[1:], cp.empty(8, "f"))


def test_device_assert():
    launch("check", 32, cp.arange(32, dtype="i"))


def test_race():
    launch("mirror", 64, cp.arange(64, dtype="f"))


def test_uninitialized_read():
    x = cp.empty(32, "f")
    x[:31] = 1
    launch("twice", 32, x, cp.empty(32, "f"))


def test_partial_warp():
    launch("neighbour", 32, cp.ones(32, "f"))


def test_deadlock():
    launch("stage", 64, cp.ones(65, "f"))


def test_nan():
    normalise = cp.ElementwiseKernel(
        "T x, T total",
        "T share",
        """
        T weight = exp(x);
        share = weight / total;  // nan
        """,
        "normalise",
    )
    normalise(cp.array([1, 200], "f"), cp.inf)


def test_division_by_zero():
    mean_ratio = cp.ReductionKernel(
        "int32 x, int32 y",
        "int32 total",
        "x / y",  # division_by_zero
        "a + b",
        "total = a",
        "0",
        "ratios",
    )
    mean_ratio(cp.ones(4, "i"), cp.arange(4, dtype="i"))


def test_race_in_elementwise():
    count = cp.ElementwiseKernel(
        "int64 value",
        "raw int32 bins",
        "bins[value] += i",  # race_in_elementwise
        "count",
    )
    count(cp.arange(300) // 129, cp.zeros(3, "i"))
