// Sums and maxima over neighbouring threads. Every thread must call them, and each gets the answer.
#pragma once
#include "arithmetic.cuh"

// Over the blockDim.x threads of a row. That is a power of two up to a warp, or else whole warps in a
// block of one row.
template <typename T, typename Join> __device__ T over_row(T value, T neutral, Join join) {
  auto over_lanes = [&](u32 lanes) {
#pragma unroll
    for (u32 apart = 16; apart; apart /= 2)
      if (apart < lanes) value = join(value, __shfl_xor_sync(~0u, value, apart));
  };
  over_lanes(blockDim.x);
  if (blockDim.x <= 32) return value;
  __shared__ T warps[32];
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : neutral;
  __syncthreads();
  over_lanes(32);
  return value;
}

template <typename T> __device__ T row_sum(T value) {
  return over_row(value, T(0), [](T a, T b) { return a + b; });
}

// It passes over NaN.
template <typename T> __device__ T row_max(T value) {
  return over_row(value, value, [](T a, T b) { return fmax(a, b); });
}

// Over a block of 32 × blockDim.y threads, at most 32 × 32.
template <typename T> __device__ T block_sum(T value) {
  __shared__ T rows[32];
  value = row_sum(value);
  if (threadIdx.x == 0) rows[threadIdx.y] = value;
  __syncthreads();
  value = threadIdx.x < blockDim.y ? rows[threadIdx.x] : T(0);
  __syncthreads();
  return row_sum(value);
}
