"""illegal_address in `gather`: thousands of launches pass before anything waits."""

import numpy as np

import gpulib

SOURCE = """
__global__ void gather(float* out, const float* table, const int* index) {
    out[threadIdx.x] = table[index[threadIdx.x]];
}
__global__ void bump(float* x) { x[threadIdx.x] += 1; }
"""
gather, bump = gpulib.Kernel(SOURCE, "gather"), gpulib.Kernel(SOURCE, "bump")
x, table = gpulib.asarray(np.zeros(32, "f4")), gpulib.asarray(np.arange(64, dtype="f4"))
good, bad = (gpulib.asarray(np.arange(32, dtype="i4") * step) for step in (2, 2**25))
bump(1, 32, (x,))
gather(1, 32, (x, table, good))
gather(1, 32, (x, table, bad))  # culprit
for _ in range(3000):
    gather(1, 32, (x, table, good))
    bump(1, 32, (x,))
print(x.get())
