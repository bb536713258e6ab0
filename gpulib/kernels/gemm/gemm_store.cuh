// The end of a tile in gemm_hopper.cu: bias, activation, and the way from registers to c.
#pragma once
#include "hopper.cuh"

constexpr int PIECE = 16 * 128;  // bytes: a warp stores c in pieces of 16 swizzled runs of 128

// Two neighbours in c.
template <class Out>
struct alignas(2 * sizeof(Out)) Pair {
  Out x, y;
};

// Halves are rounded by one instruction. Given two, NVRTC 13.0 merges them itself, and may then move
// the result ahead of the wait for the products, where it reads sums that are not finished.
template <>
struct Pair<Half> {
  unsigned bits;
  Pair() = default;
  __device__ Pair(float x, float y) { asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(x), "f"(y)); }
};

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
    Pair<Out> pairs[WIDTH / 4];
    Sum shift[2];
#pragma unroll
    for (int i = 0; i < WIDTH / 4; ++i) {
      int eight = start + i / 2 * 8;
      auto finished = [&](int j) {
        if (BIASED && i % 2 == 0)
          shift[j] = __shfl_sync(~0u, shifts[eight / 32], eight % 32 + lane % 4 * 2 + j);
        Sum sum = sums[start / 2 + 2 * i + j];
        return activate<F, COARSE>(BIASED ? sum + shift[j] : sum);
      };
      pairs[i] = {finished(0), finished(1)};
    }
    if (PACKED && lane == 0) await_stores<1>();
    __syncwarp();
    if constexpr (sizeof(Out) == 2) {
#pragma unroll
      for (int i = 0; i < WIDTH / 4; i += 4)
        store_matrices(at(lane % 16, 4 * i + lane / 16 * 8), pairs + i);
    } else {
#pragma unroll
      for (int i = 0; i < WIDTH / 4; ++i)
        *reinterpret_cast<Pair<Out>*>(at(lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2)) = pairs[i];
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
