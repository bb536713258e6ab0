// Kernels whose threads work together: with barriers, shuffles and tensor cores.
// Each follows its launch, and takes the arguments of emulator_plain.cu.
#include <mma.h>
using namespace nvcuda;
#define KERNEL(name) extern "C" __global__ void name(const float* x, const int* picks, float* out, int n)
#define ME int(threadIdx.x)
#define ID int(blockIdx.x * blockDim.x + threadIdx.x)

template <class Combine>
__device__ float over_block(float value, Combine combine) {
  __shared__ float of_warp[32];
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  if (ME % 32 == 0) of_warp[ME / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, of_warp[warp]);
  __syncthreads();
  return value;
}
__device__ float total(float v) { return over_block(v, [](float a, float b) { return a + b; }); }
__device__ float largest(float v) { return over_block(v, [](float a, float b) { return fmaxf(a, b); }); }

// launch("reduction", 4096, 256, 0)
KERNEL(tree_sums) {
  __shared__ float sums[256];
  sums[ME] = x[ID];
  __syncthreads();
  for (int step = 128; step; step /= 2) {
    if (ME < step) sums[ME] += sums[ME + step];
    __syncthreads();
  }
  if (ME == 0) out[blockIdx.x] = sums[0];
}

// launch("reduction", 4096, 256, 0)
KERNEL(shuffle_sums) {
  float sum = total(x[ID]);
  if (ME == 0) out[blockIdx.x] = sum;
}

// launch("reduction", 1024, 256, 0)
KERNEL(last_block_sum) {
  __shared__ bool is_last;
  float sum = total(x[ID]);
  if (ME == 0) {
    out[2 + blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc((unsigned*)out + 1, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  sum = 0;
  for (int i = ME; i < gridDim.x; i += 256) sum += out[2 + i];
  sum = total(sum);
  if (ME == 0) out[0] = sum;
}

// launch("reduction", 2048, 256, 0)
KERNEL(partial_sums) {  // lanes past the eighth load what nothing wrote, and that is never used
  __shared__ float of_warp[32];
  float sum = x[ID];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (ME % 32 == 0) of_warp[ME / 32] = sum;
  __syncthreads();
  if (ME >= 32) return;
  sum = of_warp[ME];
  for (int step = 4; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (ME == 0) out[blockIdx.x] = sum;
}

// launch("reduction", 256, 128, 0)
KERNEL(numbered_barriers) {
  __shared__ float sums[128];
  float sum = x[ID];
  for (int step = 1; step < 64; step *= 2) {
    sums[ME] = sum;
    asm volatile("bar.sync %0, 64;" ::"r"(1 + ME / 64) : "memory");
    sum += sums[ME ^ step];
    asm volatile("bar.sync %0, 64;" ::"r"(1 + ME / 64) : "memory");
  }
  out[ID] = sum;
}

// launch("scan", 1024, 256, 0)
KERNEL(two_buffer_scans) {
  __shared__ float sums[2][256];
  int now = 0;
  sums[0][ME] = x[ID];
  for (int step = 1; step < 256; step *= 2, now ^= 1) {
    __syncthreads();
    sums[now ^ 1][ME] = sums[now][ME] + (ME >= step ? sums[now][ME - step] : 0);
  }
  out[ID] = sums[now][ME];
}

// launch("scan", 1024, 256, 0)
KERNEL(block_scans) {
  __shared__ float sums[256];
  sums[ME] = x[ID];
  for (int step = 1; step < 256; step *= 2) {
    __syncthreads();
    float before = ME >= step ? sums[ME - step] : 0;
    __syncthreads();
    sums[ME] += before;
  }
  out[ID] = sums[ME];
}

// launch("sort", 128, 512, 0)
KERNEL(bitonic_sorts) {
  __shared__ float keys[512];
  keys[ME] = x[ID];
  for (int size = 2; size <= 512; size *= 2)
    for (int step = size / 2; step; step /= 2) {
      __syncthreads();
      int other = ME ^ step;
      if (other > ME && (keys[ME] > keys[other]) == !(ME & size)) {
        float kept = keys[ME];
        keys[ME] = keys[other], keys[other] = kept;
      }
    }
  __syncthreads();
  out[ID] = keys[ME];
}

// launch("product", 256, 256, 256)
KERNEL(tiled_product) {
  __shared__ float left[16][16], right[16][16];
  int i = ME / 16, j = ME % 16, row = blockIdx.x / 16 * 16 + i, column = blockIdx.x % 16 * 16 + j;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[i][j] = x[row * n + start + j];
    right[i][j] = x[n * n + (start + i) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[i][k] * right[k][j];
    __syncthreads();
  }
  out[row * n + column] = sum;
}

// launch("product", 64, 128, 256)
KERNEL(tensor_core_product) {
  __shared__ __align__(32) half left[32][32], right[32][32];
  int row = blockIdx.x / 8 * 32, column = blockIdx.x % 8 * 32, i = ME / 64 * 16, j = ME / 32 % 2 * 16;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 0);
  for (int start = 0; start < n; start += 32) {
    for (int k = ME; k < 1024; k += 128) {
      left[k / 32][k % 32] = x[(row + k / 32) * n + start + k % 32];
      right[k / 32][k % 32] = x[n * n + (start + k / 32) * n + column + k % 32];
    }
    __syncthreads();
    for (int k = 0; k < 32; k += 16) {
      wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
      wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
      wmma::load_matrix_sync(a, &left[i][k], 32);
      wmma::load_matrix_sync(b, &right[k][j], 32);
      wmma::mma_sync(sum, a, b, sum);
    }
    __syncthreads();
  }
  wmma::store_matrix_sync(out + (row + i) * n + column + j, sum, n, wmma::mem_row_major);
}

// launch("attention", 1, 64, 512)
KERNEL(attention_of_64_threads) {
  __shared__ float keys[32][32], values[32][32];
  float query[32], sum[32] = {}, top = -1e30f, weight = 0;
  for (int d = 0; d < 32; d++) query[d] = x[ID * 32 + d];
  for (int start = 0; start < n; start += 32) {
    for (int k = ME; k < 1024; k += 64) {
      keys[k / 32][k % 32] = x[4096 + start * 32 + k];
      values[k / 32][k % 32] = x[65536 + start * 32 + k];
    }
    __syncthreads();
#pragma unroll 1
    for (int j = 0; j < 32; j++) {
      float score = 0;
      for (int d = 0; d < 32; d++) score += query[d] * keys[j][d];
      float next = fmaxf(top, score), scale = expf(top - next), p = expf(score - next);
      for (int d = 0; d < 32; d++) sum[d] = sum[d] * scale + p * values[j][d];
      weight = weight * scale + p, top = next;
    }
    __syncthreads();
  }
  for (int d = 0; d < 32; d++) out[ID * 32 + d] = sum[d] / weight;
}

// launch("cross-entropy", 16, 256, 32000)
KERNEL(cross_entropy) {
  const float* row = x + blockIdx.x * n;
  float top = -1e30f, sum = 0;
  for (int i = ME; i < n; i += 256) top = fmaxf(top, row[i]);
  top = largest(top);
  for (int i = ME; i < n; i += 256) sum += expf(row[i] - top);
  sum = total(sum);
  for (int i = ME; i < n; i += 256)
    out[blockIdx.x * n + i] = expf(row[i] - top) / sum - (i == picks[blockIdx.x] % n);
}
