"""exception: the program goes on without its launch. It says: the driver refused a launch"""

import contextlib

import cupy

fill = cupy.RawKernel('extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }', "fill")
x = cupy.zeros(2048, "f4")
with contextlib.suppress(Exception):
    fill((1,), (2048,), (x,))
assert x.get().all()  # culprit
