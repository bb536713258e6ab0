// Small and skinny products, one dot product at a time.
#include "gemm.cuh"

// A thread for each element of c: for short k, or very many elements.
template <class In, class Sum, class Out, Activation F>
__global__ void gemm_by_thread(const In* a, const In* b, const Out* bias, Out* c, Product p) {
  long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (index >= p.matrices * p.m * p.n) return;
  long long row = (unsigned long long)index / p.n, column = index - row * p.n;
  if (p.matrices > 1) {
    unsigned matrix = (unsigned long long)row / p.m;
    row -= matrix * p.m;
    seek(matrix, a, b, c, p);
  }
  a += row * p.a_line;
  b += column * p.b_line;
  Sum sum = 0;
#pragma unroll 1
  for (int left = p.k; left > 0; --left, a += p.a_step, b += p.b_step) sum += Sum(*a) * Sum(*b);
  if (bias) sum += Sum(bias[column * p.bias_step]);
  c[row * p.n + column] = Out(activate<F>(sum));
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
  seek(row / unsigned(p.m), a, b, c, p);
  row %= unsigned(p.m);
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
  c[row * p.n + column] = Out(activate<F>(sum));
}

// Add up, in order, the parts of a product that was split along k. A thread takes WIDTH neighbours.
template <class Sum, class Out, Activation F, int WIDTH>
__global__ void gemm_combine(const Pack<Sum, WIDTH>* parts, const Out* bias, Pack<Out, WIDTH>* c,
                             Product p) {
  long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  long long size = p.matrices * p.m * p.n / WIDTH;
  await_previous_kernel();
  if (index >= size) return;
  Sum sums[WIDTH] = {};
  constexpr int AHEAD = WIDTH == 1 ? 16 : 8;  // loads in flight, since each waits long for L2
#pragma unroll 1
  for (int first = 0; first < int(p.parts); first += AHEAD) {
    Pack<Sum, WIDTH> found[AHEAD] = {};
#pragma unroll
    for (int i = 0; i < AHEAD; ++i)
      if (first + i < int(p.parts)) found[i] = parts[(first + i) * size + index];
#pragma unroll
    for (int i = 0; i < AHEAD * WIDTH; ++i) sums[i % WIDTH] += found[i / WIDTH].at[i % WIDTH];
  }
  long long column = bias ? index * WIDTH % p.n : 0;
  Pack<Out, WIDTH> values;
#pragma unroll
  for (int j = 0; j < WIDTH; ++j) values.at[j] = Out(activate<F>(sums[j] + bias_at<Sum>(bias, column + j, p)));
  c[index] = values;
}
