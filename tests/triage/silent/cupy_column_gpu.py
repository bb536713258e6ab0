"""outside_view in `take`: it reads a column as if it were a row. It says: strides"""

import cupy

SOURCE = """
extern "C" __global__ void take(const float* x, float* y) {
    y[threadIdx.x] = x[threadIdx.x];  // at fault
}
"""
column, y = cupy.arange(64, dtype="f4").reshape(8, 8)[:, 0], cupy.zeros(8, "f4")
cupy.RawKernel(SOURCE, "take")((1,), (8,), (column, y))  # culprit
assert (y == column).all()
