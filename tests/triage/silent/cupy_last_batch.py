"""illegal_address in `halve`: only the odd last batch overruns, by less than a guard can see."""

import cupy

SOURCE = """
extern "C" __global__ void halve(float* x, int n) {
    int i = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i < n) x[i] = x[i] + x[i + 1];  // at fault
}
"""
halve = cupy.RawKernel(SOURCE, "halve")
for n in [512] * 5 + [37]:
    halve((-(-n // 64),), (32,), (cupy.ones(n, "f4"), n))  # culprit
