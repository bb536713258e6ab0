"""illegal_address in `pick`: on a GPU, only the assertion that follows from it shows."""

import cupy

SOURCE = """
extern "C" __global__ void pick(const int* labels, int* counts, int n) {
    if (threadIdx.x > n) return;
    int label = labels[threadIdx.x];  // at fault
    assert(label >= 1 && label <= 3);
    atomicAdd(counts + label - 1, 1);
}"""
labels, counts = cupy.ones(21, "i4"), cupy.zeros(3, "i4")  # guarded memory pads 84 bytes to 96
cupy.RawKernel(SOURCE, "pick")((1,), (32,), (labels, counts, cupy.int32(21)))  # culprit
print(counts.get())
