// 16-bit floats, tf32 and int8 for gemm_hopper.cu: the tensor cores read both operands as they arrive.
#pragma once
#include "gemm_boxes.cuh"
#include "wgmma.cuh"

template <class In, bool A_ALONG_K, bool B_ALONG_K>
struct Direct {
  static constexpr int DEPTH = 128 / sizeof(In), READERS = 1;
  static constexpr bool COARSE = true;
  template <int ROWS> using A = Boxes<ROWS, DEPTH, DEPTH, A_ALONG_K>;
  using B = Boxes<COLUMNS, DEPTH, DEPTH, B_ALONG_K>;

  // One slice's products are under way while the next one's are started.
  template <int ROWS, class Sum, int STRIPS, class Ring>
  static __device__ void accumulate(Sum (&sums)[STRIPS][COLUMNS / 2], Ring& ring, int first_strip, int slices) {
    unsigned previous = 0;
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice, ring.advance()) {
      auto a = describe(ring.buffer() + first_strip / 4 * BOX), b = describe(ring.buffer() + A<ROWS>::BYTES);
      ring.await_full();
      begin_products();
#pragma unroll
      for (int i = 0; i < 4; ++i)  // 32 bytes along a run, or 16 runs down, in units of 16 bytes
#pragma unroll
        for (int s = 0; s < STRIPS; ++s)
          multiply<In, A_ALONG_K, B_ALONG_K>(sums[s], a + s * BOX / 16 + i * (A_ALONG_K ? 2 : 128),
                                             b + i * (B_ALONG_K ? 2 : 128), slice || i);
      commit_products();
      await_products<1>();
      if (slice) ring.release_for_group(previous);
      previous = ring.stage;
    }
    await_products<0>();
    ring.release_for_group(previous);
#pragma unroll
    for (int i = 0; i < STRIPS * COLUMNS / 2; ++i) pin(sums[i % STRIPS][i / STRIPS]);
  }
};
