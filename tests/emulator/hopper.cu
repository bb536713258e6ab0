// Small kernels for an H100. Each is right as it stands, and each word in capitals, set to 1, is a mistake.
#include <cooperative_groups.h>
#include <cuda/barrier>
namespace cg = cooperative_groups;

struct alignas(64) Map { char bytes[128]; };
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define SHARED(pointer) "r"(unsigned(__cvta_generic_to_shared(pointer)))
#define INIT(barrier, count) ASM("mbarrier.init.shared.b64 [%0], %1;" :: SHARED(barrier), "r"(count))
#define EXPECT(barrier, bytes) \
  ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: SHARED(barrier), "r"(bytes))
#define WAIT(barrier, parity) \
  ASM("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }" \
      :: SHARED(barrier), "r"(parity))
#define LOAD(to, from, bytes, barrier) \
  ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" \
      :: SHARED(to), "l"(from), "r"(bytes), SHARED(barrier))
#define FENCE() ASM("fence.proxy.async.shared::cta;" ::)

// y = 2 x, in two rounds of 128 floats, each of which comes in two copies.
__global__ void doubled(const float* x, float* y) {
  __shared__ alignas(128) float tile[128], out[128];
  __shared__ alignas(8) long long full;
  int t = threadIdx.x;
  if (t == 0) INIT(&full, 1 + TOO_MANY_ARRIVALS);
  __syncthreads();
  for (int round = 0; round < 2; ++round) {
    if (t == 0) {
      EXPECT(&full, 512 + 16 * TOO_MANY_BYTES - 256 * TOO_FEW_BYTES);
      LOAD(tile, x + 128 * round + MISALIGNED, 256, &full);
      LOAD(tile + 64, x + 128 * round + 64 + 4 * OVERRUN, 256, &full);
    }
    if (!NO_WAIT) WAIT(&full, round);
    if (!UNWRITTEN || t != 70) out[t] = 2 * tile[t];
    if (!NO_FENCE) FENCE();
    __syncthreads();
    if (t == 0) {
      ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;" :: "l"(y + 128 * round), SHARED(out));
      ASM("cp.async.bulk.commit_group;" ::);
      if (!NO_STORE_WAIT) ASM("cp.async.bulk.wait_group.read 0;" ::);
    }
    __syncthreads();
  }
}

// One thread fetches, with the barrier of CUDA's own library, and all read.
__global__ void fetched(const float* x, float* y) {
  __shared__ alignas(16) float tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, 128);
  __syncthreads();
  for (int round = 0; round < 2; ++round) {
    if (threadIdx.x == 0) cuda::memcpy_async(tile, x + 128 * round, cuda::aligned_size_t<16>(512), barrier);
    barrier.arrive_and_wait();
    y[128 * round + threadIdx.x] = 2 * tile[threadIdx.x];
    if (!REFILLED_EARLY) __syncthreads();
  }
}

// c = a b', for 64 x 32 and 8 x 32 halves. The tiles have no swizzle: 8 x 16 bytes lie together.
__global__ void product(const short* a, const short* b, float* c) {
  __shared__ alignas(128) short left[64 * 16], right[8 * 16];
  auto place = [](int row, int k) { return row / 8 * 128 + k / 8 * 64 + row % 8 * 8 + k % 8; };
  auto describe = [](short* tile) { return __cvta_generic_to_shared(tile) >> 4 & 0x3fff | 8 << 16 | 16ull << 32; };
  int t = threadIdx.x;
  float d[4] = {};
#pragma unroll 1
  for (int k = 0; k < 32; k += 16) {
    for (int i = t; i < 64 * 16; i += 128) left[place(i / 16, i % 16)] = a[i / 16 * 32 + k + i % 16];
    if (!TILE_UNWRITTEN || t != 9) right[place(t / 16, t % 16)] = b[t / 16 * 32 + k + t % 16];
    if (!NO_FENCE_FOR_WGMMA) FENCE();
    if (!NO_BARRIER) __syncthreads();
    if (THREE_WARPS && t >= 96) return;
    ASM("wgmma.fence.sync.aligned;" ::);
    ASM("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(describe(left)), "l"(describe(right)));
    ASM("wgmma.commit_group.sync.aligned;" ::);
    if (SUM_READ_EARLY) c[t] = d[0];
    ASM("wgmma.wait_group.sync.aligned %4;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "n"(REUSED_EARLY));
    __syncthreads();
  }
  ASM("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :);
  for (int i = 0; i < 4; ++i) c[(t / 32 * 16 + t % 32 / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];
}

// Each block hands its neighbour a row: by shared memory, and by global.
__global__ void __cluster_dims__(2, 1, 1) swapped(const float* x, float* y) {
  __shared__ float row[128];
  auto cluster = cg::this_cluster();
  int t = threadIdx.x, own = blockIdx.x * 128 + t, other = (blockIdx.x ^ 1) * 128 + t;
  if (!NOT_STARTED) cluster.sync();
  *cluster.map_shared_rank(row + t, cluster.block_rank() ^ 1 + 2 * NO_SUCH_RANK) = x[own];
  y[own] = 0;
  if (!NO_CLUSTER_SYNC) cluster.sync();
  y[other] = row[t] + *cluster.map_shared_rank(row + t, cluster.block_rank() ^ 1);
  if (!ENDS_EARLY) cluster.sync();
}

// A box of a 2-D array, as it lies in shared memory.
__global__ void box(const __grid_constant__ Map map, int column, int row, int bytes, int* y) {
  __shared__ alignas(1024) int tile[1024];
  __shared__ alignas(8) long long full;
  Map copy = map;
  if (threadIdx.x == 0) {
    INIT(&full, 1);
    EXPECT(&full, bytes);
    ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
        :: SHARED(tile + 4 * BOX_MISALIGNED), "l"(MAP_COPIED ? &copy : &map), "r"(column), "r"(row), SHARED(&full));
  }
  __syncthreads();
  WAIT(&full, 0);
  for (int i = threadIdx.x; i < bytes / 4; i += blockDim.x) y[i] = tile[i];
}
