// Hopper's asynchronous products. Their instruction lists every register of sums, which C++ cannot
// do for a number that varies. So hopper.py writes these macros ahead of the source:
//   COLUMNS     the tile's width, such as 64;  SHAPE  "m64n64"
//   SUM_NAMES   "%0,%1,...,%31";  SUMS(r)  r(sums[0]), r(sums[1]), ..., r(sums[31])
//   INPUT_0...  "%32", "%33", ...: the operands that follow the sums
#pragma once
#include "hopper.cuh"

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

constexpr int BOX = 64 * 128;  // bytes: 64 swizzled runs of 128 bytes

// wgmma's description of an operand: eight runs span 1024 bytes, and the swizzle is of 128.
__device__ inline unsigned long long describe(unsigned address, unsigned box = BOX) {
  return (address & 0x3ffff) >> 4 | (box >> 4) << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

#define WGMMA(r, types, tail)                                                                    \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " INPUT_2 ", 0; wgmma.mma_async.sync.aligned." \
               SHAPE types " {" SUM_NAMES "}, " INPUT_0 ", " INPUT_1 ", add" tail "; }"          \
               : SUMS(r)                                                                         \
               : "l"(a), "l"(b), "r"(int(add)), "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)))

// Start sums = a @ b, or += if `add`: 64 rows, COLUMNS columns and 32 bytes of k, over four warps.
template <class In, bool A_ALONG_K, bool B_ALONG_K, class Sum>
__device__ void multiply(Sum (&sums)[COLUMNS / 2], unsigned long long a, unsigned long long b,
                         bool add) {
  static_assert(sizeof(In) == 2 || (A_ALONG_K && B_ALONG_K), "only 16-bit floats can be transposed");
  if constexpr (same<In, Half>) WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, " INPUT_3 ", " INPUT_4);
  else if constexpr (same<In, BFloat>) WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, " INPUT_3 ", " INPUT_4);
  else if constexpr (same<In, float>) WGMMA("+f", "k8.f32.tf32.tf32", ", 1, 1");
  else WGMMA("+r", "k32.s32.s8.s8", "");
}

// The same for bfloat16, with a held in registers, and b's runs along n.
__device__ inline void multiply_held(float (&sums)[COLUMNS / 2], const unsigned (&a)[4],
                                     unsigned long long b, bool add) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " INPUT_5 ", 0; wgmma.mma_async.sync.aligned."
               SHAPE "k16.f32.bf16.bf16 {" SUM_NAMES "}, {" INPUT_0 ", " INPUT_1 ", " INPUT_2 ", "
               INPUT_3 "}, " INPUT_4 ", add, 1, 1, 1; }"
               : SUMS("+f")
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)));
}

// Keep the compiler from moving a use of an asynchronous result ahead of the wait for it.
__device__ inline void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
__device__ inline void pin(int& x) { asm volatile("" : "+r"(x)::"memory"); }
