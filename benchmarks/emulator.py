"""The emulator with its default checks: beside Numba's simulator, an older gpulib, and itself.

    git worktree add ../older a1a0c67     # the last release that did not look for global races
    python benchmarks/emulator.py ../older

It exits with 1 if a result is wrong or a target is missed. Times are CPU seconds of the whole
process, compilation left out.
"""

import argparse
import os
import subprocess
import sys
import time
import tracemalloc
from functools import lru_cache
from pathlib import Path

os.environ["GPULIB_BACKEND"] = "cpu"
os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, which would count as CPU time

import numpy as np
from numba import cuda, float32

import gpulib

BLOCK, TILE = 256, 16
SIZES = (1_024_000, 3_072_000, 10_240_000)  # threads
KERNELS = ("saxpy", "block_sums", "product", "in_place", "histogram")

# The targets.
SPEED_UP = 100  # over Numba's simulator
SLOWDOWN = 2.5  # against the older gpulib
DRIFT, GROWTH = 1.5, 1.25  # of a thread's time and memory, from the smallest size to the largest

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

__global__ void in_place(const float* x, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] += 2 * x[i];
}

__global__ void histogram(const float* x, float* out) {
  atomicAdd(&out[(int)(x[blockIdx.x * blockDim.x + threadIdx.x] * 256)], 1);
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
    if name == "in_place":
        return (threads // BLOCK,), (BLOCK,), (x,), 2 * x
    if name == "histogram":
        return (threads // BLOCK,), (BLOCK,), (x,), np.bincount((x * 256).astype(int)).astype("f4")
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


@lru_cache(1)
def emulated(name, threads):
    """A function that launches a kernel, which has been compiled and has given the right answer."""
    grid, block, inputs, expected = problem(name, threads)
    kernel, out = gpulib.Kernel(SOURCE, name), gpulib.asarray(np.zeros_like(expected))
    args = (*map(gpulib.asarray, inputs), out)
    kernel(grid, block, args)
    np.testing.assert_allclose(out.get(), expected, rtol=1e-5)
    return lambda: kernel(grid, block, args)


def peak_bytes(launch):
    """Beyond its arrays. Nearly all that grows with the launch is shadow memory."""
    tracemalloc.start()
    launch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def seconds_with_nan(launch):
    from gpulib.faults import check_options  # the older gpulib has none
    from gpulib.runtime.backend import get_backend

    get_backend().begin(check_options(nan=True))
    taken = seconds(launch)
    get_backend().begin(check_options())
    return taken


def serve(checkout):
    """Time a launch for each line of input, as the peer of `beside_older`."""
    if not Path(gpulib.__file__).is_relative_to(checkout):
        sys.exit(f"gpulib was imported from {gpulib.__file__}, and not from {checkout}.")
    for line in sys.stdin:
        name, threads = line.split()
        print(seconds(emulated(name, int(threads))), flush=True)


def beside_numba():
    met = True
    print(f"{'16,384 threads':20}{'Numba':>10}{'gpulib':>11}{'speed-up':>10}")
    for name in ("saxpy", "block_sums", "product"):
        theirs = simulated(name, 16384)
        ours = np.median([seconds(emulated(name, 16384)) for _ in range(3)])
        met &= theirs >= SPEED_UP * ours
        print(f"{name:20}{theirs:8.2f} s{ours * 1e3:8.1f} ms{theirs / ours:9.0f}x", flush=True)
    return met


def beside_older(checkout):
    """The two take turns, so that a busy machine slows both alike."""
    met, threads = True, SIZES[0]
    print(f"{f'{threads:,} threads':20}{'older':>10}{'this':>11}{'ratio':>10}{'nan=True':>11}")
    with subprocess.Popen(
        [sys.executable, "-B", __file__, checkout, "--serve"],
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as peer:
        for name in KERNELS:
            launch, turns = emulated(name, threads), []
            for _ in range(15):
                print(name, threads, file=peer.stdin, flush=True)
                answer = peer.stdout.readline() or sys.exit("The older gpulib did not run.")
                turns.append((float(answer), seconds(launch), seconds_with_nan(launch)))
            theirs, ours, with_nan = np.median(turns, axis=0) * 1e3
            met &= ours <= SLOWDOWN * theirs
            print(f"{name:20}{theirs:7.1f} ms{ours:8.1f} ms{ours / theirs:9.2f}x{with_nan:8.1f} ms")
    return met


def scaling():
    met = True
    print(f"{'':20}{'threads':>10}{'ns a thread':>13}{'working memory':>16}")
    for name in KERNELS:
        costs, peaks = [], []
        for threads in SIZES:
            launch = emulated(name, threads)
            cost = min(seconds(launch) for _ in range(7))  # a busy machine only adds to a time
            peak = peak_bytes(launch)
            costs.append(cost / threads)
            peaks.append(peak / threads)
            print(f"{name:20}{threads:10,}{costs[-1] * 1e9:13.0f}{peak / 2**20:12.1f} MiB")
        met &= costs[-1] <= DRIFT * costs[0] and peaks[-1] <= GROWTH * peaks[0]
    return met


def touch_bytes(count):
    kernel = gpulib.Kernel("__global__ void touch(char* x) { x[0] = threadIdx.x; }", "touch")
    kernel(1, 64, (gpulib.empty(count, "int8"),))
    gpulib.synchronize()


def shadow_limit():
    """A race is found at the limit of 2 GiB. With a larger array, the launch says why not."""
    count = 2**31 // 16  # a cell that several threads write takes 16 bytes
    within, past = gpulib.isolate(touch_bytes, count), gpulib.isolate(touch_bytes, count + 256)
    print(f"{count:,} bytes: {within.fault and within.fault.headline}\n256 more: {past}")
    found = within.fault is not None and within.fault.kind == "race"
    warned = any("not checked for races" in warning.message for warning in past.warnings)
    return found and warned and "race" not in past.checks


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("older", type=Path, help="a checkout of gpulib at a1a0c67")
    parser.add_argument("--no-numba", action="store_true", help="leave out the slowest part")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    checkout = options.older.resolve()
    if not (checkout / "gpulib" / "__init__.py").is_file():
        parser.error(f"{checkout} is not a checkout of gpulib.")
    if options.serve:
        return serve(checkout)
    parts = {"the older gpulib": lambda: beside_older(checkout), "scaling": scaling}
    parts["the shadow's limit"] = shadow_limit
    if not options.no_numba:
        parts["Numba"] = beside_numba
    missed = []
    for name, part in parts.items():
        if not part():
            missed.append(name)
        print(flush=True)
    print(f"Targets missed: {', '.join(missed)}." if missed else "All targets met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
