// The product on tensor cores through WMMA: float16, bfloat16, tf32, and int8 into int32.
// A block of DOWN x ACROSS warps computes a tile of c, and each warp M x N fragments of it. Slices
// of the operands, BYTES deep in k, arrive in a ring of STAGES buffers while earlier ones are used.
// What limits it is the bandwidth of shared memory, so M and N are as large as registers allow.
#include <mma.h>

#include "gemm.cuh"

using namespace nvcuda::wmma;

// The element in memory, the element in a fragment, and a fragment's depth in k.
template <class In> struct Cores { using Stored = In; using Held = In; static constexpr int K = 16; };
template <> struct Cores<Half> { using Stored = half; using Held = half; static constexpr int K = 16; };
#if __CUDA_ARCH__ >= 800
template <> struct Cores<BFloat> { using Stored = __nv_bfloat16; using Held = Stored; static constexpr int K = 16; };
template <> struct Cores<float> { using Stored = float; using Held = precision::tf32; static constexpr int K = 8; };
#endif
template <bool ROW_MAJOR> struct Order { using Is = row_major; };
template <> struct Order<false> { using Is = col_major; };

// One operand's slice in shared memory. It keeps the order that it has in global memory, where it
// is HEIGHT runs of WIDTH elements. If PACKED, those are whole, aligned packs of 16 bytes.
template <class In, int LINES, int BYTES, int THREADS, bool ALONG_K, bool PACKED>
struct Slice {
  static constexpr int DEPTH = BYTES / sizeof(In), PACK = 16 / sizeof(In);
  static constexpr int HEIGHT = ALONG_K ? LINES : DEPTH, WIDTH = ALONG_K ? DEPTH : LINES;
  // Padding spreads runs over the banks. A fragment must start at a multiple of 32 bytes, which
  // 16 int8s do not span, so int8 lies in panels of that width instead.
  static constexpr bool PANELS = sizeof(In) == 1;
  static constexpr int PITCH = PANELS ? 16 : WIDTH + (ALONG_K ? PACK : 8), PANEL = HEIGHT * 16 + 32;
  static constexpr int SIZE = PANELS ? WIDTH / 16 * PANEL : HEIGHT * PITCH;
  // In each of COPIES rounds the block copies DOWN runs of SPAN elements, 16 bytes a thread.
  static constexpr int SPAN = WIDTH % (8 * PACK) ? 4 * PACK : 8 * PACK, DOWN = THREADS * PACK / SPAN;
  static constexpr int COPIES = HEIGHT / DOWN * (WIDTH / SPAN);
  static_assert(HEIGHT % DOWN == 0 && WIDTH % SPAN == 0);

  const In* from;
  long long run_stride, stride;
  int y, x, lines;

  static __device__ int offset(int y, int x) { return y * PITCH + (PANELS ? x / 16 * PANEL : x); }
  static __device__ int place(int line, int k) { return ALONG_K ? offset(line, k) : offset(k, line); }

  __device__ Slice(const In* base, long long line_stride, long long step, long long lines_left) {
    run_stride = ALONG_K ? line_stride : step;
    stride = PACKED ? 1 : ALONG_K ? step : line_stride;
    y = threadIdx.x / (SPAN / PACK);
    x = threadIdx.x % (SPAN / PACK) * PACK;
    from = base + y * run_stride + x * stride;
    lines = min(lines_left, (long long)LINES);
  }

  // What lies past the operand's edge becomes zeros.
  __device__ void copy(In* slice, int round, int k_left) const {
    int down = round / (WIDTH / SPAN) * DOWN, across = round % (WIDTH / SPAN) * SPAN;
    int height = (ALONG_K ? lines : k_left) - y, width = (ALONG_K ? k_left : lines) - x;
    In* to = slice + offset(y, x) + offset(down, across);
    if constexpr (PACKED) {
      // The address is worked out here, or the compiler would keep one for each round in registers.
      asm volatile("{ .reg .pred skip; .reg .b64 from; setp.ne.b32 skip, %4, 0;"
                   "mad.wide.s32 from, %2, %3, %1;"
                   "cp.async.cg.shared.global [%0], [from], 16, skip; }" ::
                   "r"(unsigned(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from + across)),
                   "r"(int(run_stride)), "r"(down * int(sizeof(In))),
                   "r"(int(down >= height || across >= width)) : "memory");
    } else {
      Pack<In, PACK> values = {};
#pragma unroll
      for (int i = 0; i < PACK; ++i)
        if (down < height && across + i < width)
          values.at[i] = from[down * run_stride + (across + i) * stride];
      *reinterpret_cast<Pack<In, PACK>*>(to) = values;
    }
  }

  // Start one of PARTS shares of the next slice on its way.
  template <int PARTS>
  __device__ void fetch(In* slice, int part, int k_left) {
#pragma unroll(PACKED ? COPIES : 1)
    for (int round = part; round < COPIES; round += PARTS) copy(slice, round, k_left);
    if (part == PARTS - 1) from += DEPTH * (ALONG_K ? stride : run_stride);
  }

  template <class Fragment>
  static __device__ void load(Fragment& fragment, const In* slice, int line, int k) {
    auto* at = reinterpret_cast<const typename Cores<In>::Stored*>(slice + place(line, k));
    load_matrix_sync(fragment, at, PITCH);
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(In) == 4)
#pragma unroll
      for (float& value : fragment.x) value = __float_to_tf32(value);
#endif
  }
};

