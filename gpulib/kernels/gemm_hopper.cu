// The product on Hopper. Each block stays on its multiprocessor and takes tile after tile of
// 128 x COLUMNS. One thread feeds a ring of STAGES buffers through the copy engine (TMA), and two
// groups of four warps multiply 64 rows each from it (wgmma). The CLUSTER blocks of a cluster take
// tiles one above the other, and each loads a share of their common slice of b for all.
#include "hopper.cuh"

#ifndef BAND
#define BAND 16
#endif

constexpr int ROWS = 128;
constexpr int PIECE = 16 * 128;  // bytes: a warp stores c in pieces of 16 swizzled runs of 128

template <bool ALONG_K, int BLOCKS>
__device__ void load_lines(unsigned to, const TensorMap& map, int line, int k, unsigned barrier) {
  load_box<BLOCKS>(to, map, ALONG_K ? k : line, ALONG_K ? line : k, barrier);
}

// Finish a warp's 16 rows of sums and store them, through its two pieces of shared memory in turn.
// The copy engine does that if c's rows are PACKED: if they start at multiples of 16 bytes.
template <Activation F, bool BIASED, bool PACKED, class Sum, int N, class Out>
__device__ void store_rows(Sum (&sums)[N], unsigned char* pieces, const TensorMap& map, Out* c,
                           const Sum (&shifts)[N / 16], int top, int left, const Product& p) {
  constexpr int WIDTH = 128 / sizeof(Out);
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int start = 0; start < 2 * N; start += WIDTH) {
    unsigned char* piece = pieces + start / WIDTH % 2 * PIECE;
    auto at = [&](int row, int column) {
      return reinterpret_cast<Out*>(piece + row * 128 + (column * sizeof(Out) ^ row % 8 * 16));
    };
    // Of each 16 x 8 sums, a lane holds two neighbours in each of two rows.
    Pack<Out, 2> pairs[WIDTH / 4];
    Sum shift[2];
#pragma unroll
    for (int i = 0; i < WIDTH / 2; ++i) {
      int eight = start + i / 4 * 8;
      if (BIASED && i % 4 < 2)
        shift[i % 2] = __shfl_sync(~0u, shifts[eight / 32], eight % 32 + lane % 4 * 2 + i % 2);
      Sum sum = sums[start / 2 + i];
      pairs[i / 2].at[i % 2] = Out(activate<F>(BIASED ? sum + shift[i % 2] : sum));
    }
    if (PACKED && lane == 0) await_stores<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < WIDTH / 4; ++i)
      *reinterpret_cast<Pack<Out, 2>*>(at(lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2)) = pairs[i];
    if constexpr (PACKED) {
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
      if (lane == 0) store_box(map, left + start, top, __cvta_generic_to_shared(piece));
    } else {
      __syncwarp();
      Out* to = c + top * p.n + left + start;
#pragma unroll 4
      for (int row = 0; row < min(16, int(p.m) - top); ++row, to += p.n)
#pragma unroll
        for (int x = 0; x < WIDTH; x += 32)
          if (left + start + x + lane < int(p.n)) to[x + lane] = *at(row, x + lane);
    }
  }
}

template <class In, class Sum, class Out, Activation F, bool BIASED, int COLUMNS, int STAGES,
          int CLUSTER, bool A_ALONG_K, bool B_ALONG_K, bool PACKED>
