// The product on tensor cores through WMMA: float16, tf32, and int8 into int32.
// A block computes ROWS x COLUMNS of c, in squares of WARP x WARP, one to a warp. Slices of the
// operands, BYTES deep in k, arrive in a ring of STAGES buffers while earlier ones are multiplied.
#include <mma.h>

#include "gemm.cuh"

using namespace nvcuda::wmma;

// The element in memory, the element in a fragment, and a fragment's depth in k.
template <class In> struct Cores { using Stored = In; using Held = In; static constexpr int K = 16; };
template <> struct Cores<Half> { using Stored = half; using Held = half; static constexpr int K = 16; };
#if __CUDA_ARCH__ >= 800
template <> struct Cores<float> { using Stored = float; using Held = precision::tf32; static constexpr int K = 8; };
#endif
template <bool ROW_MAJOR> struct Order { using Is = row_major; };
template <> struct Order<false> { using Is = col_major; };

// One operand's slice in shared memory. It keeps the order that it has in global memory, where it
// is HEIGHT runs of WIDTH elements. If PACKED, those are contiguous and start at multiples of 16.
template <class In, int LINES, int BYTES, int THREADS, bool ALONG_K, bool PACKED>
struct Slice {
  static constexpr int DEPTH = BYTES / sizeof(In), PACK = 16 / sizeof(In);
  static constexpr int HEIGHT = ALONG_K ? LINES : DEPTH, WIDTH = ALONG_K ? DEPTH : LINES;
  // Padding spreads runs over the banks. A fragment must start at a multiple of 32 bytes, which
  // 16 int8s do not span, so int8 lies in panels of that width instead.
  static constexpr bool PANELS = sizeof(In) == 1;
  static constexpr int PITCH = PANELS ? 16 : WIDTH + (ALONG_K ? PACK : 8), PANEL = HEIGHT * 16 + 32;
  static constexpr int SIZE = PANELS ? WIDTH / 16 * PANEL : HEIGHT * PITCH;
  static constexpr int ACROSS = WIDTH / PACK, DOWN = THREADS / ACROSS;  // threads
  static_assert(HEIGHT % DOWN == 0);

  const In* from;
  long long run_stride, stride;
  int y, x, lines;

  static __device__ int offset(int y, int x) { return y * PITCH + (PANELS ? x / 16 * PANEL : x); }

  __device__ Slice(const In* base, long long line_stride, long long step, long long lines_left) {
    run_stride = ALONG_K ? line_stride : step;
    stride = PACKED ? 1 : ALONG_K ? step : line_stride;
    y = threadIdx.x / ACROSS;
    x = threadIdx.x % ACROSS * PACK;
    from = base + y * run_stride + x * stride;
    lines = min(lines_left, (long long)LINES);
  }

  // Copy `count` elements, and zeros after them, to 16 bytes of shared memory.
  __device__ void copy(In* to, const In* source, int count) const {
    if constexpr (PACKED) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::
                   "r"(unsigned(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(source)),
                   "r"(count * int(sizeof(In))) : "memory");
    } else {
      Pack<In, PACK> values = {};
#pragma unroll
      for (int i = 0; i < PACK; ++i)
        if (i < count) values.at[i] = source[i * stride];
      *reinterpret_cast<Pack<In, PACK>*>(to) = values;
    }
  }

  __device__ void fetch(In* slice, int k_left, const In* anywhere) {
    In* to = slice + offset(y, x);
    if (PACKED && lines == LINES && k_left >= DEPTH) {
#pragma unroll
      for (int i = 0; i < HEIGHT; i += DOWN) copy(to + i * PITCH, from + i * run_stride, PACK);
    } else {
      int height = (ALONG_K ? lines : k_left) - y, width = (ALONG_K ? k_left : lines) - x;
#pragma unroll 1
      for (int i = 0; i < HEIGHT; i += DOWN) {
        int count = i < height ? max(0, min(width, PACK)) : 0;
        copy(to + i * PITCH, count ? from + i * run_stride : anywhere, count);
      }
    }
    from += DEPTH * (ALONG_K ? stride : run_stride);
  }

  template <class Fragment>
  static __device__ void load(Fragment& fragment, const In* slice, int line, int k) {
    slice += ALONG_K ? offset(line, k) : offset(k, line);
    load_matrix_sync(fragment, reinterpret_cast<const typename Cores<In>::Stored*>(slice), PITCH);
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(In) == 4)
#pragma unroll
      for (float& value : fragment.x) value = __float_to_tf32(value);
#endif
  }
};

template <class In, class Sum, class Out, Activation F, int ROWS, int COLUMNS, int WARP, int BYTES,
          int STAGES, bool A_ALONG_K, bool B_ALONG_K, bool PACKED>
