"""clean"""

import cupy

SOURCE = """
__constant__ int stride;
template <class T> __global__ void block_sums(T* sums, const T* x, int n) {
    __shared__ T part[128];
    int t = threadIdx.x, i = (blockIdx.x * 128 + t) / stride;
    part[t] = i < n ? x[i] : 0;
    for (int k = 64; k; k /= 2) {
        __syncthreads();
        if (t < k) part[t] += part[t + k];
    }
    if (t == 0) sums[blockIdx.x] = part[0];
}
"""
module = cupy.RawModule(code=SOURCE, name_expressions=["block_sums<float>"])
cupy.ndarray((), "i4", module.get_global("stride"))[...] = 1
x, sums = cupy.ones(30001, "f4"), cupy.empty(235, "f4")
for _ in range(5):
    module.get_function("block_sums<float>")((235,), (128,), (sums, x, x.size))
squares = cupy.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", "squares")
clip = cupy.ElementwiseKernel("T x, T top", "T y", "y = min(x, top)", "clip")
assert sums.sum() == squares(clip(x * 2, 1)) == 30001
assert clip(cupy.arange(12).reshape(3, 4).T, 5).max() == 5
