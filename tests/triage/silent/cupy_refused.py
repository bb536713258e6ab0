"""exception: the launch asks for too much shared memory. It says: 50,176"""

import cupy

SOURCE = """
extern "C" __global__ void tile(float* out) {
    extern __shared__ float rest[];
    __shared__ float head[256];
    head[threadIdx.x] = rest[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = head[255 - threadIdx.x] + rest[255 - threadIdx.x];
}
"""
tile = cupy.RawKernel(SOURCE, "tile")
tile((1,), (256,), (cupy.zeros(256, "f4"),), shared_mem=49152)  # culprit
