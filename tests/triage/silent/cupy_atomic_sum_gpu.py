"""nondeterminism in `add`: blocks add floats in any order. It says: a copy on the emulator"""

import cupy
import numpy as np

SOURCE = """
extern "C" __global__ void add(const float* x, float* y) {
    atomicAdd(y + threadIdx.x, x[blockIdx.x * 32 + threadIdx.x]);  // at fault
}
"""
add = cupy.RawKernel(SOURCE, "add")
x = cupy.asarray(np.random.default_rng(0).standard_normal(512 * 32, dtype="f4"))
sums = set()
for _ in range(10):
    y = cupy.zeros(32, "f4")
    add((512,), (32,), (x, y))  # culprit
    sums.add(y.get().tobytes())
assert len(sums) == 1
