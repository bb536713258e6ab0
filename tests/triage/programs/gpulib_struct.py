"""illegal_address in `add_bias`: a struct holds a host pointer, and nothing ever waits."""

import numpy as np

import gpulib

SOURCE = """
struct Layer { float* out; const float* bias; int n; };
__global__ void add_bias(Layer layer) {
    if (threadIdx.x < layer.n) layer.out[threadIdx.x] += layer.bias[threadIdx.x];
}
"""
LAYER = np.dtype([("out", "u8"), ("bias", "u8"), ("n", "i4")], align=True)
out, bias = gpulib.asarray(np.ones(8, "f4")), np.ones(8, "f4")
layer = np.array((out.ptr, bias.ctypes.data, 8), LAYER)[()]
gpulib.Kernel(SOURCE, "add_bias")(1, 32, (layer,))  # culprit
