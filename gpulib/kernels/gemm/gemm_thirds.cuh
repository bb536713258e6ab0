// float32 at its own accuracy for gemm_hopper.cu. Six of the nine products of two floats' thirds
// carry all that a float32 can hold.
#pragma once
#include "gemm_boxes.cuh"
#include "thirds.cuh"
#include "wgmma.cuh"

// a is cut in registers. b was cut beforehand: each slice is three planes of 32 rows of bfloat16.
struct Thirds {
  static constexpr int DEPTH = THIRDS_DEPTH, READERS = 1;
  static constexpr bool COARSE = false;
  template <int ROWS> using A = Boxes<ROWS, DEPTH, DEPTH, true>;
  using B = Boxes<COLUMNS, 64, 3 * DEPTH, false>;

  template <int ROWS, class Ring>
  static __device__ void accumulate(float (&strips)[1][COLUMNS / 2], Ring& ring, int strip, int slices) {
    auto& sums = strips[0];
    const unsigned lane = threadIdx.x % 32, row = strip * 16 + lane / 4;
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice, ring.advance()) {
      ring.await_full();
      unsigned a[2][3][4];  // by step of 16 in k, and by third
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        unsigned at = (row + i % 2 * 8) * 128 + (i / 2 * 32 + lane % 4 * 8 ^ lane / 4 * 16);
        float2 pair = *static_cast<float2*>(__cvta_shared_to_generic(ring.buffer() + at));
        cut(pair.x, pair.y, a[i / 4][0][i % 4], a[i / 4][1][i % 4], a[i / 4][2][i % 4]);
      }
      // Tensor cores round their sums towards zero. So they get the smallest products first, and
      // start afresh with each slice.
      float part[COLUMNS / 2];
      auto b = describe(ring.buffer() + A<ROWS>::BYTES, 3 * DEPTH * 128);
      begin_products();
#pragma unroll
      for (int order = 2; order >= 0; --order)
#pragma unroll
        for (int i = 0; i <= order; ++i)
#pragma unroll
          for (int step = 0; step < 2; ++step)
            multiply_held(part, a[step][i], b + (2 * (order - i) + step) * 128, order < 2 || i || step);
      commit_products();
      await_products<0>();
      ring.release_for_group(ring.stage);
#pragma unroll
      for (int i = 0; i < COLUMNS / 2; ++i) pin(part[i]), sums[i] += part[i];
    }
  }
};
