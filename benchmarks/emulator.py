"""The emulator, with every check on, beside Numba's CUDA simulator; then how it scales.

Run `python benchmarks/emulator.py`. It exits with 1 if a result is wrong or a target is missed.
Times are CPU seconds of the whole process, compilation left out.
"""

import os
import sys
import time
import tracemalloc

os.environ["GPULIB_BACKEND"] = "cpu"
os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
from numba import cuda, float32

import gpulib

BLOCK, TILE = 256, 16
SPEED_UP, DRIFT, GROWTH = 100, 1.5, 1.25  # the targets

SOURCE = """
__global__ void saxpy(const float* x, const float* y, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * x[i] + y[i];
}

__global__ void block_sums(const float* x, float* out) {
  __shared__ float sums[256];
  int t = threadIdx.x;
  sums[t] = x[blockIdx.x * 256 + t];
  __syncthreads();
  for (int step = 128; step; step /= 2) {
    if (t < step) sums[t] += sums[t + step];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = sums[0];
}

__global__ void product(const float* a, const float* b, float* out) {  // [m, 64] @ [64, 64]
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.x * 16 + y, column = blockIdx.y * 16 + x;
  float sum = 0;
  for (int start = 0; start < 64; start += 16) {
    left[y][x] = a[row * 64 + start + x];
    right[y][x] = b[(start + y) * 64 + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  out[row * 64 + column] = sum;
}
"""


@cuda.jit
def saxpy(x, y, out):
    i = cuda.grid(1)
    out[i] = 2 * x[i] + y[i]


@cuda.jit
def block_sums(x, out):
    sums, t = cuda.shared.array(BLOCK, float32), cuda.threadIdx.x
    sums[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    step = BLOCK // 2
    while step:
        if t < step:
            sums[t] += sums[t + step]
        cuda.syncthreads()
        step //= 2
    if t == 0:
        out[cuda.blockIdx.x] = sums[0]


@cuda.jit
def product(a, b, out):
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    row, column = cuda.blockIdx.x * TILE + y, cuda.blockIdx.y * TILE + x
    total = 0.0
    for start in range(0, 64, TILE):
        left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    out[row, column] = total


def problem(name, threads):
    """The grid, the block, the inputs and the right answer."""
    x = np.random.default_rng(0).random(threads, np.float32)
    if name == "saxpy":
        return (threads // BLOCK,), (BLOCK,), (x, x[::-1].copy()), 2 * x + x[::-1]
    if name == "block_sums":
        return (threads // BLOCK,), (BLOCK,), (x,), x.reshape(-1, BLOCK).sum(axis=1)
    a, b = x.reshape(-1, 64), x[: 64 * 64].reshape(64, 64)
    return (len(a) // TILE, 64 // TILE), (TILE, TILE), (a, b), a @ b


def seconds(launch, *args):
    start = time.process_time()
    launch(*args)
    return time.process_time() - start


def simulated(name, threads):
    grid, block, inputs, expected = problem(name, threads)
    out = np.full_like(expected, np.nan)
    taken = seconds(globals()[name][grid, block], *inputs, out)
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    return taken


def emulated(name, threads):
    """The median time of three launches, and the peak memory of a fourth beyond its arrays."""
    grid, block, inputs, expected = problem(name, threads)
    kernel, out = gpulib.Kernel(SOURCE, name), gpulib.asarray(np.full_like(expected, np.nan))
    args = (*map(gpulib.asarray, inputs), out)
    kernel(grid, block, args)
    np.testing.assert_allclose(out.get(), expected, rtol=1e-5)
    taken = np.median([seconds(kernel, grid, block, args) for _ in range(3)])
    tracemalloc.start()
    kernel(grid, block, args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return taken, peak


def main():
    names, met = ("saxpy", "block_sums", "product"), True
    print(f"{'16,384 threads':16}{'Numba':>10}{'gpulib':>11}{'speed-up':>10}")
    for name in names:
        theirs, (ours, _) = simulated(name, 16384), emulated(name, 16384)
        met &= theirs >= SPEED_UP * ours
        print(f"{name:16}{theirs:8.2f} s{ours * 1e3:8.1f} ms{theirs / ours:9.0f}x", flush=True)
    print(f"\n{'':16}{'threads':>12}{'ns a thread':>13}{'working memory':>16}")
    for name in names:
        costs, peaks = [], []
        for threads in (1_024_000, 3_072_000, 10_240_000):
            taken, peak = emulated(name, threads)
            costs.append(taken / threads)
            peaks.append(peak)
            print(
                f"{name:16}{threads:12,}{costs[-1] * 1e9:13.0f}{peak / 2**20:12.1f} MiB", flush=True
            )
        met &= costs[-1] <= DRIFT * costs[0] and peaks[-1] <= GROWTH * peaks[0]
    print("\nAll targets met." if met else "\nA target was missed.")
    return not met


if __name__ == "__main__":
    sys.exit(main())
