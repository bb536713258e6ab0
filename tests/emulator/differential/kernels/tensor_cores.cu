// Tensor cores: every WMMA shape and type. Small whole numbers make each product exact.
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
typedef __nv_bfloat16 bf16;

// D = A B + C for one tile. Every matrix is stored with a leading dimension of 32.
template <int M, int N, int K, class LayoutA, class LayoutB, class In, class Sum>
__device__ void tile(const In* a, const In* b, Sum* c, layout_t layout) {
  fragment<matrix_a, M, N, K, In, LayoutA> fa;
  fragment<matrix_b, M, N, K, In, LayoutB> fb;
  fragment<accumulator, M, N, K, Sum> sum;
  load_matrix_sync(fa, a, 32);
  load_matrix_sync(fb, b, 32);
  load_matrix_sync(sum, c, 32, layout);
  mma_sync(sum, fa, fb, sum);
  store_matrix_sync(c, sum, 32, layout);
}

// launch(1, 32, ints(f16, -4, 5, n=1024), ints(f16, -4, 5, n=1024), ints(f16, -9, 9, n=3072))
KERNEL wmma_half_to_half(const half* a, const half* b, half* c) {
  tile<16, 16, 16, row_major, row_major>(a, b, c, mem_row_major);
  tile<32, 8, 16, col_major, row_major>(a, b, c + 1024, mem_col_major);
  tile<8, 32, 16, row_major, col_major>(a, b, c + 2048, mem_row_major);
}

// launch(1, 32, ints(f16, -99, 99, n=1024), ints(f16, -99, 99, n=1024), ints(f32, -9, 9, n=3072))
KERNEL wmma_half_to_float(const half* a, const half* b, float* c) {
  tile<16, 16, 16, col_major, col_major>(a, b, c, mem_col_major);
  tile<32, 8, 16, row_major, row_major>(a, b, c + 1024, mem_col_major);
  tile<8, 32, 16, col_major, row_major>(a, b, c + 2048, mem_row_major);
}

// launch(1, 32, ints(bf16, -99, 99, n=1024), ints(bf16, -99, 99, n=1024), ints(f32, -9, 9, n=3072))
KERNEL wmma_bfloat(const bf16* a, const bf16* b, float* c) {
  tile<16, 16, 16, row_major, col_major>(a, b, c, mem_col_major);
  tile<32, 8, 16, col_major, col_major>(a, b, c + 1024, mem_row_major);
  tile<8, 32, 16, row_major, row_major>(a, b, c + 2048, mem_row_major);
}

// launch(1, 32, ints(i8, -128, 128, n=1024), ints(i8, -128, 128, n=1024), ints(i32, -9, 9, n=3072))
KERNEL wmma_int8(const i8* a, const i8* b, int* c) {
  tile<16, 16, 16, col_major, row_major>(a, b, c, mem_col_major);
  tile<32, 8, 16, row_major, col_major>(a, b, c + 1024, mem_row_major);
  tile<8, 32, 16, col_major, col_major>(a, b, c + 2048, mem_col_major);
}

// launch(1, 32, ints(u8, 0, 256, n=1024), ints(u8, 0, 256, n=1024), ints(i32, -9, 9, n=3072))
KERNEL wmma_uint8(const u8* a, const u8* b, int* c) {
  tile<16, 16, 16, row_major, row_major>(a, b, c, mem_col_major);
  tile<32, 8, 16, col_major, row_major>(a, b, c + 1024, mem_row_major);
  tile<8, 32, 16, row_major, col_major>(a, b, c + 2048, mem_col_major);
}

// launch(1, 32, ints(f64, -999, 999, n=256), ints(f64, -999, 999, n=256), ints(f64, -9, 9, n=512))
KERNEL wmma_double(const double* a, const double* b, double* c) {
  tile<8, 8, 4, row_major, col_major>(a, b, c, mem_row_major);
  tile<8, 8, 4, col_major, row_major>(a, b, c + 256, mem_col_major);
}

// launch(1, 32, uniform(f32, -1, 1, n=128), uniform(f32, -1, 1, n=128), out(f32, 8), atol=4e-7)
KERNEL wmma_tf32(const float* a, const float* b, float* c) {
  fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> fa;
  fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> fb;
  fragment<accumulator, 16, 16, 8, float> sum;
  fill_fragment(sum, 0);
  load_matrix_sync(fa, a, 8);
  load_matrix_sync(fb, b, 16);
  // A is rounded to tf32 here. The hardware truncates B.
  for (int k = 0; k < fa.num_elements; k++) fa.x[k] = __float_to_tf32(fa.x[k]);
  mma_sync(sum, fa, fb, sum);
  store_matrix_sync(c, sum, 16, mem_row_major);
}

