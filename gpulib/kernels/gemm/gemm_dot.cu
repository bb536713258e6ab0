// Small and skinny products, one dot product at a time.
#include "gemm.cuh"

// A thread for each element of c: for short k.
template <class In, class Sum, class Out, Activation F>
__global__ void gemm_by_thread(const In* a, const In* b, const Out* bias, Out* c, Product p) {
  long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (index >= p.m * p.n) return;
  long long row = (unsigned long long)index / p.n, column = index - row * p.n;
  a += row * p.a_line;
  b += column * p.b_line;
  Sum sum = 0;
#pragma unroll 1
  for (int left = p.k; left > 0; --left, a += p.a_step, b += p.b_step) sum += Sum(*a) * Sum(*b);
  if (bias) sum += Sum(bias[column * p.bias_step]);
  c[index] = Out(activate<F>(sum));
}

template <class Sum>
__device__ Sum warp_sum(Sum x) {
#pragma unroll
  for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

// A block of whole warps for each element of c: for long k.
template <class In, class Sum, class Out, Activation F>
__global__ void gemm_by_block(const In* a, const In* b, const Out* bias, Out* c, Product p) {
  __shared__ Sum warps[32];
  unsigned row = blockIdx.x / unsigned(p.n), column = blockIdx.x - row * unsigned(p.n);
  long long first = blockIdx.y * p.k_part, end = min(first + p.k_part, p.k);
  a += row * p.a_line;
  b += column * p.b_line;
  Sum sum = 0;
#pragma unroll 1
  for (long long i = first + threadIdx.x; i < end; i += blockDim.x)
    sum += Sum(a[i * p.a_step]) * Sum(b[i * p.b_step]);
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = warp_sum(threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : Sum(0));
  if (threadIdx.x) return;
  if (bias) sum += Sum(bias[column * p.bias_step]);
  c[blockIdx.y * (long long)gridDim.x + blockIdx.x] = Out(activate<F>(sum));
}

// Add up the partial products of a product that was split along k.
template <class Sum, class Out, Activation F>
__global__ void gemm_combine(const Sum* parts, const Out* bias, Out* c, Product p) {
  long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x, size = p.m * p.n;
  if (index >= size) return;
  int count = (p.k + p.k_part - 1) / p.k_part;
  Sum sum = 0;
#pragma unroll 8
  for (int part = 0; part < count; ++part) sum += parts[part * size + index];
  c[index] = Out(activate<F>(sum + bias_at<Sum>(bias, index % p.n, p)));
}
