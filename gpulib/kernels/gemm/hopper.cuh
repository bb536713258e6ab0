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

// Copy a box into the shared memory of BLOCKS blocks, and tell each one's barrier. A map has four
// axes: along a run, across runs, and the batch's inner and outer one.
template <int BLOCKS>
__device__ void load_box(unsigned to, const TensorMap& map, int4 at, unsigned barrier) {
#define LOAD "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS "r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier)
  if constexpr (BLOCKS == 1)
    asm volatile(LOAD " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::OPERANDS : "memory");
  else
    asm volatile(LOAD ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::OPERANDS,
                 "h"(short((1 << BLOCKS) - 1)) : "memory");
#undef OPERANDS
#undef LOAD
}

__device__ inline void store_box(const TensorMap& map, int3 at, unsigned from) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, 0}], [%4];"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(from)
               : "memory");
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

// Wait until this thread's stores have reached memory, where its ordinary accesses see them.
__device__ inline void complete_stores() {
  asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async;" ::: "memory");
}
