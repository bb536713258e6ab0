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

template <>
struct Pair<BFloat> {
  unsigned bits;
  Pair() = default;
  __device__ Pair(float x, float y) { asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(x), "f"(y)); }
};

// A warp's pieces of shared memory. With two, it fills one while the copy engine reads the other.
template <int COUNT>
struct Pieces {
  unsigned char* start;
  unsigned turn = 0;
  __device__ unsigned char* next() { return COUNT == 1 ? start : start + (turn ^= PIECE); }
};

// Finish a warp's 16 rows of sums and store them, from `corner` of c on: column, row, plane.
// The copy engine does that if c's rows are PACKED: if they start at multiples of 16 bytes.
// `shifts` is the tile's bias, spread over the lanes.
template <Activation F, bool COARSE, bool BIASED, bool PACKED, class Sum, int N, class Out, int PIECES>
__device__ void store_rows(Sum (&sums)[N], Pieces<PIECES>& pieces, const TensorMap& map, Out* c,
                           const Sum (&shifts)[(N + 15) / 16], int3 corner, const Product& p) {
  constexpr int WIDTH = 128 / sizeof(Out);
  const int lane = threadIdx.x % 32, left = corner.x, top = corner.y;
#pragma unroll
  for (int done = 0; done < 2 * N; done += WIDTH) {
    // Where the tile is no whole number of pieces wide, the last piece overlaps the one before.
    const int start = min(done, 2 * N - WIDTH);
    unsigned char* piece = pieces.next();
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
    if (PACKED && lane == 0) await_stores<PIECES - 1>();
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
      if (lane == 0) store_box(map, {left + start, top, corner.z}, __cvta_generic_to_shared(piece));
    } else {
      __syncwarp();
      Out* to = c + (corner.z * p.m + top) * p.n + left + start;
#pragma unroll 4
      for (int row = 0; row < min(16, int(p.m) - top); ++row, to += p.n)
#pragma unroll
        for (int x = 0; x < WIDTH; x += 32)
          if (x + lane < WIDTH && left + start + x + lane < int(p.n)) to[x + lane] = *at(row, x + lane);
    }
  }
}
