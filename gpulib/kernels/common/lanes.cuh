// Sums and maxima over neighbouring threads. Every thread must call them, and each gets the answer.
#pragma once
#include "arithmetic.cuh"

// Over the blockDim.x threads of a row: a power of two, at most a warp.
template <typename T> __device__ T row_sum(T value) {
#pragma unroll 1
  for (u32 apart = blockDim.x / 2; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  return value;
}

template <typename T> __device__ T row_max(T value) {
#pragma unroll 1
  for (u32 apart = blockDim.x / 2; apart; apart /= 2)
    value = numpy::maximum(value, __shfl_xor_sync(~0u, value, apart));
  return value;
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
