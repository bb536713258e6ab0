// float32 at its own accuracy for gemm_hopper.cu. A float32 is the exact sum of three bfloat16s,
// and six of the nine products of such thirds carry all that a float32 can hold.
#pragma once
#include "hopper.cuh"

// Two floats' thirds, in pairs. All have their float's sign, and only the last can be infinite. It
// meets only the other operand's first third, so infinity times 1 does not become infinity times 0.
__device__ inline void cut(float x, float y, unsigned& high, unsigned& middle, unsigned& low) {
  auto take = [&](unsigned& pair) {
    asm("cvt.rz.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(y));
    x -= __uint_as_float(pair << 16), y -= __uint_as_float(pair & 0xffff0000);
  };
  take(high), take(middle);
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(low) : "f"(x), "f"(y));
}

// a is cut in registers. b was cut beforehand: each slice is three planes of 32 rows of bfloat16.
struct Thirds {
  static constexpr int DEPTH = 32, B_BOX = 3 * DEPTH * 128;
  static constexpr bool COARSE = false;

  static __device__ int2 a_box(int line, int slice) { return {slice * DEPTH, line}; }
  static __device__ int2 b_box(int line, int slice) { return {line, slice * 3 * DEPTH}; }

  template <class Ring>
  static __device__ void accumulate(float (&sums)[64], Ring& ring, int group, int slices) {
    const unsigned lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane / 4;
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
      float part[64];
      auto b = describe(ring.buffer() + 2 * BOX, B_BOX);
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
      ring.release(ring.stage);
#pragma unroll
      for (int i = 0; i < 64; ++i) pin(part[i]), sums[i] += part[i];
    }
  }
};
