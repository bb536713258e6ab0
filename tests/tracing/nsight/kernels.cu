// Kernels whose memory traffic is recorded from Nsight Compute. Each takes an input of 65,536
// floats and an output of as many. `cases.py` has their grids and blocks.
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(copy) { y[INDEX] = x[INDEX]; }

KERNEL(copy_shifted) { y[INDEX + 3] = x[INDEX + 1]; }

KERNEL(copy_strided) { y[INDEX * 2] = x[INDEX * 16]; }

KERNEL(copy_vectors) { ((float4*)y)[INDEX] = ((const float4*)x)[INDEX]; }

KERNEL(copy_halves) { ((__half*)y)[INDEX] = ((const __half*)x)[INDEX]; }

KERNEL(copy_bytes_ragged) {
  if (INDEX < 1000) ((char*)y)[INDEX] = ((const char*)x)[INDEX * 3];
}

KERNEL(broadcast) { y[INDEX] = x[blockIdx.x]; }

KERNEL(gather) { y[INDEX] = x[INDEX * 2654435761u >> 22]; }

struct Particle { float x, y, z; };

KERNEL(array_of_structs) {
  Particle p = ((const Particle*)x)[INDEX];
  y[INDEX] = p.x + p.y * p.z;
}

KERNEL(every_third_thread) {
  if (threadIdx.x % 3 == 0) y[INDEX] = x[INDEX];
}

KERNEL(stencil) {
  int i = INDEX + 1;
  y[i] = x[i - 1] + x[i] + x[i + 1];
}

KERNEL(row_sums) {
  float sum = 0;
  for (int k = 0; k < 50; k++) sum += x[INDEX * 50 + k];
  y[INDEX] = sum;
}

KERNEL(scatter_add) { atomicAdd(&y[INDEX * 5 % 512], x[INDEX]); }

KERNEL(transpose_plain) {
  int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
  y[column * 128 + row] = x[row * 128 + column];
}

template <int PITCH> __device__ void through_tile(const float* x, float* y) {
  __shared__ float tile[32][PITCH];
  int left = blockIdx.x * 32, top = blockIdx.y * 32;
  tile[threadIdx.y][threadIdx.x] = x[(top + threadIdx.y) * 128 + left + threadIdx.x];
  __syncthreads();
  y[(left + threadIdx.y) * 128 + top + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

KERNEL(transpose_tiled) { through_tile<32>(x, y); }

KERNEL(transpose_padded) { through_tile<33>(x, y); }

KERNEL(sum_interleaved) {
  __shared__ float sums[256];
  int t = threadIdx.x;
  sums[t] = x[INDEX];
  __syncthreads();
  for (int step = 1; step < blockDim.x; step *= 2) {
    int at = 2 * step * t;
    if (at < blockDim.x) sums[at] += sums[at + step];
    __syncthreads();
  }
  if (t == 0) y[blockIdx.x] = sums[0];
}

KERNEL(sum_sequential) {
  __shared__ float sums[256];
  int t = threadIdx.x;
  sums[t] = x[INDEX];
  __syncthreads();
  for (int step = 128; step; step /= 2) {
    if (t < step) sums[t] += sums[t + step];
    __syncthreads();
  }
  if (t == 0) y[blockIdx.x] = sums[0];
}

template <typename T, int STRIDE> __device__ void through_shared(const float* x, float* y) {
  __shared__ T items[128 * STRIDE];
  items[threadIdx.x * STRIDE] = ((const T*)x)[INDEX];
  __syncthreads();
  ((T*)y)[INDEX] = items[(127 - threadIdx.x) * STRIDE];
}

KERNEL(shared_bytes) { through_shared<char, 1>(x, y); }

KERNEL(shared_halves_strided) { through_shared<__half, 16>(x, y); }

KERNEL(shared_doubles) { through_shared<double, 1>(x, y); }

KERNEL(shared_doubles_strided) { through_shared<double, 4>(x, y); }

KERNEL(shared_vectors) { through_shared<float4, 1>(x, y); }

KERNEL(shared_vectors_strided) { through_shared<float4, 2>(x, y); }

template <int TILE, int PITCH> __device__ void product(const float* x, float* y) {
  __shared__ float left[TILE][PITCH], right[TILE][PITCH];
  int tx = threadIdx.x, ty = threadIdx.y;
  int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
  float sum = 0;
  for (int start = 0; start < 64; start += TILE) {
    left[ty][tx] = x[row * 64 + start + tx];
    right[ty][tx] = x[4096 + (start + ty) * 64 + column];
    __syncthreads();
    for (int k = 0; k < TILE; k++) sum += left[ty][k] * right[k][tx];
    __syncthreads();
  }
  y[row * 64 + column] = sum;
}

KERNEL(product_16) { product<16, 16>(x, y); }

KERNEL(product_32) { product<32, 32>(x, y); }

KERNEL(product_padded) { product<16, 17>(x, y); }

KERNEL(product_padded_by_two) { product<16, 18>(x, y); }

KERNEL(blur_in_shared) {
  __shared__ float window[256 + 4];
  int t = threadIdx.x;
  window[t] = x[INDEX];
  if (t < 4) window[256 + t] = x[INDEX + 256];
  __syncthreads();
  y[INDEX] = window[t] + window[t + 1] + window[t + 2] + window[t + 3] + window[t + 4];
}

KERNEL(four_each) {
  __shared__ float items[1024];
  int t = threadIdx.x;
  for (int k = 0; k < 4; k++) items[4 * t + k] = x[INDEX + 1024 * k];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 4; k++) sum += items[4 * (255 - t) + k];
  y[INDEX] = sum;
}

KERNEL(histogram) {
  __shared__ int counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&counts[INDEX * 2654435761u >> 24], (int)x[INDEX] + 2);
  __syncthreads();
  y[INDEX] = counts[threadIdx.x];
}

