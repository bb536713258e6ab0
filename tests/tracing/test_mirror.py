"""Tracing in a process whose back end is not the tracing emulator. These run on both back ends."""

import numpy as np
import pytest

import gpulib
from gpulib.faults import CheckOptions
from gpulib.tracing.launch import trace_elsewhere

SOURCE = """__constant__ float factor;
__device__ int launches;
extern "C" __global__ void k(const float* x, float* y, long long by) {
  int i = threadIdx.x;
  y[i + by] = factor * x[i];
  if (!i) launches++;
}"""


def trace(kernel, *launch):
    if gpulib.backend_name() == "cuda":
        return gpulib.trace(kernel, *launch)
    return trace_elsewhere(lambda: kernel(*launch), launch[2], None, CheckOptions())


def test_arrays_and_variables_are_copied_there_and_back():
    module = gpulib.Module(SOURCE)
    module.get_global("factor")[...] = 3
    whole = gpulib.asarray(np.arange(12, dtype="f4"))
    x, y = whole[1:5], whole[6:]
    found = trace(module.get_function("k"), 1, 4, (x, y, 2))
    assert found.fault is None and found.writer(y, 5).value == 12
    assert repr(found.thread(0, 1)[-1].variables) == "{'x': &x[0], 'y': &y[0], 'by': 2, 'i': 1}"
    assert whole.get().tolist() == [*range(8), 3, 6, 9, 12]
    assert module.get_global("launches").get() == 1


def test_a_fault_does_not_reach_the_back_end():
    x, y = gpulib.ones(4, "float32"), gpulib.zeros(4, "float32")
    found = trace(gpulib.Kernel(SOURCE, "k"), 1, 4, (x, y, 1 << 30))
    assert (found.fault.kind, found.fault.argument) == ("illegal_address", "y")
    assert (x + 1).get().tolist() == [2] * 4


@pytest.mark.gpu
def test_cupys_arrays_are_copied_and_its_kernels_are_refused():
    import cupy

    kernel = gpulib.Kernel("__global__ void k(int* y) { y[threadIdx.x] += 5; }", "k")
    y = cupy.arange(8, dtype="i4")
    assert gpulib.trace(kernel, 1, 3, (y[2:],)).writer("y", 1).value == 8
    assert y.tolist() == [0, 1, 7, 8, 9, 5, 6, 7]
    with pytest.raises(gpulib.BackendError, match="--backend cpu"):
        gpulib.trace(cupy.RawKernel(SOURCE, "k"), (1,), (1,), (y, y, 0))
