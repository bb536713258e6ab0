"""exception in `scale`: a GPU's driver refuses the launch, or crashes in it."""

import cupy

scale = cupy.RawKernel(
    'extern "C" __global__ void scale(float* x, float* by) { *x *= *by; }', "scale"
)
x = cupy.ones(1, "f4")
scale((1,), (1,), (x,))  # culprit
print(x.get())
