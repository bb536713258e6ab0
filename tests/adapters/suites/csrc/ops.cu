// Operators as a library would write them, registered with TORCH_LIBRARY.
#include <ATen/AccumulateType.h>
#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include <ATen/cuda/Atomic.cuh>

#include "reduce.cuh"

using at::Tensor;

namespace {
constexpr int THREADS = FUSED_THREADS;  // from the build
__constant__ float taps[3];

int blocks_for(int64_t n) { return (n + THREADS - 1) / THREADS; }

template <typename T>
__global__ void rms_norm_kernel(const T* x, const T* weight, T* y, int width, float eps) {
  using Wide = at::acc_type<T, true>;
  const T* row = x + blockIdx.x * width;
  Wide sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += Wide(row[i]) * Wide(row[i]);
  Wide scale = rsqrt(block_reduce(sum, Add()) / width + eps);
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    y[blockIdx.x * width + i] = T(Wide(row[i]) * scale * Wide(weight[i]));
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  TORCH_CHECK(weight.is_cuda(), "weight must be a CUDA tensor");
  const c10::cuda::CUDAGuard guard(x.device());
  Tensor dense = x.contiguous(), y = at::empty_like(dense);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "rms_norm", [&] {
    rms_norm_kernel<<<x.size(0), THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
        dense.data_ptr<scalar_t>(), weight.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.size(1), eps);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

__global__ void softmax_kernel(const float* x, float* y, int width) {
  extern __shared__ float row[];
  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    top = fmaxf(top, row[i] = x[blockIdx.x * width + i]);
  top = block_reduce(top, Larger());
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += row[i] = __expf(row[i] - top);
  sum = block_reduce(sum, Add());
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[blockIdx.x * width + i] = row[i] / sum;
}

Tensor softmax(const Tensor& x) {
  Tensor y = at::empty_like(x);
  int bytes = x.size(1) * sizeof(float);
  if (bytes > at::cuda::getCurrentDeviceProperties()->sharedMemPerBlock / 2)
    AT_CUDA_CHECK(cudaFuncSetAttribute(softmax_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  softmax_kernel<<<x.size(0), THREADS, bytes, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

template <typename T>
using Matrix = at::PackedTensorAccessor32<T, 2, at::RestrictPtrTraits>;

__global__ void matmul_kernel(Matrix<float> a, Matrix<float> b, Matrix<float> c) {
  __shared__ float left[16][16], right[16][16];
  int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
  float sum = 0;
  for (int start = 0; start < a.size(1); start += 16) {
    int across = start + threadIdx.x, down = start + threadIdx.y;
    left[threadIdx.y][threadIdx.x] = row < a.size(0) && across < a.size(1) ? a[row][across] : 0;
    right[threadIdx.y][threadIdx.x] = down < b.size(0) && column < b.size(1) ? b[down][column] : 0;
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[threadIdx.y][k] * right[k][threadIdx.x];
    __syncthreads();
  }
  if (row < c.size(0) && column < c.size(1)) c[row][column] = sum;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  Tensor c = at::empty({a.size(0), b.size(1)}, a.options());
  auto matrix = [](const Tensor& t) { return t.packed_accessor32<float, 2, at::RestrictPtrTraits>(); };
  dim3 grid((c.size(1) + 15) / 16, (c.size(0) + 15) / 16);
  matmul_kernel<<<grid, dim3(16, 16), 0, at::cuda::getCurrentCUDAStream()>>>(matrix(a), matrix(b), matrix(c));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return c;
}

template <typename T>
__global__ void scatter_add_kernel(T* out, const int64_t* index, const T* x, int n, int bins) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    CUDA_KERNEL_ASSERT(index[i] >= 0 && index[i] < bins);
    gpuAtomicAdd(out + index[i], x[i]);
  }
}

void scatter_add_(Tensor& out, const Tensor& index, const Tensor& x) {
  const c10::cuda::OptionalCUDAGuard guard(out.device());
  int blocks = std::min(blocks_for(x.numel()), at::cuda::getCurrentDeviceProperties()->multiProcessorCount);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "scatter_add_", [&] {
    scatter_add_kernel<<<blocks, THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
        out.data_ptr<scalar_t>(), index.data_ptr<int64_t>(), x.data_ptr<scalar_t>(), x.numel(), out.numel());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

__global__ void filter_kernel(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = taps[0] * x[i] + taps[1] * x[i + 1] + taps[2] * x[i + 2];
}

// On a stream of its own, which waits for the caller's, and which the caller's then waits for.
Tensor filter(const Tensor& x, const Tensor& weights) {
  Tensor y = at::empty({x.numel() - 2}, x.options());
  auto callers = at::cuda::getCurrentCUDAStream(), own = at::cuda::getStreamFromPool();
  at::cuda::CUDAEvent ready, done;
  ready.record(callers);
  {
    c10::cuda::CUDAStreamGuard guard(own);
    auto stream = at::cuda::getCurrentCUDAStream();
    TORCH_CHECK(stream == own);
    ready.block(stream);
    C10_CUDA_CHECK(cudaMemcpyToSymbolAsync(taps, weights.data_ptr(), sizeof taps, 0, cudaMemcpyDefault, stream));
    filter_kernel<<<blocks_for(y.numel()), THREADS, 0, stream>>>(x.data_ptr<float>(), y.data_ptr<float>(), y.numel());
    done.record(stream);
  }
  done.block(callers);
  return y;
}

__global__ void count_kernel(const float* x, int n, int* count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int positive = __popc(__ballot_sync(~0u, i < n && x[i] > 0));
  if (threadIdx.x % 32 == 0) atomicAdd(count, positive);
}

int64_t count_positive(const Tensor& x) {
  auto stream = at::cuda::getCurrentCUDAStream();
  int *on_device, count;
  C10_CUDA_CHECK(cudaMalloc(&on_device, sizeof count));
  C10_CUDA_CHECK(cudaMemsetAsync(on_device, 0, sizeof count, stream));
  count_kernel<<<blocks_for(x.numel()), THREADS, 0, stream>>>(x.data_ptr<float>(), x.numel(), on_device);
  cudaError_t launched = cudaGetLastError();
  C10_CUDA_CHECK(cudaMemcpyAsync(&count, on_device, sizeof count, cudaMemcpyDeviceToHost, stream));
  stream.synchronize();
  C10_CUDA_CHECK(cudaFree(on_device));
  C10_CUDA_CHECK(launched);
  return count;
}

struct TensorList {
  float* data[4];
  int size[4];
};

__global__ void scale_all_kernel(TensorList list, float factor) {
  for (int i = threadIdx.x; i < list.size[blockIdx.x]; i += blockDim.x) list.data[blockIdx.x][i] *= factor;
}

void scale_all_(at::TensorList tensors, double factor) {
  TensorList list;
  for (int i = 0; i < tensors.size(); i++)
    list.data[i] = tensors[i].data_ptr<float>(), list.size[i] = tensors[i].numel();
  scale_all_kernel<<<tensors.size(), THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(list, factor);
}

int64_t current_stream() { return int64_t(at::cuda::getCurrentCUDAStream().stream()); }
}  // namespace

TORCH_LIBRARY(fused, m) {
  m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor");
  m.def("softmax(Tensor x) -> Tensor");
  m.def("matmul(Tensor a, Tensor b) -> Tensor");
  m.def("scatter_add_(Tensor(a!) out, Tensor index, Tensor x) -> ()");
  m.def("filter(Tensor x, Tensor weights) -> Tensor");
  m.def("count_positive(Tensor x) -> int");
  m.def("scale_all_(Tensor(a!)[] tensors, float factor) -> ()");
  m.def("current_stream", current_stream);
}

TORCH_LIBRARY_IMPL(fused, CUDA, m) {
  m.impl("rms_norm", rms_norm).impl("softmax", softmax).impl("matmul", matmul);
  m.impl("scatter_add_", scatter_add_).impl("filter", filter);
  m.impl("count_positive", count_positive).impl("scale_all_", scale_all_);
}
