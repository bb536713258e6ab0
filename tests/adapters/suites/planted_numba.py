"""Each test has one bug, on the line that a comment marks with the test's name. None waits.

PYTEST_DONT_REWRITE, since Numba cannot compile an `assert` that pytest has rewritten.
"""

import math

import numpy as np
from numba import cuda, float32, vectorize


@cuda.jit(device=True)
def right_of(x, i):
    return x[i + 1]  # illegal_address


def ones(size, dtype=np.float32):
    return cuda.to_device(np.ones(size, dtype))


def test_illegal_address():
    @cuda.jit
    def shift(x, y):
        y[cuda.grid(1)] = right_of(x, cuda.grid(1))

    shift[1, 32](ones(32), ones(32))


def test_misaligned_address():
    @cuda.jit
    def unpack(packet, y):
        y[0] = packet[1:5].view(np.float32)[0]  # misaligned_address

    unpack[1, 1](ones(8, np.uint8), ones(1))


def test_device_assert():
    @cuda.jit(debug=True, opt=False)
    def check(labels):
        assert labels[0] < 1, "label out of range"  # device_assert

    check[1, 1](ones(1, np.int32))


def test_race():
    @cuda.jit
    def mirror(x):
        staged, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        staged[t] = x[t]  # race
        x[t] = staged[63 - t]

    mirror[1, 64](cuda.to_device(np.arange(64, dtype=np.float32)))


def test_uninitialized_read():
    @cuda.jit
    def accumulate(x, total):
        total[0] += x[0]  # uninitialized_read

    accumulate[1, 1](ones(1), cuda.device_array(1, np.float32))


def test_partial_warp():
    @cuda.jit
    def neighbour(x):
        t = cuda.threadIdx.x
        if t < 16:
            x[t] = cuda.shfl_down_sync(0xFFFF, x[t], 8)  # partial_warp

    neighbour[1, 32](ones(32))


def test_deadlock():
    @cuda.jit
    def stage(x):
        t = cuda.threadIdx.x
        if t < 32:
            cuda.syncthreads()  # deadlock
            x[t] = 1
        else:
            x[t] += 2

    stage[1, 64](ones(64))


def test_nan():
    @cuda.jit
    def deviation(x):
        root = math.sqrt(x[0] - x[1] - x[2])  # nan
        x[0] = root

    deviation[1, 1](ones(3))


def test_nan_in_a_ufunc():
    @vectorize(["float32(float32)"], target="cuda")
    def root(x):
        return math.sqrt(x)  # nan_in_a_ufunc

    root(-np.ones(4, np.float32))
