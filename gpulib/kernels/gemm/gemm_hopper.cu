// The product on Hopper. Each block stays on its multiprocessor and takes tile after tile of
// 128 x COLUMNS. One thread feeds a ring of STAGES buffers through the copy engine (TMA), and two
// groups of four warps multiply 64 rows each from it (wgmma), by a Method: `Direct` or `Thirds`.
// The CLUSTER blocks of a cluster take tiles one above the other, and each loads a share of their
// common slice of b for all.
#include "gemm_direct.cuh"
#include "gemm_ring.cuh"
#include "gemm_store.cuh"
#include "gemm_thirds.cuh"

constexpr int ROWS = 128, BAND = 16;

template <class Method, class Sum, class Out, Activation F, bool BIASED, bool PACKED, int COLUMNS,
          int STAGES, int CLUSTER>
__global__ void __launch_bounds__(384, 1) __cluster_dims__(CLUSTER, 1, 1)
    gemm_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                const __grid_constant__ TensorMap c_map, const Out* bias, Out* c, Product p) {
  if (threadIdx.x == 256) {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&a), "l"(&b));
    if (PACKED) asm volatile("prefetch.tensormap [%0];" ::"l"(&c_map));
  }
  // The ring's buffers, the warps' pieces of c, and the ring's barriers.
  extern __shared__ __align__(1024) unsigned char shared[];
  constexpr int STAGE = 2 * BOX + COLUMNS / 64 * Method::B_BOX;
  const unsigned start = __cvta_generic_to_shared(shared);
  Ring<STAGES, STAGE, CLUSTER> ring(start, start + STAGES * STAGE + 16 * PIECE);

  const unsigned down = (p.m + ROWS * CLUSTER - 1) / (ROWS * CLUSTER);
  const unsigned across = (p.n + COLUMNS - 1) / COLUMNS, rank = blockIdx.x % CLUSTER;
  const int slices = (p.k + Method::DEPTH - 1) / Method::DEPTH;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  unsigned index = blockIdx.x / CLUSTER;
  int top, left;
  auto next_tile = [&] {
    if (index >= down * across) return false;
    uint2 tile = tile_at<BAND / CLUSTER>(index, down, across);
    top = (tile.x * CLUSTER + rank) * ROWS, left = tile.y * COLUMNS;
    index += gridDim.x / CLUSTER;
    return true;
  };

  // Blocks may start before the previous kernel has ended. Only from here do they touch its data.
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
  if (warp >= 8) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) {
      while (next_tile()) {
#pragma unroll 1
        for (int slice = 0; slice < slices; ++slice, ring.advance()) {
          unsigned to = ring.buffer(), full = ring.full(ring.stage);
          ring.await_empty();
          barrier_expect(full, STAGE);
#pragma unroll
          for (int i = 0; i < 2; ++i)
            load_box<1>(to + i * BOX, a, Method::a_box(top + 64 * i, slice), full);
#pragma unroll
          for (int i = 0; i < COLUMNS / 64; i += CLUSTER)
            load_box<CLUSTER>(to + 2 * BOX + (i + rank) * Method::B_BOX, b,
                              Method::b_box(left + 64 * (i + rank), slice), full);
        }
      }
      // The block's shared memory must outlive its neighbours' last arrivals at it.
      for (int i = 0; CLUSTER > 1 && i < STAGES; ++i, ring.advance()) ring.await_empty();
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Sum sums[COLUMNS / 2];
    while (next_tile()) {
      Sum shifts[COLUMNS / 32];
#pragma unroll
      for (int i = 0; BIASED && i < COLUMNS / 32; ++i)
        shifts[i] = bias_at<Sum>(bias, left + 32 * i + threadIdx.x % 32, p);
      Method::accumulate(sums, ring, warp / 4, slices);
      store_rows<F, Method::COARSE, BIASED, PACKED>(sums, shared + STAGES * STAGE + warp * 2 * PIECE,
                                                    c_map, c, shifts, top + 16 * warp, left, p);
    }
    if (PACKED && threadIdx.x % 32 == 0) await_stores<0>();
  }
}