KERNEL(tensor_core_tile) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) __half tile[16 * 64];
  for (int i = threadIdx.x; i < 16 * 64; i += 32) tile[i] = x[i];
  __syncthreads();
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, tile, 64);
  load_matrix_sync(b, tile + 16, 64);
  mma_sync(c, a, b, c);
  store_matrix_sync(y + blockIdx.x * 256, c, 16, mem_row_major);
}

// Of the kernels from here on, the rules were fitted only to `few_bins_counted`.

KERNEL(product_in_registers) {
  __shared__ float left[8][64], right[8][64];
  int t = threadIdx.x, tx = t % 16, ty = t / 16;
  float sums[4][4] = {};
  for (int start = 0; start < 32; start += 8) {
    for (int i = t; i < 512; i += 256) {
      left[i % 8][i / 8] = x[(blockIdx.x * 64 + i / 8) * 32 + start + i % 8];
      right[i / 64][i % 64] = x[16384 + (start + i / 64) * 64 + i % 64];
    }
    __syncthreads();
    for (int k = 0; k < 8; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += left[k][ty * 4 + i] * right[k][tx * 4 + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) y[(blockIdx.x * 64 + ty * 4 + i) * 64 + tx * 4 + j] = sums[i][j];
}

KERNEL(scan_tree) {
  __shared__ float items[512];
  int t = threadIdx.x;
  items[2 * t] = x[2 * INDEX];
  items[2 * t + 1] = x[2 * INDEX + 1];
  for (int step = 1; step <= blockDim.x; step *= 2) {
    __syncthreads();
    int at = 2 * step * (t + 1) - 1;
    if (at < 512) items[at] += items[at - step];
  }
  __syncthreads();
  y[INDEX] = items[2 * t + 1];
}

KERNEL(bitonic_sort) {
  __shared__ unsigned keys[256];
  int t = threadIdx.x;
  keys[t] = INDEX * 2654435761u + (int)x[INDEX];
  __syncthreads();
  for (int size = 2; size <= blockDim.x; size *= 2)
    for (int step = size / 2; step; step /= 2) {
      int other = t ^ step;
      if (other > t) {
        unsigned mine = keys[t], theirs = keys[other];
        if ((mine > theirs) == !(t & size)) keys[t] = theirs, keys[other] = mine;
      }
      __syncthreads();
    }
  y[INDEX] = keys[t];
}

KERNEL(convolution) {
  __shared__ float patch[18][18];
  int tx = threadIdx.x, ty = threadIdx.y;
  for (int i = ty * 16 + tx; i < 18 * 18; i += 256)
    patch[i / 18][i % 18] = x[(blockIdx.y * 16 + i / 18) * 66 + blockIdx.x * 16 + i % 18];
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++) sum += patch[ty + i][tx + j] * x[60000 + 3 * i + j];
  y[(blockIdx.y * 16 + ty) * 64 + blockIdx.x * 16 + tx] = sum;
}

KERNEL(softmax) {
  __shared__ float sums[8];
  float sum = 0, total = 0;
  for (int i = threadIdx.x; i < 1001; i += 256) sum += expf(x[blockIdx.x * 1001 + i]);
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  for (int warp = 0; warp < 8; warp++) total += sums[warp];
  for (int i = threadIdx.x; i < 1001; i += 256)
    y[blockIdx.x * 1001 + i] = expf(x[blockIdx.x * 1001 + i]) / total;
}

KERNEL(bodies) {
  __shared__ float4 others[256];
  float4 mine = others[threadIdx.x] = ((const float4*)x)[INDEX];
  __syncthreads();
  float force = 0;
  for (int i = 0; i < blockDim.x; i++) {
    float4 other = others[i];
    force += (other.x - mine.x) * (other.y - mine.y) * (other.z - mine.z) * other.w;
  }
  y[INDEX] = force;
}

KERNEL(copy_asynchronously) {
  __shared__ float4 stage[256];
  unsigned to = __cvta_generic_to_shared(stage + threadIdx.x);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(x + 4 * INDEX));
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  y[INDEX] = ((float*)stage)[threadIdx.x * 3];
}

KERNEL(few_bins) {
  __shared__ int counts[32];
  if (threadIdx.x < 32) counts[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&counts[threadIdx.x % 4], (int)x[INDEX] + 2);
  __syncthreads();
  y[INDEX] = counts[threadIdx.x % 32];
}

KERNEL(few_bins_counted) {
  __shared__ int counts[32];
  if (threadIdx.x < 32) counts[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&counts[(threadIdx.x + (int)x[INDEX]) % 4], 1);
  __syncthreads();
  y[INDEX] = counts[threadIdx.x % 32];
}

KERNEL(few_bins_of_floats) {
  __shared__ float sums[32];
  if (threadIdx.x < 32) sums[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&sums[threadIdx.x % 4], x[INDEX]);
  __syncthreads();
  y[INDEX] = sums[threadIdx.x % 32];
}
