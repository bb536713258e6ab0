"""A plain CuPy test. With `pytest --gpulib` it needs no GPU, and every access is checked."""

import cupy

SOURCE = r"""
extern "C" __global__ void scale(float* x, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= factor;
}
"""


def test_a_size_that_is_no_multiple_of_the_block():
    x = cupy.ones(100, "float32")
    cupy.RawKernel(SOURCE, "scale")((4,), (32,), (x, cupy.float32(3), cupy.int32(100)))
    assert x.get().tolist() == [3] * 100
