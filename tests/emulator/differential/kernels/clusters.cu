// Clusters: ranks, distributed shared memory, multicast and asynchronous stores.
// target: compute_90a
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define SHARED(pointer) "r"(u32(__cvta_generic_to_shared(pointer)))
#define FENCE() ASM("fence.proxy.async;" ::)
#define INIT(barrier, count) ASM("mbarrier.init.shared.b64 [%0], %1;" :: SHARED(barrier), "r"(count))
#define EXPECT(barrier, n) ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: SHARED(barrier), "r"(n))

// It traps rather than hang the GPU.
__device__ void wait(u64* barrier, int parity) {
  u32 done = 0;
  for (i64 start = clock64(); !done;) {
    ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(done) : SHARED(barrier), "r"(parity));
    if (!done && clock64() - start > 1ll << 32) __trap();
  }
}

__device__ u32 in_block(const void* pointer, u32 rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : SHARED(pointer), "r"(rank));
  return address;
}

// launch((4, 6), 1, out(u32, n=24 * 8))
KERNEL __cluster_dims__(2, 3, 1) cluster_ranks(u32* y) {
  auto cluster = cg::this_cluster();
  dim3 id = __clusterIdx(), count = __clusterGridDimInClusters(), own = cluster.block_index();
  u32 values[] = {cluster.block_rank(), cluster.num_blocks(), id.x, id.y, count.x, count.y, own.x, own.y};
  for (int i = 0; i < 8; ++i) y[(blockIdx.y * 4 + blockIdx.x) * 8 + i] = values[i];
}

// launch(8, 64, ints(u32, 0, 256), out(u32, 2))
KERNEL __cluster_dims__(4, 1, 1) cluster_histogram(const u32* x, u32* y) {
  __shared__ u32 bins[64];
  auto cluster = cg::this_cluster();
  bins[threadIdx.x] = 0;
  cluster.sync();
  u32* bin = cluster.map_shared_rank(bins + x[gid()] % 64, x[gid()] / 64);
  atomicAdd(bin, 1);
  cluster.sync();
  put(y, *bin, cluster.query_shared_rank(bin));
  cluster.sync();
}

// launch(4, 64, ints(u32, 0, 999), out(u32))
KERNEL __cluster_dims__(2, 1, 1) cluster_multicast(const u32* x, u32* y) {
  __shared__ alignas(16) u32 tile[64], own[64];
  __shared__ u64 full;
  auto cluster = cg::this_cluster();
  u32 rank = cluster.block_rank(), t = threadIdx.x;
  own[t] = x[gid()];
  if (t == 0) {
    INIT(&full, 1);
    EXPECT(&full, 256);
  }
  FENCE();
  cluster.sync();
  if (t == 0)
    ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        "[%0], [%1], 128, [%2], %3;" :: SHARED(tile + 32 * rank), "l"(x + gid()), SHARED(&full), "h"(u16(3)));
  wait(&full, 0);
  put(y, tile[t] + own[t]);
  cluster.sync();
}

// launch(4, 64, ints(u32, 0, 999), out(u32))
KERNEL __cluster_dims__(2, 1, 1) cluster_block_to_block(const u32* x, u32* y) {
  __shared__ alignas(16) u32 tile[64], own[64];
  __shared__ u64 full;
  auto cluster = cg::this_cluster();
  u32 rank = cluster.block_rank(), t = threadIdx.x;
  own[t] = x[gid()];
  if (t == 0) {
    INIT(&full, 1);
    EXPECT(&full, 256);
  }
  FENCE();
  cluster.sync();
  if (t == 0)
    ASM("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
        :: "r"(in_block(tile, rank ^ 1)), SHARED(own), "r"(in_block(&full, rank ^ 1)));
  wait(&full, 0);
  put(y, tile[t] + own[t]);
  cluster.sync();
}

// launch(4, 64, ints(u32, 0, 999), out(u32))
KERNEL __cluster_dims__(2, 1, 1) cluster_counted_stores(const u32* x, u32* y) {
  __shared__ alignas(16) u32 tile[64], own[64];
  __shared__ u64 full;
  auto cluster = cg::this_cluster();
  u32 rank = cluster.block_rank(), t = threadIdx.x;
  own[t] = x[gid()];
  if (t == 0) {
    INIT(&full, 1);
    EXPECT(&full, 256);
  }
  FENCE();
  cluster.sync();
  ASM("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
      :: "r"(in_block(tile + 63 - t, rank ^ 1)), "r"(own[t]), "r"(in_block(&full, rank ^ 1)));
  wait(&full, 0);
  put(y, tile[t] + own[t]);
  cluster.sync();
}