template <class In, class Sum, class Out, Activation F, int DOWN, int ACROSS, int M, int N,
          int BYTES, int STAGES, bool A_ALONG_K, bool B_ALONG_K, bool PACKED>
__global__ void __launch_bounds__(32 * DOWN * ACROSS)
    gemm_wmma(const In* a, const In* b, const Out* bias, Out* c, Product p) {
  constexpr int THREADS = 32 * DOWN * ACROSS, ROWS = 16 * M * DOWN, COLUMNS = 16 * N * ACROSS;
  using A = Slice<In, ROWS, BYTES, THREADS, A_ALONG_K, PACKED>;
  using B = Slice<In, COLUMNS, BYTES, THREADS, B_ALONG_K, PACKED>;
  using Held = typename Cores<In>::Held;
  constexpr int K = Cores<In>::K, STEPS = A::DEPTH / K, STAGE = A::SIZE + B::SIZE;
  extern __shared__ __align__(128) unsigned char shared[];
  In* ring = reinterpret_cast<In*>(shared);

  uint2 tile = own_tile<ROWS, COLUMNS, 2048 / ROWS>(a, b, c, p);
  long long top = (long long)tile.x * ROWS, left = (long long)tile.y * COLUMNS;
  long long first = blockIdx.y * p.k_part;
  A slice_a(a + top * p.a_line + first * p.a_step, p.a_line, p.a_step, p.m - top);
  B slice_b(b + left * p.b_line + first * p.b_step, p.b_line, p.b_step, p.n - left);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // now known to be the same in all lanes
  const int y = warp / ACROSS * 16 * M, x = warp % ACROSS * 16 * N;

  fragment<accumulator, 16, 16, K, Sum> sums[M][N];
#pragma unroll
  for (int i = 0; i < M * N; ++i) fill_fragment(sums[i / N][i % N], 0);

  int to_fetch = min(p.k_part, p.k - first), reading = 0, writing = 0;
  auto fetch = [&](int step) {
    slice_a.template fetch<STEPS>(ring + writing * STAGE, step, to_fetch);
    slice_b.template fetch<STEPS>(ring + writing * STAGE + A::SIZE, step, to_fetch);
    if (step < STEPS - 1) return;
    if constexpr (PACKED) asm volatile("cp.async.commit_group;" ::: "memory");
    to_fetch -= A::DEPTH;
    writing = writing + 1 == STAGES ? 0 : writing + 1;
  };
#pragma unroll 1
  for (int stage = 1; stage < STAGES; ++stage)
#pragma unroll
    for (int step = 0; step < STEPS; ++step) fetch(step);

  const In *as, *bs;  // the warp's lines in the current slice
  auto await_slice = [&] {
    if constexpr (PACKED) asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
    as = ring + (reading * STAGE + A::place(y, 0));
    bs = ring + (reading * STAGE + A::SIZE + B::place(x, 0));
    reading = reading + 1 == STAGES ? 0 : reading + 1;
  };
  // Each fragment is loaded as soon as its registers are free, across slices too.
  fragment<matrix_a, 16, 16, K, Held, typename Order<A_ALONG_K>::Is> u[2];
  fragment<matrix_b, 16, 16, K, Held, typename Order<!B_ALONG_K>::Is> v[N];
  await_slice();
  A::load(u[0], as, 0, 0);
#pragma unroll
  for (int j = 0; j < N; ++j) B::load(v[j], bs, 16 * j, 0);
#pragma unroll 1
  while (to_fetch > (1 - STAGES) * A::DEPTH) {
#pragma unroll
    for (int turn = 0; turn < STEPS * M; ++turn) {
      const int i = turn % M, next_k = (turn + 1) / M % STEPS * K;
      if (i == 0) fetch(turn / M);
      if (turn == STEPS * M - 1) await_slice();
      A::load(u[(i + 1) % 2], as, (i + 1) % M * 16, next_k);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        mma_sync(sums[i][j], u[i % 2], v[j], sums[i][j]);
        if (i == M - 1) B::load(v[j], bs, 16 * j, next_k);
      }
    }
  }
  if constexpr (PACKED) asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();

  // A fragment's layout is not documented, so a warp's sums reach c through shared memory.
  constexpr int PITCH = 16 * N + 8, PACK = 16 / sizeof(Out), PER_ROW = 16 * N / PACK;
  Sum* staged = reinterpret_cast<Sum*>(shared) + warp * 16 * PITCH;
  const int lane = threadIdx.x % 32, column = lane % PER_ROW * PACK;
  Sum shift[PACK];
#pragma unroll
  for (int j = 0; j < PACK; ++j) shift[j] = bias_at<Sum>(bias, left + x + column + j, p);
#pragma unroll
  for (int i = 0; i < M; ++i) {
#pragma unroll
    for (int j = 0; j < N; ++j) store_matrix_sync(staged + 16 * j, sums[i][j], PITCH, mem_row_major);
    __syncwarp();
#pragma unroll 1
    for (int row = lane / PER_ROW; row < 16; row += 32 / PER_ROW) {
      auto found = *reinterpret_cast<Pack<Sum, PACK>*>(staged + row * PITCH + column);
      Pack<Out, PACK> values;
#pragma unroll
      for (int j = 0; j < PACK; ++j) values.at[j] = Out(activate<F>(found.at[j] + shift[j]));
      store_pack(c, top + y + 16 * i + row, left + x + column, p, values);
    }
    __syncwarp();
  }
}
