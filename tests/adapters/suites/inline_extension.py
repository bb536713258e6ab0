"""A `load_inline` extension. Each kernel is right, but has a bug if its last argument is true."""

from functools import cache

from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <ATen/core/TensorBase.h>
#include <c10/cuda/CUDAStream.h>

__global__ void shift(const float* x, float* y, int n, bool bug) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[bug ? i + (1 << 28) * (i == 99) : (i + 1) % n];  // illegal_address
}

__global__ void copy_by_fours(const float* x, float* y, int n, bool bug) {
    int i = 4 * threadIdx.x;
    if (i + 4 < n) *(float4*)(y + i) = *(const float4*)(x + i + bug);  // misaligned_address
}

__global__ void positive(const float* x, float* y, int n, bool bug) {
    if (threadIdx.x >= n) return;
    CUDA_KERNEL_ASSERT(x[threadIdx.x] > (bug ? 1 : 0));  // device_assert
    y[threadIdx.x] = x[threadIdx.x];
}

__global__ void reverse(const float* x, float* y, int n, bool bug) {
    __shared__ float tile[128];
    int i = threadIdx.x;
    if (i < n) tile[i] = x[i];
    if (!bug) __syncthreads();
    if (i < n) y[i] = tile[n - 1 - i];  // race
}

__global__ void total(const float* x, float* y, int n, bool bug) {
    __shared__ float sum;
    if (threadIdx.x == 0 && !bug) sum = 0;
    __syncthreads();
    if (threadIdx.x < n) atomicAdd(&sum, x[threadIdx.x]);  // uninitialized_read
    __syncthreads();
    if (threadIdx.x < n) y[threadIdx.x] = sum;
}

__global__ void neighbour(const float* x, float* y, int n, bool bug) {
    int i = threadIdx.x;
    if (bug && i >= n - 1) return;
    float other = __shfl_xor_sync(~0u, i < n ? x[i] : 0, 1);  // partial_warp
    if (i < n) y[i] = other;
}

__global__ void logarithm(const float* x, float* y, int n, bool bug) {
    if (threadIdx.x < n) y[threadIdx.x] = logf(x[threadIdx.x] - 2 * bug);  // nan
}

__global__ void quotient(const float* x, float* y, int n, bool bug) {
    if (threadIdx.x < n) y[threadIdx.x] = 1000 / (int(x[threadIdx.x]) - bug);  // division_by_zero
}

__global__ void wait_twice(const float* x, float* y, int n, bool bug) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
    if (threadIdx.x < 64 || !bug) asm volatile("bar.sync 1, 128;");  // deadlock
    __syncthreads();
}

void launch(const std::string& name, const at::TensorBase& x, const at::TensorBase& y, bool bug) {
    TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
    float *from = x.data_ptr<float>(), *to = y.data_ptr<float>();
    int n = x.numel();
    auto stream = c10::cuda::getCurrentCUDAStream();
#define TRY(kernel) if (name == #kernel) kernel<<<1, 128, 0, stream>>>(from, to, n, bug)
    TRY(shift); TRY(copy_by_fours); TRY(positive); TRY(reverse); TRY(total); TRY(neighbour);
    TRY(logarithm); TRY(quotient); TRY(wait_twice);
    if (name == "wide") shift<<<1, bug ? 2048 : 1024>>>(from, to, n, false);  // launch_error
    if (name == "copy")
        cudaMemcpy(to, from, 4 * (n + bug), cudaMemcpyDefault);  // illegal_address_in_a_copy
}
"""

CPP = """
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/utils/pybind.h>

void launch(const std::string& name, const at::TensorBase& x, const at::TensorBase& y, bool bug);

at::Tensor run(const std::string& name, const at::Tensor& x, bool bug) {
    at::Tensor y = at::zeros_like(x);
    launch(name, x, y, bug);
    return y;
}
"""


@cache
def extension():
    # PyTorch's usual headers would take three times as long to compile.
    options = {"no_implicit_headers": True, "with_pytorch_error_handling": False}
    return load_inline("small_kernels", CPP, CUDA, functions=["run"], **options)
