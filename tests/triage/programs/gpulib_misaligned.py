"""misaligned_address in `copy4<float4>`: a view starts between two vectors."""

import numpy as np

import gpulib

SOURCE = """
template <class T> __global__ void copy4(T* to, const T* from) {
    to[threadIdx.x] = from[threadIdx.x];
}
"""
copy = gpulib.Kernel(SOURCE, "copy4<float4>")
x = gpulib.asarray(np.arange(512, dtype="f4"))
for start in (128, 256, 257):
    copy(1, 16, (x, x[start:]))  # culprit
print(x.get())