__global__ void __launch_bounds__(384, 1) __cluster_dims__(CLUSTER, 1, 1)
    gemm_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                const __grid_constant__ TensorMap c_map, const Out* bias, Out* c, Product p) {
  constexpr int DEPTH = 128 / sizeof(In), STAGE = (ROWS + COLUMNS) * 128;
  // The ring, the warps' pieces, and for each stage a barrier for "full" and one for "empty".
  extern __shared__ __align__(1024) unsigned char shared[];
  const unsigned ring = __cvta_generic_to_shared(shared);
  const unsigned full = ring + STAGES * STAGE + 16 * PIECE, empty = full + 8 * STAGES;

  if (threadIdx.x < STAGES) {
    barrier_init(full + 8 * threadIdx.x, 1);
    barrier_init(empty + 8 * threadIdx.x, 2 * CLUSTER);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if (threadIdx.x == 256) {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&a), "l"(&b));
    if (PACKED) asm volatile("prefetch.tensormap [%0];" ::"l"(&c_map));
  }
  __syncwarp();
  if constexpr (CLUSTER > 1) cluster_arrive(), cluster_wait();
  else __syncthreads();

  const unsigned down = (p.m + ROWS * CLUSTER - 1) / (ROWS * CLUSTER);
  const unsigned across = (p.n + COLUMNS - 1) / COLUMNS, rank = blockIdx.x % CLUSTER;
  const int slices = (p.k + DEPTH - 1) / DEPTH, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  unsigned stage = 0, parity = 0;
  auto next_stage = [&] {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  };
  unsigned index = blockIdx.x / CLUSTER;
  int top, left;
  auto next_tile = [&] {
    if (index >= down * across) return false;
    uint2 tile = tile_at<BAND / CLUSTER>(index, down, across);
    top = (tile.x * CLUSTER + rank) * ROWS, left = tile.y * COLUMNS;
    index += gridDim.x / CLUSTER;
    return true;
  };

  if (warp >= 8) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) {
      while (next_tile()) {
#pragma unroll 1
        for (int slice = 0; slice < slices; ++slice, next_stage()) {
          unsigned to = ring + stage * STAGE, barrier = full + 8 * stage;
          barrier_wait(empty + 8 * stage, parity ^ 1);
          barrier_expect(barrier, STAGE);
#pragma unroll
          for (int box = 0; box < 2; ++box)
            load_lines<A_ALONG_K, 1>(to + box * BOX, a, top + 64 * box, slice * DEPTH, barrier);
#pragma unroll
          for (int i = 0; i < COLUMNS / 64; i += CLUSTER)
            load_lines<B_ALONG_K, CLUSTER>(to + (2 + i + rank) * BOX, b, left + 64 * (i + rank),
                                           slice * DEPTH, barrier);
        }
      }
      // The block's shared memory must outlive its neighbours' last arrivals at it.
      for (int i = 0; CLUSTER > 1 && i < STAGES; ++i, next_stage())
        barrier_wait(empty + 8 * stage, parity ^ 1);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Sum sums[COLUMNS / 2];
    auto release = [&](unsigned used) {
      if (threadIdx.x % 32 == 0 && warp % 4 < CLUSTER) barrier_arrive(empty + 8 * used, warp % 4);
    };
    while (next_tile()) {
      Sum shifts[COLUMNS / 32];  // the tile's bias, spread over the lanes
#pragma unroll
      for (int i = 0; BIASED && i < COLUMNS / 32; ++i)
        shifts[i] = bias_at<Sum>(bias, left + 32 * i + threadIdx.x % 32, p);
      unsigned previous = 0;
#pragma unroll 1
      for (int slice = 0; slice < slices; ++slice, next_stage()) {
        auto u = describe(ring + stage * STAGE + warp / 4 * BOX);
        auto v = describe(ring + stage * STAGE + 2 * BOX);
        barrier_wait(full + 8 * stage, parity);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int i = 0; i < 4; ++i)  // 32 bytes along a run, or 16 runs down, in units of 16 bytes
          multiply<In, A_ALONG_K, B_ALONG_K>(sums, u + i * (A_ALONG_K ? 2 : 128),
                                             v + i * (B_ALONG_K ? 2 : 128), slice || i);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        await_products<1>();
        if (slice) release(previous);
        previous = stage;
      }
      await_products<0>();
      release(previous);
#pragma unroll
      for (Sum& sum : sums) pin(sum);
      store_rows<F, BIASED, PACKED>(sums, shared + STAGES * STAGE + warp * 2 * PIECE, c_map, c,
                                    shifts, top + 16 * warp, left, p);
    }
    if (PACKED && threadIdx.x % 32 == 0) await_stores<0>();
  }
}
