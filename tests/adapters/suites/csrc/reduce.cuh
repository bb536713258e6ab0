#pragma once

template <typename T, typename Combine>
__device__ T warp_reduce(T value, Combine combine) {
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  return value;
}

// Each thread of the block gets the result. The block is a whole number of warps.
template <typename T, typename Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T partial[32];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  value = partial[0];
  for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, partial[warp]);
  return value;
}

struct Add {
  template <typename T> __device__ T operator()(T a, T b) const { return a + b; }
};
struct Larger {
  template <typename T> __device__ T operator()(T a, T b) const { return a > b ? a : b; }
};
