"""outside_view in `copy`: the kernel ignores a view's strides. It says: `x` is transposed"""

import cupy

SOURCE = """
extern "C" __global__ void copy(float* to, const float* x) { to[threadIdx.x] = x[threadIdx.x]; }
"""
x, out = cupy.arange(64, dtype="f4").reshape(8, 8), cupy.zeros((8, 8), "f4")
cupy.RawKernel(SOURCE, "copy")((1,), (64,), (out, x.T))  # culprit
assert (out == x.T).all()
