"""clean"""

import cupy

SOURCE = """
__device__ unsigned finished;
extern "C" __global__ void total(float* out, float* parts, const float** rows) {
    if (threadIdx.x) return;
    parts[blockIdx.x] = rows[blockIdx.x % 2][blockIdx.x];
    __threadfence();
    if (atomicInc(&finished, gridDim.x - 1) != gridDim.x - 1) return;
    __threadfence();
    float sum = 0;
    for (int i = 0; i < gridDim.x; i++) sum += parts[i];
    *out = sum;
}
"""
total = cupy.RawKernel(SOURCE, "total")
rows = [cupy.full(100, value, "f4") for value in (1, 2)]
pointers = cupy.array([row.data.ptr for row in rows], "u8")
for _ in range(2):
    out = cupy.empty(1, "f4")
    total((100,), (256,), (out, cupy.empty(100, "f4"), pointers))
    assert out[0] == 150
