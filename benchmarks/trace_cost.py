"""What `gpulib.trace` costs on a tiled product of 256 blocks, beside its plain emulated run.

Run `python benchmarks/trace_cost.py`. It exits with 1 if a result is wrong or a target is missed.
Times are CPU seconds, the median of five, with compiling left out.
"""

import json
import os
import sys
import time

os.environ["GPULIB_BACKEND"] = "cpu"

import numpy as np

import gpulib

SLOWDOWN, NOTEBOOK_BYTES = 15, 1_000_000  # the targets

SOURCE = """
__global__ void product(const float* a, const float* b, float* out, int n, int depth) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
  float sum = 0;
  for (int start = 0; start < depth; start += TILE) {
    left[y][x] = a[row * depth + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < TILE; k++)
      sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  out[row * n + column] = sum;
}
"""


def timed(action):
    """The median time, and the last result."""
    action()
    times = []
    for _ in range(5):
        start = time.process_time()
        result = action()
        times.append(time.process_time() - start)
    return np.median(times), result


def measure(tile, depth):
    """Print a row, and say whether it meets the targets."""
    n, random = 16 * tile, np.random.default_rng(0)
    a, b = random.random((n, depth), np.float32), random.random((depth, n), np.float32)
    kernel, out = gpulib.Kernel(SOURCE, "product", (f"-DTILE={tile}",)), gpulib.empty((n, n), "f4")
    launch = (16, 16), (tile, tile), (gpulib.asarray(a), gpulib.asarray(b), out, n, depth)
    traced, trace = timed(lambda: gpulib.trace(kernel, *launch))
    np.testing.assert_allclose(out.get(), a @ b, rtol=1e-4)
    last = trace.thread(255, tile * tile - 1)[-1]
    np.testing.assert_allclose(last.variables["sum"], (a @ b)[-1, -1], rtol=1e-4)
    plain, _ = timed(lambda: kernel(*launch))
    drawn, html = timed(trace._repr_html_)
    size = len(
        json.dumps({"text/html": html.splitlines(True), "text/plain": repr(trace)}, indent=1)
    )
    print(
        f"{tile:4}{depth:7}{plain:8.3f} s{traced:8.3f} s{traced / plain:7.1f}x"
        f"{drawn:8.3f} s{size / 1e6:9.2f} MB",
        flush=True,
    )
    return traced <= SLOWDOWN * plain and size < NOTEBOOK_BYTES


def main():
    print(
        f"{'tile':4}{'depth':>7}{'plain':>10}{'traced':>10}{'ratio':>8}{'display':>10}{'output':>12}"
    )
    met = [measure(tile, depth) for tile, depth in ((16, 64), (16, 256), (8, 128), (32, 128))]
    print("\nAll targets met." if all(met) else "\nA target was missed.")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
