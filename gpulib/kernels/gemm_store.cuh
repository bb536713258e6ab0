// The end of a tile in gemm_hopper.cu: bias, activation, and the way from registers to c.
#pragma once
#include "hopper.cuh"

constexpr int PIECE = 16 * 128;  // bytes: a warp stores c in pieces of 16 swizzled runs of 128

// Finish a warp's 16 rows of sums and store them, through its two pieces of shared memory in turn.
// The copy engine does that if c's rows are PACKED: if they start at multiples of 16 bytes.
// `shifts` is the tile's bias, spread over the lanes.
template <Activation F, bool COARSE, bool BIASED, bool PACKED, class Sum, int N, class Out>
__device__ void store_rows(Sum (&sums)[N], unsigned char* pieces, const TensorMap& map, Out* c,
                           const Sum (&shifts)[N / 16], int top, int left, const Product& p) {
  constexpr int WIDTH = 128 / sizeof(Out);
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int start = 0; start < 2 * N; start += WIDTH) {
    unsigned char* piece = pieces + start / WIDTH % 2 * PIECE;
    auto at = [&](int row, int column) {
      return reinterpret_cast<Out*>(piece + row * 128 + (column * sizeof(Out) ^ row % 8 * 16));
    };
    // Of each 16 x 8 sums, a lane holds two neighbours in each of two rows.
    Pack<Out, 2> pairs[WIDTH / 4];
    Sum shift[2];
#pragma unroll
    for (int i = 0; i < WIDTH / 2; ++i) {
      int eight = start + i / 4 * 8;
      if (BIASED && i % 4 < 2)
        shift[i % 2] = __shfl_sync(~0u, shifts[eight / 32], eight % 32 + lane % 4 * 2 + i % 2);
      Sum sum = sums[start / 2 + i];
      pairs[i / 2].at[i % 2] = Out(activate<F, COARSE>(BIASED ? sum + shift[i % 2] : sum));
    }
    if (PACKED && lane == 0) await_stores<1>();
    __syncwarp();
    if constexpr (sizeof(Out) == 2) {
#pragma unroll
      for (int i = 0; i < WIDTH / 4; i += 4)
        store_matrices(at(lane % 16, 4 * i + lane / 16 * 8), reinterpret_cast<unsigned*>(pairs + i));
    } else {
#pragma unroll
      for (int i = 0; i < WIDTH / 4; ++i)
        *reinterpret_cast<Pack<Out, 2>*>(at(lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2)) = pairs[i];
    }
    if constexpr (PACKED) {
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
      if (lane == 0) store_box(map, left + start, top, __cvta_generic_to_shared(piece));
    } else {
      __syncwarp();
      Out* to = c + top * p.n + left + start;
#pragma unroll 4
      for (int row = 0; row < min(16, int(p.m) - top); ++row, to += p.n)
#pragma unroll
        for (int x = 0; x < WIDTH; x += 32)
          if (left + start + x + lane < int(p.n)) to[x + lane] = *at(row, x + lane);
    }
  }
}
