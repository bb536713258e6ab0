"""illegal_address in `shift`: one element past the end, which a GPU sees only when guarded."""

import numpy as np

import gpulib

SOURCE = """
__global__ void shift(float* out, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i + 1];
}
"""
x, out = (gpulib.asarray(np.arange(1000, dtype="f4")) for _ in range(2))
gpulib.Kernel(SOURCE, "shift")(8, 128, (out, x, 1000))  # culprit
print(out.get()[0])
