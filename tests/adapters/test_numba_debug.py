"""What a Numba kernel's debug build tells: who took a `return`, and the variables' values."""

import math

import numpy as np
import pytest

import gpulib

pytest.importorskip("numba_cuda")


def reverse(style):
    from numba import cuda, float32

    def returning(x):
        staged, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        if t >= x.size:
            return
        staged[t] = x[t]
        cuda.syncthreads()
        x[t] = staged[x.size - 1 - t]

    def going_round(x):
        staged, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        if t < x.size:  # there is no return here
            staged[t] = x[t]
            cuda.syncthreads()
            x[t] = staged[x.size - 1 - t]

    def both(x):
        staged, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        if t >= 48:
            return
        if t < x.size:
            staged[t] = x[t]
            cuda.syncthreads()
            x[t] = staged[x.size - 1 - t]

    x = np.arange(40, dtype="f4")
    kernels = {kernel.__name__: kernel for kernel in (returning, going_round, both)}
    cuda.jit(kernels[style])[1, 64](x)
    return x.tolist()


def test_a_return_excuses_a_thread_from_a_barrier():
    outcome = gpulib.isolate(reverse, "returning", backend="cpu")
    assert outcome.fault is None and outcome.value == list(range(40))[::-1]


@pytest.mark.parametrize("style", ["going_round", "both"])
def test_going_round_it_does_not(style):
    fault = gpulib.isolate(reverse, style, backend="cpu").fault
    assert (fault.kind, fault.thread) == ("deadlock", (40, 0, 0))


def logarithm():
    from numba import cuda

    @cuda.jit
    def kernel(x, n, shifts):
        row, column = cuda.grid(2)
        total = 0
        n = n + 1
        for step in range(n):
            total += x[row, column] + step
        if shifts:
            total -= 2 * row + column
        result = math.log(total)
        x[row, column] = result

    kernel[1, (1, 3)](np.full((1, 3), 0.25), 1, True)


def test_the_variables_are_the_sources():
    fault = gpulib.isolate(logarithm, backend="cpu", nan=True).fault
    del fault.variables["x"]
    assert fault.variables == dict(n=2, shifts=True, row=0, column=2, total=-0.5, step=1)


def test_a_fault_in_shared_memory_has_its_variables():
    def overrun():
        from numba import cuda, int32

        @cuda.jit
        def shift(x):
            staged, t = cuda.shared.array(32, int32), cuda.threadIdx.x
            staged[t + 1] = x[t]
            cuda.syncthreads()
            x[t] = staged[t + 1]

        shift[1, 32](np.arange(32, dtype="i4"))

    fault = gpulib.isolate(overrun, backend="cpu").fault
    assert (fault.kind, fault.variables["t"]) == ("illegal_address", 31)
