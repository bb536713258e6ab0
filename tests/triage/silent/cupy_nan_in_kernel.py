"""nan in `normalise`: a row of zeros comes in the seventh step."""

import cupy

SOURCE = """
extern "C" __global__ void normalise(float* out, const float* x) {
    float sum = 0;
    for (int i = 0; i < 8; i++) sum += x[blockIdx.x * 8 + i];
    out[blockIdx.x * 8 + threadIdx.x] = x[blockIdx.x * 8 + threadIdx.x] / sum;  // at fault
}
"""
normalise = cupy.RawKernel(SOURCE, "normalise")
total = cupy.zeros((40, 8), "f4")
for step in range(9):
    x, out = cupy.ones((40, 8), "f4"), cupy.empty((40, 8), "f4")
    x[23] = step != 6
    normalise((40,), (8,), (out, x))  # culprit
    total += out
assert cupy.isfinite(total).all()
