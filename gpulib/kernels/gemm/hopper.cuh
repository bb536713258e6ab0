// Hopper's asynchronous instructions. Shared memory is named by its 32-bit addresses.
#pragma once
#include "gemm.cuh"

struct alignas(64) TensorMap {
  char opaque[128];
};

__device__ inline void barrier_init(unsigned barrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

__device__ inline void barrier_expect(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Arrive at the barrier that has this address in the cluster's block `rank`.
__device__ inline void barrier_arrive(unsigned barrier, unsigned rank) {
  asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
               "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier), "r"(rank)
               : "memory");
}

// Wait for the phase of this parity to end. Trap, rather than hang the GPU, after 2^34 cycles.
__device__ inline void barrier_wait(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred go; .reg .b64 deadline, now;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 go, [%0], %1; @go bra DONE;\n"
      "mov.u64 deadline, %%clock64; add.s64 deadline, deadline, 0x400000000;\n"
      "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 go, [%0], %1; @go bra DONE;\n"
      "mov.u64 now, %%clock64; setp.lt.u64 go, now, deadline; @go bra AGAIN;\n"
      "trap; DONE: }" ::"r"(barrier), "r"(parity) : "memory");
}

// Copy a box into the shared memory of BLOCKS blocks, and tell each one's barrier.
template <int BLOCKS>
__device__ void load_box(unsigned to, const TensorMap& map, int2 at, unsigned barrier) {
#define LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
  if constexpr (BLOCKS == 1)
    asm volatile(LOAD " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(at.x), "r"(at.y),
                 "r"(barrier) : "memory");
  else
    asm volatile(LOAD ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to), "l"(&map),
                 "r"(at.x), "r"(at.y), "r"(barrier), "h"(short((1 << BLOCKS) - 1)) : "memory");
#undef LOAD
}

__device__ inline void store_box(const TensorMap& map, int x, int y, unsigned from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(x), "r"(y), "r"(from) : "memory");
}

// Store four 8 x 8 matrices of 16-bit elements. Each lane names one row, and holds a pair of each.
template <class Pair>
__device__ void store_matrices(void* row, const Pair* pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::
               "r"(unsigned(__cvta_generic_to_shared(row))), "r"(pairs[0].bits), "r"(pairs[1].bits),
               "r"(pairs[2].bits), "r"(pairs[3].bits) : "memory");
}

// Wait until all but this thread's last PENDING stores have read their shared memory.
template <int PENDING>
__device__ void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

constexpr int BOX = 64 * 128;  // bytes: operands lie in boxes of 64 swizzled runs of 128 bytes

// wgmma's description of an operand: eight runs span 1024 bytes, and the swizzle is of 128.
__device__ inline unsigned long long describe(unsigned address, unsigned box = BOX) {
  return (address & 0x3ffff) >> 4 | (box >> 4) << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

#define TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define NAMES_60 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
#define NAMES_64 NAMES_60 ",%60,%61,%62,%63"
#define NAMES_128 \
  NAMES_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#define SUMS_4(r, i) r(sums[i]), r(sums[i + 1]), r(sums[i + 2]), r(sums[i + 3])
#define SUMS_16(r, i) SUMS_4(r, i), SUMS_4(r, i + 4), SUMS_4(r, i + 8), SUMS_4(r, i + 12)
#define SUMS_64(r, i) SUMS_16(r, i), SUMS_16(r, i + 16), SUMS_16(r, i + 32), SUMS_16(r, i + 48)
#define INPUTS "l"(a), "l"(b), "r"(int(add)), "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K))
#define WGMMA(r, types, tail_64, tail_128)                                                      \
  if constexpr (N == 64)                                                                        \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0; wgmma.mma_async.sync.aligned."     \
                 "m64n128" types " {" NAMES_64 "}, %64, %65, add" tail_64 "; }"                 \
                 : SUMS_64(r, 0) : INPUTS);                                                     \
  else                                                                                          \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0; wgmma.mma_async.sync.aligned."    \
                 "m64n256" types " {" NAMES_128 "}, %128, %129, add" tail_128 "; }"             \
                 : SUMS_64(r, 0), SUMS_64(r, 64) : INPUTS)

// Start sums = a @ b, or += if `add`: 64 rows, 2 N columns and 32 bytes of k, over four warps.
template <class In, bool A_ALONG_K, bool B_ALONG_K, class Sum, int N>
__device__ void multiply(Sum (&sums)[N], unsigned long long a, unsigned long long b, bool add) {
  static_assert(sizeof(In) == 2 || (A_ALONG_K && B_ALONG_K), "only float16 can be transposed");
  if constexpr (sizeof(In) == 2) {
    WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, %67, %68", ", 1, 1, %131, %132");
  } else if constexpr (sizeof(In) == 4) {
    WGMMA("+f", "k8.f32.tf32.tf32", ", 1, 1", ", 1, 1");
  } else {
    WGMMA("+r", "k32.s32.s8.s8", "", "");
  }
}

// The same for bfloat16, with a held in registers, and b's runs along n.
__device__ inline void multiply_held(float (&sums)[64], const unsigned (&a)[4], unsigned long long b,
                                     bool add) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %69, 0; wgmma.mma_async.sync.aligned."
               "m64n128k16.f32.bf16.bf16 {" NAMES_64 "}, {%64, %65, %66, %67}, %68, add, 1, 1, 1; }"
               : SUMS_64("+f", 0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add)));
}

// Keep the compiler from moving a use of an asynchronous result ahead of the wait for it.
__device__ inline void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
__device__ inline void pin(int& x) { asm volatile("" : "+r"(x)::"memory"); }
