"""The cost of a checked launch, beside a bare `cupy.RawKernel` launch. Needs a GPU.

python benchmarks/launch.py
"""

import statistics
import sys
import time

import cupy
import numpy as np

import gpulib

SOURCE = """extern "C" __global__ void axpy(float* y, const float* x, float a, int n) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}"""
LAUNCHES, ROUNDS = 2000, 15


def measure() -> dict[str, float]:
    """Median microseconds a launch, with the contenders taking turns."""
    raw, checked = cupy.RawKernel(SOURCE, "axpy"), gpulib.Kernel(SOURCE, "axpy")
    theirs = [cupy.ones(32, "float32") for _ in range(2)]
    ours = [gpulib.ones(32, "float32") for _ in range(2)]
    contenders = {
        "RawKernel": (raw, (*theirs, np.float32(2), np.int32(32))),
        "Kernel, CuPy arrays": (checked, (*theirs, 2.0, 32)),
        "Kernel, CuPy arrays, NumPy scalars": (checked, (*theirs, np.float32(2), np.int32(32))),
        "Kernel, gpulib arrays": (checked, (*ours, 2.0, 32)),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, (kernel, args) in contenders.items():
            start = time.perf_counter()
            for _ in range(LAUNCHES):
                kernel((1,), (32,), args)
            gpulib.synchronize()
            times[name].append((time.perf_counter() - start) / LAUNCHES * 1e6)
    assert ours[0].get()[0] == 1 + 2 * LAUNCHES * ROUNDS
    return {name: statistics.median(values) for name, values in times.items()}


def report(title: str, times: dict[str, float]) -> float:
    print(title)
    for name, micros in times.items():
        print(f"  {name:36} {micros:6.2f} µs  {micros / times['RawKernel']:.2f} ×")
    return max(times.values()) / times["RawKernel"]


if __name__ == "__main__":
    worst = report("checked (target: at most 2 ×)", measure())
    report("checked and marked for blame, as in a worker", gpulib.isolate(measure).value)
    sys.exit(worst > 2)
