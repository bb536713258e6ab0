// The product on plain arithmetic units. A block of 256 threads computes TILE x TILE of c, and
// each thread keeps squares of 4 x 4 of it in registers.
#include "gemm.cuh"

constexpr int DEPTH = 8;  // of k in one step

// One operand's way from global memory, through registers, to shared memory as [k][line].
// Neighbouring threads read along k if ALONG_K, and else across lines.
template <class In, class Sum, int TILE, bool ALONG_K>
struct Feed {
  static constexpr int COUNT = TILE * DEPTH / 256;
  const In* from;
  long long hop, advance;
  int line, k, lines_left;
  Sum held[COUNT];

  __device__ Feed(const In* base, long long line_stride, long long step, long long lines) {
    line = ALONG_K ? threadIdx.x / DEPTH : threadIdx.x % 32;
    k = ALONG_K ? threadIdx.x % DEPTH : threadIdx.x / 32;
    from = base + line * line_stride + k * step;
    hop = 32 * line_stride;
    advance = DEPTH * step;
    lines_left = int(min(lines, (long long)TILE)) - line;
  }
  __device__ void fetch(int k_left) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      held[i] = 32 * i < lines_left && k < k_left ? Sum(from[i * hop]) : Sum(0);
    from += advance;
  }
  __device__ void put(Sum (*tile)[TILE + 4]) const {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) tile[k][line + 32 * i] = held[i];
  }
};

template <class In, class Sum, class Out, Activation F, int TILE, bool A_ALONG_K, bool B_ALONG_K>
__global__ void __launch_bounds__(256, 2)
    gemm_tiled(const In* a, const In* b, const Out* bias, Out* c, Product p) {
  constexpr int SQUARES = TILE / 64;
  using Four = Pack<Sum, 4>;
  __shared__ alignas(16) Sum as[2][DEPTH][TILE + 4], bs[2][DEPTH][TILE + 4];

  uint2 tile = own_tile<TILE, TILE, 8>(a, b, c, p);
  long long top = (long long)tile.x * TILE, left = (long long)tile.y * TILE;
  long long first = blockIdx.y * p.k_part;
  Feed<In, Sum, TILE, A_ALONG_K> feed_a(a + top * p.a_line + first * p.a_step, p.a_line, p.a_step,
                                        p.m - top);
  Feed<In, Sum, TILE, B_ALONG_K> feed_b(b + left * p.b_line + first * p.b_step, p.b_line, p.b_step,
                                        p.n - left);
  // A warp covers 4 x 8 squares, so that each of its shared loads is one transaction.
  int y = (threadIdx.x / 64 * 4 + threadIdx.x % 32 / 8) * 4;
  int x = (threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8) * 4;

  Sum sums[4 * SQUARES][4 * SQUARES] = {};
  int k_left = min(p.k_part, p.k - first);
  feed_a.fetch(k_left);
  feed_b.fetch(k_left);
#pragma unroll 1
  for (int side = 0; k_left > 0; side ^= 1) {
    feed_a.put(as[side]);
    feed_b.put(bs[side]);
    __syncthreads();
    k_left -= DEPTH;
    feed_a.fetch(k_left);
    feed_b.fetch(k_left);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
      Four u[SQUARES], v[SQUARES];
#pragma unroll
      for (int s = 0; s < SQUARES; ++s) {
        u[s] = *reinterpret_cast<Four*>(&as[side][k][y + 64 * s]);
        v[s] = *reinterpret_cast<Four*>(&bs[side][k][x + 64 * s]);
      }
#pragma unroll
      for (int i = 0; i < 4 * SQUARES; ++i)
#pragma unroll
        for (int j = 0; j < 4 * SQUARES; ++j) sums[i][j] += u[i / 4].at[i % 4] * v[j / 4].at[j % 4];
    }
  }

#pragma unroll
  for (int s = 0; s < SQUARES; ++s) {
    long long column = left + x + 64 * s;
    Four shift;
#pragma unroll
    for (int j = 0; j < 4; ++j) shift.at[j] = bias_at<Sum>(bias, column + j, p);
#pragma unroll
    for (int i = 0; i < 4 * SQUARES; ++i) {
      Pack<Out, 4> values;
#pragma unroll
      for (int j = 0; j < 4; ++j) values.at[j] = Out(activate<F>(sums[i][4 * s + j] + shift.at[j]));
      store_pack(c, top + y + i / 4 * 64 + i % 4, column, p, values);
    }
  }
}
