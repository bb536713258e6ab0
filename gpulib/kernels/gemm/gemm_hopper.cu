// The product on Hopper. Each block stays on its multiprocessor and takes tile after tile, COLUMNS
// wide. One thread feeds a ring of STAGES buffers through the copy engine (TMA), and
// GROUPS groups of four warps multiply from it, by a Method: `Direct`, `Thirds` or `Doubles`. Each
// warp takes STRIPS strips of 16 rows.
// The CLUSTER blocks of a cluster take tiles one above the other, and each loads a share
// of their common slice of b for all.
#include "gemm_direct.cuh"
#include "gemm_doubles.cuh"
#include "gemm_parts.cuh"
#include "gemm_ring.cuh"
#include "gemm_store.cuh"
#include "gemm_thirds.cuh"

// The tiles of all planes of c are numbered through, and the clusters take them in turn. That one
// order serves a single product, a batch, and a sum that is split into parts.
template <int ROWS, int DEPTH, int CLUSTER>
struct Schedule {
  unsigned index = blockIdx.x / CLUSTER;
  int plane, top, left;     // where the current tile lies in c
  int matrix, part;         // of the batch, and of the sum
  int number;               // the same for all parts of a tile
  int first_slice, slices;  // its part of k

  __device__ bool next(const Product& p) {
    const unsigned down = (unsigned(p.m) + ROWS * CLUSTER - 1) / (ROWS * CLUSTER);
    const unsigned across = (unsigned(p.n) + COLUMNS - 1) / COLUMNS;
    if (index >= down * across * unsigned(p.matrices * p.parts)) return false;
    plane = index / (down * across);
    uint2 tile = tile_at<2048 / (ROWS * CLUSTER)>(index - plane * down * across, down, across);
    top = (tile.x * CLUSTER + blockIdx.x % CLUSTER) * ROWS, left = tile.y * COLUMNS;
    part = plane / unsigned(p.matrices), matrix = plane - part * unsigned(p.matrices);
    number = (index - part * unsigned(p.matrices) * down * across) * CLUSTER + blockIdx.x % CLUSTER;
    const unsigned first = part * unsigned(p.k_part);
    first_slice = first / DEPTH;
    slices = (min(unsigned(p.k_part), unsigned(p.k) - first) + DEPTH - 1) / DEPTH;
    index += gridDim.x / CLUSTER;
    return true;
  }
};

// `c_map` describes c. If the sum is SPLIT, it describes `partial`, which takes the parts' sums.
template <class Method, class Sum, class Out, Activation F, bool BIASED, bool PACKED, bool SPLIT,
          int GROUPS, int STRIPS, int STAGES, int PIECES, int CLUSTER>
__global__ void __launch_bounds__(128 * (GROUPS + 1), 1) __cluster_dims__(CLUSTER, 1, 1)
    gemm_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                const __grid_constant__ TensorMap c_map, const Out* bias, Out* c, Sum* partial,
                unsigned* tickets, Product p) {
  constexpr int ROWS = 64 * GROUPS * STRIPS, FEEDER = 128 * GROUPS;
  using A = typename Method::template A<ROWS>;
  using B = typename Method::B;
  if (threadIdx.x == FEEDER) {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&a), "l"(&b));
    if (PACKED) asm volatile("prefetch.tensormap [%0];" ::"l"(&c_map));
  }
  // The ring's buffers, each warp's pieces of c, and the ring's barriers.
  extern __shared__ __align__(1024) unsigned char shared[];
  constexpr int STAGE = A::BYTES + B::BYTES;
  const unsigned start = __cvta_generic_to_shared(shared);
  Ring<STAGES, STAGE, CLUSTER> ring(start, start + STAGES * STAGE + 4 * GROUPS * PIECES * PIECE,
                                    GROUPS * Method::READERS);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  Schedule<ROWS, Method::DEPTH, CLUSTER> tile;
  bool more = tile.next(p);

  await_previous_kernel();
  if (warp >= 4 * GROUPS) {
    // The feeder's group hands its registers over to the others.
    if (GROUPS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 40 : 32));
    if (threadIdx.x == FEEDER) {
      for (; more; more = tile.next(p)) {
        // Along an axis of the batch where an operand is broadcast, its map has one matrix.
        const int outer = unsigned(tile.matrix) / unsigned(p.inner), inner = tile.matrix - outer * int(p.inner);
        const int2 in_a = {p.a_inner ? inner : 0, p.a_outer ? outer : 0};
        const int2 in_b = {p.b_inner ? inner : 0, p.b_outer ? outer : 0};
#pragma unroll 1
        for (int slice = tile.first_slice; slice < tile.first_slice + tile.slices; ++slice, ring.advance()) {
          unsigned to = ring.buffer(), full = ring.full(ring.stage);
          ring.await_empty();
          barrier_expect(full, A::bytes_of(p.m) + B::BYTES);
          A::template load<1>(to, a, tile.top, slice, in_a, 0, full);
          B::template load<CLUSTER>(to + A::BYTES, b, tile.left, slice, in_b, blockIdx.x % CLUSTER, full);
        }
      }
      // The block's shared memory must outlive its neighbours' last arrivals at it.
      for (int i = 0; CLUSTER > 1 && i < STAGES; ++i, ring.advance()) ring.await_empty();
    }
  } else {
    if (GROUPS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 232 : 160));
    Sum sums[STRIPS][COLUMNS / 2];
    Pieces<PIECES> pieces = {shared + STAGES * STAGE + warp * PIECES * PIECE};
    // A group takes 64 rows, STRIPS times over, and each of its warps 16 of those 64.
    const int first_strip = warp / 4 * 4 * STRIPS + warp % 4;
    for (; more; more = tile.next(p)) {
      Sum shifts[(COLUMNS + 31) / 32];
#pragma unroll
      for (int i = 0; BIASED && !SPLIT && 32 * i < COLUMNS; ++i)
        shifts[i] = bias_at<Sum>(bias, tile.left + 32 * i + threadIdx.x % 32, p);
      Method::template accumulate<ROWS>(sums, ring, first_strip, tile.slices);
#pragma unroll
      for (int i = 0; i < STRIPS; ++i) {
        const int strip = first_strip + 4 * i, top = tile.top + 16 * strip;
        const int3 corner = {tile.left, top, tile.plane};
        if (top >= int(p.m)) break;
        if constexpr (SPLIT) {
          store_rows<none, false, false, PACKED>(sums[i], pieces, c_map, partial, shifts, corner, p);
          if (PACKED && threadIdx.x % 32 == 0) complete_stores();
          Shares shares = meet_other_parts(tickets + tile.number * (ROWS / 16) + strip, tile.part, p.parts);
          const long long matrix = tile.matrix * p.m * p.n;
          add_parts<F, PACKED ? 16 / sizeof(Sum) : 1>(shares, partial + matrix, bias, c + matrix, top, tile.left, p);
          // To the compiler wgmma always reads its sums. This frees their registers for the lines above.
#pragma unroll
          for (Sum& sum : sums[i]) sum = 0;
        } else {
          store_rows<F, Method::COARSE, BIASED, PACKED>(sums[i], pieces, c_map, c, shifts, corner, p);
        }
      }
    }
    if (PACKED && threadIdx.x % 32 == 0) await_stores<0>();
  }
}
