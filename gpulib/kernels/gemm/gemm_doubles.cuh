// float64 for gemm_hopper.cu. wgmma has no such type, so each warp loads its own rows of a and all
// of b into registers, and multiplies them with mma. With two strips, each load of b serves twice.
#pragma once
#include "gemm_boxes.cuh"

template <bool A_ALONG_K, bool B_ALONG_K>
struct Doubles {
  static constexpr int DEPTH = 16, READERS = 4;
  static constexpr bool COARSE = false;
  template <int ROWS> using A = Boxes<ROWS, DEPTH, DEPTH, A_ALONG_K>;
  using B = Boxes<COLUMNS, DEPTH, DEPTH, B_ALONG_K>;

  // The elements at k = 2 pair and 2 pair + 1, of the line `eight + lane / 4`. `eight` is a multiple
  // of 8. The swizzle moves each 16 bytes of a run by the run's number, modulo 8.
  // Loaded APART, they need not be moved afterwards into registers that are not neighbours, as a's are.
  template <bool ALONG_K, bool APART>
  static __device__ double2 load(unsigned slice, int eight, unsigned pair) {
    const unsigned line = threadIdx.x % 32 / 4;
    auto place = [&](unsigned k) {
      if constexpr (ALONG_K) return slice + line * 128 + (k * 8 ^ line * 16) + eight * 128;
      else return slice + k * 128 + ((eight % 16 + line) * 8 ^ k % 8 * 16) + eight / 16 * 2048;
    };
    if constexpr (ALONG_K && !APART) return *static_cast<double2*>(__cvta_shared_to_generic(place(2 * pair)));
    auto element = [&](unsigned k) { return *static_cast<volatile double*>(__cvta_shared_to_generic(place(k))); };
    return {element(2 * pair), element(2 * pair + 1)};
  }

  template <int ROWS, int STRIPS, class Ring>
  static __device__ void accumulate(double (&sums)[STRIPS][COLUMNS / 2], Ring& ring, int first_strip, int slices) {
    // Any order of k will do, if a and b agree. A line's four lanes take the pairs 0, 2, 5 and 7,
    // and then 1, 3, 4 and 6, since that meets no bank twice whichever way an operand lies.
    const unsigned first_pair = threadIdx.x % 4 * 2 + threadIdx.x % 4 / 2;
#pragma unroll
    for (int i = 0; i < STRIPS * COLUMNS / 2; ++i) sums[i % STRIPS][i / STRIPS] = 0;
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice, ring.advance()) {
      const unsigned a = ring.buffer() + first_strip * 16 * 128, b = ring.buffer() + A<ROWS>::BYTES;
      ring.await_full();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const unsigned pair = first_pair ^ half;
        double2 rows[2 * STRIPS];
#pragma unroll
        for (int i = 0; i < 2 * STRIPS; ++i) rows[i] = load<A_ALONG_K, true>(a, i / 2 * 64 + i % 2 * 8, pair);
#pragma unroll
        for (int eight = 0; eight < COLUMNS; eight += 8) {
          double2 column = load<B_ALONG_K, false>(b, eight, pair);
#pragma unroll
          for (int i = 0; i < STRIPS; ++i) {
            double2 upper = rows[2 * i], lower = rows[2 * i + 1];
            double* four = sums[i] + eight / 2;
            asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, "
                "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+d"(four[0]), "+d"(four[1]), "+d"(four[2]), "+d"(four[3])
                : "d"(upper.x), "d"(lower.x), "d"(upper.y), "d"(lower.y), "d"(column.x), "d"(column.y));
          }
        }
      }
      ring.release_for_warp(ring.stage);
    }
  }
};
