// A ring of STAGES buffers in shared memory, which one thread fills through the copy engine and
// groups of four warps drain. Each buffer has a barrier for "full" and one for "empty". In a
// cluster, blocks fill each other's buffers, so a buffer is empty when all have done with theirs.
#pragma once
#include "hopper.cuh"

template <int STAGES, int BYTES, int CLUSTER>
struct Ring {
  unsigned start, barriers, stage = 0, parity = 0;

  // The whole cluster calls this. Each block has `readers` groups or warps that release a buffer.
  __device__ Ring(unsigned start, unsigned barriers, unsigned readers) : start(start), barriers(barriers) {
    if (threadIdx.x < STAGES) {
      barrier_init(full(threadIdx.x), 1);
      barrier_init(empty(threadIdx.x), readers * CLUSTER);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncwarp();
    if constexpr (CLUSTER == 1) __syncthreads();
    else asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }

  __device__ unsigned full(unsigned i) const { return barriers + 8 * i; }
  __device__ unsigned empty(unsigned i) const { return barriers + 8 * (STAGES + i); }
  __device__ unsigned buffer() const { return start + stage * BYTES; }
  __device__ void await_full() const { barrier_wait(full(stage), parity); }
  __device__ void await_empty() const { barrier_wait(empty(stage), parity ^ 1); }

  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  // A group says, to each block of the cluster, that it has done with buffer i.
  __device__ void release_for_group(unsigned i) const {
    unsigned rank = threadIdx.x / 32 % 4;
    if (threadIdx.x % 32 == 0 && rank < CLUSTER) barrier_arrive(empty(i), rank);
  }
  // The same for one warp, where warps read a buffer each at its own pace.
  __device__ void release_for_warp(unsigned i) const {
    __syncwarp();
    if (threadIdx.x % 32 < CLUSTER) barrier_arrive(empty(i), threadIdx.x % 32);
  }
};
