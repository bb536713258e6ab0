"""illegal_address in `smooth`: the last thread reads past the end."""

import numpy as np
from numba import cuda


@cuda.jit
def smooth(out, x):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = x[i] + x[i + 1]  # at fault


x = cuda.to_device(np.ones(100, "f4"))
smooth[4, 32](cuda.device_array_like(x), x)  # culprit
cuda.synchronize()
