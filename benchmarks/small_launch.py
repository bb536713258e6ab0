"""What the emulator adds to a small launch that is repeated, through each library.

    gpulib run benchmarks/small_launch.py [Kernel] [CuPy] [Triton] [Numba] [extension]

A library's own cost is that of the same call with its last step, the launch itself, left out. For
CuPy, whose own code is not here, it is taken to be 0. Times are CPU microseconds, the least of many
rounds. It exits with 1 if a result is wrong or the target is missed.
"""

import sys
import time
from contextlib import nullcontext
from unittest import mock

import numpy as np

import gpulib

TARGET = 80  # µs
LAUNCHES, ROUNDS = 100, 40

SOURCE = """extern "C" __global__ void add(float* y, const float* x, float a, int n) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}"""
HOST = """
void run(long y, long x, bool launches) {
    if (launches) add<<<1, 32>>>((float*)y, (float*)x, 2, 32);
}"""


def nothing(*args, **options):
    pass


# Each gives a function that adds 2 to an array of ones, the same without its launch, and the array.


def without(name, launch):
    return mock.patch(name, nothing), launch


def through_kernel():
    kernel, y, x = gpulib.Kernel(SOURCE, "add"), *(gpulib.ones(32, "float32") for _ in "yx")

    def launch():
        kernel((1,), (32,), (y, x, 2.0, 32))

    return launch, without("gpulib.runtime.kernel.start", launch), y.get


def through_cupy():
    import cupy

    kernel, y, x = cupy.RawKernel(SOURCE, "add"), *(cupy.ones(32, "float32") for _ in "yx")
    args = y, x, np.float32(2), 32
    return lambda: kernel((1,), (32,), args), (nullcontext(), nothing), y.get


def through_triton():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def add(y, x, a, n):
        at = tl.arange(0, 32)
        tl.store(y + at, tl.load(y + at, at < n) + a * tl.load(x + at, at < n), at < n)

    y, x = (torch.ones(32, device="cuda") for _ in "yx")

    def launch():
        add[(1,)](y, x, 2.0, 32, num_warps=1)

    return launch, without("gpulib.adapters.triton.Launcher.__call__", launch), y.cpu


def through_numba():
    from numba import cuda

    @cuda.jit
    def add(y, x, a, n):
        if cuda.threadIdx.x < n:
            y[cuda.threadIdx.x] += a * x[cuda.threadIdx.x]

    y, x = (cuda.to_device(np.ones(32, np.float32)) for _ in "yx")

    def launch():
        add[1, 32](y, x, 2.0, 32)

    return launch, without("numba.cuda.dispatcher._Kernel.launch", launch), y.copy_to_host


def through_extension():
    import torch
    from torch.utils.cpp_extension import load_inline

    binding = """#include <pybind11/pybind11.h>
    void run(long, long, bool);
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", run); }"""
    run = load_inline("small_launch", binding, SOURCE + HOST, no_implicit_headers=True).run
    y, x = (torch.ones(32, device="cuda") for _ in "yx")

    def launch(launches=True):
        run(y.data_ptr(), x.data_ptr(), launches)

    return launch, (nullcontext(), lambda: launch(False)), y.cpu


WAYS = {
    "Kernel": through_kernel,
    "CuPy": through_cupy,
    "Triton": through_triton,
    "Numba": through_numba,
    "extension": through_extension,
}


def microseconds(launch):
    launch()
    rounds = []
    for _ in range(ROUNDS):
        start = time.thread_time()
        for _ in range(LAUNCHES):
            launch()
        rounds.append(time.thread_time() - start)
    return min(rounds) / LAUNCHES * 1e6


def main():
    print(f"{'':12}{'in all':>8}{'own':>8}{'added':>8}")
    added = []
    for name in sys.argv[1:] or WAYS:
        launch, (stubbed, call_only), result = WAYS[name]()
        whole = microseconds(launch)
        with stubbed:
            own = microseconds(call_only)
        assert (np.asarray(result()) == 1 + 2 * (LAUNCHES * ROUNDS + 1)).all(), name
        added.append(whole - own)
        print(f"{name:12}{whole:8.0f}{own:8.0f}{whole - own:8.0f}", flush=True)
    return max(added) > TARGET


if __name__ == "__main__":
    sys.exit(main())
