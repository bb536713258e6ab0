"""illegal_address in `gather`: the emulator has no textures, so a core dump gives the line."""

import cupy

SOURCE = """
extern "C" __global__ void gather(float* x, long long at, unsigned long long picture) {
    float shade = picture ? tex1Dfetch<float>(picture, 0) : 1;
    x[blockIdx.x] = x[blockIdx.x == 3 ? at : 0] + shade;  // at fault
}"""
x = cupy.zeros(8, "float32")
cupy.RawKernel(SOURCE, "gather")((5,), (1,), (x, 1 << 36, 0))  # culprit
print(x.get())
