"""device_assert in `pick`: the program swallows the error and exits with status 0."""

import sys

import numpy as np

import gpulib

SOURCE = """
__global__ void pick(int* counts, const int* labels, int classes) {
    int label = labels[blockIdx.x * blockDim.x + threadIdx.x];
    assert(label < classes);
    atomicAdd(counts + label, 1);
}
"""
labels = np.arange(256, dtype="i4") % 10
labels[70] = 10
counts = gpulib.asarray(np.zeros(10, "i4"))
try:
    gpulib.Kernel(SOURCE, "pick")(8, 32, (counts, gpulib.asarray(labels), 10))  # culprit
    counts.get()
except Exception:
    sys.exit(0)
