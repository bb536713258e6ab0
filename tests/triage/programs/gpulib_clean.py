"""clean"""

import numpy as np

import gpulib

SOURCE = "__global__ void twice(float* x, int n) { if (threadIdx.x < n) x[threadIdx.x] *= 2; }"
x = gpulib.asarray(np.ones(100, "f4"))
for _ in range(3):
    gpulib.Kernel(SOURCE, "twice")(1, 128, (x, 100))
assert (x + 1).get().sum() == 900
