"""race in `rotate`: a barrier is missing, and the result is checked."""

import cupy

SOURCE = """
extern "C" __global__ void rotate(float* x) {
    __shared__ float staged[256];
    int i = blockIdx.x * 256 + threadIdx.x;
    staged[threadIdx.x] = x[i];  // at fault
    x[i] = staged[(threadIdx.x + 128) % 256];  // at fault
}
"""
x = cupy.arange(256 * 200, dtype="f4")
cupy.RawKernel(SOURCE, "rotate")((200,), (256,), (x,))  # culprit
print(x[:2])
