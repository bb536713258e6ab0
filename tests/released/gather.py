"""Each release's `triage` folder is what it wrote for this program."""

import numpy as np

import gpulib

SOURCE = """__global__ void gather(const float* x, const int* at, float* y) {
    y[threadIdx.x] = x[at[threadIdx.x]];
}"""
at = np.random.default_rng(0).permutation(101).astype("int32")
x, y = gpulib.asarray(np.random.default_rng(1).random(100, "float32")), gpulib.empty(101, "float32")
gpulib.Kernel(SOURCE, "gather")((1,), (101,), (x, gpulib.asarray(at), y))
y.get()
