"""What one warp, batch or launch leaves to the next must hide no fault and change no result."""

import numpy as np
import pytest

import gpulib

BLOCKS, THREADS = 70, 128  # several batches, of which the last is short
SOURCE = """__global__ void k(const int* x, int* y, int n) {
  [[maybe_unused]] __shared__ __align__(16) int a[128], b[128];
  int t = threadIdx.x, i = blockIdx.x * 128 + t;
  %s
}"""
T, BLOCK = np.arange(THREADS), np.arange(BLOCKS)[:, None]
X = np.random.default_rng(0).integers(0, 128, (BLOCKS, THREADS), "i4")


def run(body, *numbers):
    kernel, x, results = gpulib.Kernel(SOURCE % body, "k"), gpulib.asarray(X), []
    for n in numbers:
        y = gpulib.zeros(X.shape, "int32")
        kernel(BLOCKS, THREADS, (x, y, n))
        results.append(y.get())
    return results


CORRECT = {
    "an address from an argument": ("y[i] = a[(t + n) % 128];", lambda n: X[:, (T + n) % 128]),
    "other lanes in each block": (
        "if (x[i] > 64) y[i] = a[t ^ n];",
        lambda n: np.where(X > 64, X[:, T ^ n], 0),
    ),
    "another warp in each block": (
        "if (t / 32 == blockIdx.x / 8 % 4) y[i] = a[t ^ n];",
        lambda n: np.where(T // 32 == BLOCK // 8 % 4, X[:, T ^ n], 0),
    ),
    "two arrays in one warp": (
        "int* p = t & n ? a : b; y[i] = p[t] + 2 * a[t ^ 1] + 3 * p[t ^ 2];",
        lambda n: np.where(T & n, 1, -1) * (X + 3 * X[:, T ^ 2]) + 2 * X[:, T ^ 1],
    ),
    "a register that the loop changes": (
        '_Pragma("unroll 1") for (int k = 0; k < n; k++, t = (t + 1) & 127) y[i] += a[t];',
        lambda n: sum(X[:, (T + k) % 128] for k in range(n)),
    ),
    "half warps that run backwards": (
        "y[i] = a[(7 - t / 16) * 16 + t * n % 16];",
        lambda n: X[:, (7 - T // 16) * 16 + T * n % 16],
    ),
}


@pytest.mark.parametrize(("body", "expected"), CORRECT.values(), ids=CORRECT)
def test_every_block_and_launch_gets_its_own_result(emulator, body, expected):
    results = run("a[t] = x[i], b[t] = -x[i]; __syncthreads();" + body, 1, 3, 1)
    np.testing.assert_array_equal(results, [expected(n) for n in (1, 3, 1)])


# Each is clean with n = 0. With n = 1, a late warp or block goes wrong.
WRONG = {
    "its last lane leaves": ("y[i + n] = 1;", "illegal_address", 69),
    "its last lane leaves backwards": ("y[i] = x[8959 - i - n];", "illegal_address", 69),
    "the same lanes, off their alignment": (
        "y[i] = *(const int*)((const char*)(x + t) + 2 * n * (i >= 6432));",
        "misaligned_address",
        50,
    ),
    "a lane that had been idle": (
        "a[t] = 1; __syncthreads(); if (t < 127 || n && blockIdx.x == 50) y[i] = a[t + 1];",
        "illegal_address",
        50,
    ),
    "a gap in one block's copy": (
        "if (i != 6500 || !n) a[t] = x[i] + 1; __syncthreads(); y[i] = a[127 - t] + 1;",
        "uninitialized_read",
        50,
    ),
    "runs with gaps that meet": (
        "a[t] = 0; __syncthreads(); if (t % 2 == 0) a[t] += a[t + 1];"
        "if (t % 4 == 0 && n && blockIdx.x == 50) y[i] = a[t + 2]; __syncthreads(); y[i] += a[0];",
        "race",
        50,
    ),
    "the last word of a vector that neighbours share": (
        "a[t] = 0; __syncthreads(); int4 v = ((int4*)a)[t / 8]; y[i] = v.x + v.y + v.z + v.w;"
        "if (i == 6419 && n) a[11] = 1; __syncthreads(); y[i] += a[0];",
        "race",
        50,
    ),
    "a vector after a store into its last word": (
        "a[t] = 0; __syncthreads(); if (i == 6500 && n) a[11] = 1; int4 v = ((int4*)a)[t / 8];"
        "y[i] = v.x + v.y + v.z + v.w;",
        "race",
        50,
    ),
    "a plain store among atomics": (
        "a[t] = 0; __syncthreads(); atomicAdd(a + x[i], 1); if (n && blockIdx.x == 50) a[t] = 0;"
        "__syncthreads(); y[i] = a[t];",
        "race",
        50,
    ),
}


@pytest.mark.parametrize(("body", "kind", "block"), WRONG.values(), ids=WRONG)
def test_a_fault_is_found_after_many_like_accesses(emulator, body, kind, block):
    run(body, 0)
    with pytest.raises(gpulib.DeviceError) as raised:
        run(body, 0, 1)
    assert (raised.value.fault.kind, raised.value.fault.block) == (kind, (block, 0, 0))
