"""exception in `shift`: a Python float is 8 bytes, and the kernel reads 4 of them."""

import cupy

SOURCE = 'extern "C" __global__ void shift(float* x, float by) { x[threadIdx.x] += by; }'
x = cupy.zeros(8, "f4")
cupy.RawModule(code=SOURCE).get_function("shift")((1,), (8,), (x, 1.5))  # culprit
print(x)