// launch(1, 32, edges(u32, n=32), edges(u32, n=32), out(i32, n=128))
template <class In>
__device__ void nibble_tile(const u32* a, const u32* b, int* c) {
  fragment<matrix_a, 8, 8, 32, In, row_major> fa;
  fragment<matrix_b, 8, 8, 32, In, col_major> fb;
  fragment<accumulator, 8, 8, 32, int> sum;
  fill_fragment(sum, 3);
  load_matrix_sync(fa, a, 32);
  load_matrix_sync(fb, b, 32);
  mma_sync(sum, fa, fb, sum);
  store_matrix_sync(c, sum, 8, mem_row_major);
}
KERNEL wmma_four_bits(const u32* a, const u32* b, int* c) {
  nibble_tile<experimental::precision::s4>(a, b, c);
  nibble_tile<experimental::precision::u4>(a, b, c + 64);
}

// launch(1, 32, edges(u32, n=32), edges(u32, n=32), out(i32, n=64))
KERNEL wmma_single_bits(const u32* a, const u32* b, int* c) {
  fragment<matrix_a, 8, 8, 128, experimental::precision::b1, row_major> fa;
  fragment<matrix_b, 8, 8, 128, experimental::precision::b1, col_major> fb;
  fragment<accumulator, 8, 8, 128, int> sum;
  fill_fragment(sum, 0);
  load_matrix_sync(fa, a, 128);
  load_matrix_sync(fb, b, 128);
  bmma_sync(sum, fa, fb, sum, experimental::bmmaBitOpXOR);
  bmma_sync(sum, fa, fb, sum, experimental::bmmaBitOpAND);
  store_matrix_sync(c, sum, 8, mem_row_major);
}

// launch(1, 32, ints(i8, -128, 128, n=256), ints(i8, -128, 128, n=256), edges(i32, n=256))
KERNEL wmma_saturating(const i8* a, const i8* b, int* c) {
  fragment<matrix_a, 16, 16, 16, i8, row_major> fa;
  fragment<matrix_b, 16, 16, 16, i8, col_major> fb;
  fragment<accumulator, 16, 16, 16, int> sum;
  load_matrix_sync(fa, a, 16);
  load_matrix_sync(fb, b, 16);
  load_matrix_sync(sum, c, 16, mem_row_major);
  mma_sync(sum, fa, fb, sum, true);
  store_matrix_sync(c, sum, 16, mem_row_major);
}

// launch(2, 128, uniform(f16, -1, 1, n=4096), uniform(f16, -1, 1, n=2048), out(f32, 8), atol=1e-6)
KERNEL wmma_through_shared_with_epilogue(const half* a, const half* b, float* c) {
  __shared__ __align__(32) half tile_a[32][24], tile_b[16][40];
  fragment<matrix_a, 16, 16, 16, half, row_major> fa;
  fragment<matrix_b, 16, 16, 16, half, row_major> fb;
  fragment<accumulator, 16, 16, 16, float> sum;
  int row = threadIdx.x / 64 * 16, column = threadIdx.x / 32 % 2 * 16;
  fill_fragment(sum, 0);
  for (int k = 0; k < 64; k += 16) {
    for (int i = threadIdx.x; i < 512; i += 128) {
      tile_a[i / 16][i % 16] = a[(blockIdx.x * 32 + i / 16) * 64 + k + i % 16];
      tile_b[i / 32][i % 32] = b[(k + i / 32) * 32 + i % 32];
    }
    __syncthreads();
    load_matrix_sync(fa, &tile_a[row][0], 24);
    load_matrix_sync(fb, &tile_b[0][column], 40);
    mma_sync(sum, fa, fb, sum);
    __syncthreads();
  }
  for (int k = 0; k < sum.num_elements; k++) sum.x[k] = fmaxf(0.5f * sum.x[k], 0);
  store_matrix_sync(c + (blockIdx.x * 32 + row) * 32 + column, sum, 32, mem_row_major);
}

// launch(1, 32, ints(f16, -9, 9, n=256), ints(f16, -9, 9, n=128), out(f32, 4))
KERNEL ldmatrix_and_mma(const uint4* a, const uint4* b, float* out) {
  __shared__ uint4 tile_a[32], tile_b[16];
  tile_a[lane()] = a[lane()];
  if (lane() < 16) tile_b[lane()] = b[lane()];
  __syncwarp();
  u32 fa[4], fb[2];
  u32 from_a = __cvta_generic_to_shared(tile_a + lane() % 16 * 2 + lane() / 16);
  u32 from_b = __cvta_generic_to_shared(tile_b + lane() % 16);
  float d[4] = {1, 2, 3, 4};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fa[0]), "=r"(fa[1]), "=r"(fa[2]), "=r"(fa[3]) : "r"(from_a) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(fb[0]), "=r"(fb[1]) : "r"(from_b) : "memory");
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(fa[0]), "r"(fa[1]), "r"(fa[2]), "r"(fa[3]), "r"(fb[0]), "r"(fb[1]));
  put(out, d[0], d[1], d[2], d[3]);
}
