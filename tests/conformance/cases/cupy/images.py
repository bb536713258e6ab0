"""Filters, histograms and compiler flags, as image-processing code uses them."""

import cupy as cp
import numpy as np
from cupyx.scipy import ndimage


def x(*shape, dtype="float32"):
    return cp.asarray(h(*shape, dtype=dtype))


def h(*shape, dtype="float32"):
    return (4 + 3 * np.sin(np.arange(np.prod(shape, dtype=int)))).reshape(shape).astype(dtype)


def raw(parameters, body, *args, **options):
    code = f'extern "C" __global__ void k({parameters}) {{ {body}; }}'
    cp.RawKernel(code, "k", **options)((1,), (1,), args)
    return args[0]


cp.histogram(x(8), [0, 4, 8], weights=x(8))
ndimage.gaussian_filter(x(4, 4, dtype="float16"), 1)
ndimage.convolve(x(3, 3), h(3, 3))
ndimage.binary_dilation(x(4, 4) > 6.5, iterations=2)
ndimage.generic_filter(x(4), np.max, 3)
raw("float* y", "y[0] = 1", cp.zeros(1, "f4"), options=("-arch=sm_70",))