__global__ void __launch_bounds__(ROWS / WARP * COLUMNS / WARP * 32)
    gemm_wmma(const In* a, const In* b, const Out* bias, Out* c, Product p) {
  constexpr int THREADS = ROWS / WARP * COLUMNS / WARP * 32, N = WARP / 16, K = Cores<In>::K;
  using A = Slice<In, ROWS, BYTES, THREADS, A_ALONG_K, PACKED>;
  using B = Slice<In, COLUMNS, BYTES, THREADS, B_ALONG_K, PACKED>;
  using Held = typename Cores<In>::Held;
  constexpr int STEPS = A::DEPTH / K, STAGE = A::SIZE + B::SIZE;
  extern __shared__ __align__(128) unsigned char shared[];
  In* ring = reinterpret_cast<In*>(shared);

  uint2 tile = tile_at<16>(blockIdx.x, (p.m + ROWS - 1) / ROWS, (p.n + COLUMNS - 1) / COLUMNS);
  long long top = (long long)tile.x * ROWS, left = (long long)tile.y * COLUMNS;
  long long first = blockIdx.y * p.k_part;
  A slice_a(a + top * p.a_line + first * p.a_step, p.a_line, p.a_step, p.m - top);
  B slice_b(b + left * p.b_line + first * p.b_step, p.b_line, p.b_step, p.n - left);
  int warp = threadIdx.x / 32, y = warp / (COLUMNS / WARP) * WARP, x = warp % (COLUMNS / WARP) * WARP;

  fragment<matrix_a, 16, 16, K, Held, typename Order<A_ALONG_K>::Is> u[2][N];
  fragment<matrix_b, 16, 16, K, Held, typename Order<!B_ALONG_K>::Is> v[2][N];
  fragment<accumulator, 16, 16, K, Sum> sums[N][N];
#pragma unroll
  for (int i = 0; i < N * N; ++i) fill_fragment(sums[i / N][i % N], 0);

  int k_left = min(p.k_part, p.k - first), to_fetch = k_left, reading = 0, writing = 0;
  auto fetch = [&] {
    if (to_fetch > 0) {
      slice_a.fetch(ring + writing * STAGE, to_fetch, a);
      slice_b.fetch(ring + writing * STAGE + A::SIZE, to_fetch, b);
    }
    if constexpr (PACKED) asm volatile("cp.async.commit_group;" ::: "memory");
    to_fetch -= A::DEPTH;
    writing = writing + 1 == STAGES ? 0 : writing + 1;
  };
  auto await_slice = [&] {
    if constexpr (PACKED) asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
  };
  auto load = [&](int step) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      A::load(u[step % 2][i], ring + reading * STAGE, y + 16 * i, step * K);
      B::load(v[step % 2][i], ring + reading * STAGE + A::SIZE, x + 16 * i, step * K);
    }
  };

#pragma unroll 1
  for (int stage = 1; stage < STAGES; ++stage) fetch();
  await_slice();
  load(0);
#pragma unroll 1
  for (; k_left > 0; k_left -= A::DEPTH) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      // Fragments are loaded a step ahead of their product, across slices too.
      if (step + 1 < STEPS) {
        load(step + 1);
      } else if (k_left > A::DEPTH) {
        await_slice();
        reading = reading + 1 == STAGES ? 0 : reading + 1;
        load(0);
      }
#pragma unroll
      for (int i = 0; i < N * N; ++i)
        mma_sync(sums[i / N][i % N], u[step % 2][i / N], v[step % 2][i % N], sums[i / N][i % N]);
      if (step == 0) fetch();
    }
  }

  // A fragment's layout is not documented, so the sums reach c through shared memory.
  constexpr int PITCH = COLUMNS + 8, PACK = 16 / sizeof(Out), ACROSS = COLUMNS / PACK;
  Sum* staged = reinterpret_cast<Sum*>(shared);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N * N; ++i)
    store_matrix_sync(staged + (y + i / N * 16) * PITCH + x + i % N * 16, sums[i / N][i % N], PITCH,
                      mem_row_major);
  int column = threadIdx.x % ACROSS * PACK;
  Sum shift[PACK];
#pragma unroll
  for (int j = 0; j < PACK; ++j) shift[j] = bias_at<Sum>(bias, left + column + j, p);
  __syncthreads();
#pragma unroll 1
  for (int row = threadIdx.x / ACROSS; row < ROWS; row += THREADS / ACROSS) {
    auto found = *reinterpret_cast<Pack<Sum, PACK>*>(staged + row * PITCH + column);
    Pack<Out, PACK> values;
#pragma unroll
    for (int j = 0; j < PACK; ++j) values.at[j] = Out(activate<F>(found.at[j] + shift[j]));
    store_pack(c, top + row, left + column, p, values);
  }
}
