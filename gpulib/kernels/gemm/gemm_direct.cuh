// float16, tf32 and int8 for gemm_hopper.cu: the tensor cores read both operands as they arrive.
#pragma once
#include "hopper.cuh"

template <class In, bool A_ALONG_K, bool B_ALONG_K>
struct Direct {
  static constexpr int DEPTH = 128 / sizeof(In), B_BOX = BOX;
  static constexpr bool COARSE = true;

  // Where the box of 64 lines from `line` on lies in the operand's tensor map.
  static __device__ int2 a_box(int line, int slice) { return box(A_ALONG_K, line, slice * DEPTH); }
  static __device__ int2 b_box(int line, int slice) { return box(B_ALONG_K, line, slice * DEPTH); }
  static __device__ int2 box(bool along_k, int line, int k) {
    return along_k ? int2{k, line} : int2{line, k};
  }

  // One slice's products are under way while the next one's are started.
  template <class Sum, int N, class Ring>
  static __device__ void accumulate(Sum (&sums)[N], Ring& ring, int group, int slices) {
    unsigned previous = 0;
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice, ring.advance()) {
      auto a = describe(ring.buffer() + group * BOX), b = describe(ring.buffer() + 2 * BOX);
      ring.await_full();
      begin_products();
#pragma unroll
      for (int i = 0; i < 4; ++i)  // 32 bytes along a run, or 16 runs down, in units of 16 bytes
        multiply<In, A_ALONG_K, B_ALONG_K>(sums, a + i * (A_ALONG_K ? 2 : 128),
                                           b + i * (B_ALONG_K ? 2 : 128), slice || i);
      commit_products();
      await_products<1>();
      if (slice) ring.release(previous);
      previous = ring.stage;
    }
    await_products<0>();
    ring.release(previous);
#pragma unroll
    for (Sum& sum : sums) pin(sum);
  }
};
