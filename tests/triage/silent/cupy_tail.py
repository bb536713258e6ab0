"""exception: the grid is rounded down. It says: warning: uninitialized_read"""

import cupy

SOURCE = """
extern "C" __global__ void one(float* y) { y[blockIdx.x * 32 + threadIdx.x] = 1; }
"""
y = cupy.empty(40, "f4")
cupy.RawKernel(SOURCE, "one")((40 // 32,), (32,), (y,))
assert (y.get() == 1).all()  # culprit
