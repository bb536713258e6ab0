"""illegal_address in `fill`: an overrun inside CuPy's pool, silent until memory is guarded."""

import cupy

SOURCE = """
extern "C" __global__ void fill(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) x[i] = 1;
}
"""
x = cupy.zeros(1000, "f4")
cupy.RawKernel(SOURCE, "fill")((8,), (128,), (x, cupy.int32(x.size)))  # culprit
print(x.sum())
