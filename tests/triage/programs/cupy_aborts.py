"""illegal_address in `clear`: the program dies before it can say anything."""

import os

import cupy

clear = cupy.RawKernel('extern "C" __global__ void clear(float* x) { *x = 0; }', "clear")
clear((1,), (1,), (cupy.zeros(1, "f4"),))
clear((1,), (1,), (cupy.uint64(0),))  # culprit
try:
    cupy.cuda.Device().synchronize()
except cupy.cuda.runtime.CUDARuntimeError:
    os.abort()
