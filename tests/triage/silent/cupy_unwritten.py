"""uninitialized_read in `accumulate`: the sum starts from `empty`, which often holds zeros."""

import cupy

SOURCE = """
extern "C" __global__ void accumulate(float* total, const float* x) {
    total[threadIdx.x] += x[threadIdx.x];  // at fault
}
"""
total, x = cupy.empty(64, "f4"), cupy.ones(64, "f4")
cupy.RawKernel(SOURCE, "accumulate")((1,), (64,), (total, x))  # culprit
print(total.sum())
