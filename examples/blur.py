"""Plain CuPy, with a bug that a GPU does not notice: the last thread reads past the end of `x`."""

import cupy

SOURCE = r"""
extern "C" __global__ void blur(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = (x[i] + x[i + 1]) / 2;
}
"""

x, y = cupy.ones(100, "float32"), cupy.empty(100, "float32")
cupy.RawKernel(SOURCE, "blur")((4,), (32,), (x, y, cupy.int32(100)))
print(y.get()[:4])
