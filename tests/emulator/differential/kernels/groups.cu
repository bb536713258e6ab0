// Cooperative groups within a block, and asynchronous copies.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_pipeline.h>
namespace cg = cooperative_groups;

// launch(2, (8, 4, 2), ints(i32, -99, 99), out(i32, n=2))
__device__ int group_sum(cg::thread_group group, int* shared, int value) {
  for (int step = group.size() / 2; step; step /= 2) {
    shared[group.thread_rank()] = value;
    group.sync();
    if (group.thread_rank() < step) value += shared[group.thread_rank() + step];
    group.sync();
  }
  return value;
}
KERNEL thread_block_group(const int* x, int* out) {
  __shared__ int shared[64];
  cg::thread_block block = cg::this_thread_block();
  int sum = group_sum(block, shared, x[block.group_index().x * 64 + block.thread_rank()]);
  if (block.thread_rank() == 0) out[blockIdx.x] = sum;
}

// launch(2, 64, ints(i32, 0, 9), out(i32, 8))
KERNEL tiled_partitions(const int* x, int* out) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int a = x[gid()];
  put(out, tile.thread_rank(), tile.meta_group_rank(), tile.shfl(a, 3), tile.shfl_up(a, 1),
      tile.shfl_xor(a, 5), tile.ballot(a > 4), tile.any(a == 0), tile.match_any(a));
}

// launch(2, 64, ints(i32, -99, 99), uniform(f32, -1, 1), out(i32, 4), out(f32))
KERNEL group_reduce_and_scan(const int* x, const float* y, int* out, float* sums) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  auto half = cg::tiled_partition<16>(warp);
  int a = x[gid()];
  put(out, cg::reduce(warp, a, cg::plus<int>()), cg::reduce(half, a, cg::greater<int>()),
      cg::inclusive_scan(warp, a), cg::exclusive_scan(half, a));
  put(sums, cg::reduce(warp, y[gid()], cg::plus<float>()));
}

// launch(2, 64, ints(i32, 0, 99), out(i32, 5))
KERNEL labelled_partitions(const int* x, int* out) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  int a = x[gid()];
  auto same = cg::labeled_partition(warp, a % 3);
  auto side = cg::binary_partition(warp, a > 60);
  put(out, same.size(), same.thread_rank(), same.shfl(a, 0), cg::reduce(side, a, cg::plus<int>()),
      cg::inclusive_scan(side, a));
}

// launch(2, 64, ints(i32, 0, 99), zeros(i32, 1), zeros(i32, 128))
KERNEL coalesced_threads(const int* x, int* count, int* taken) {
  if (x[gid()] % 3) return;
  cg::coalesced_group active = cg::coalesced_threads();
  int first = 0;
  if (active.thread_rank() == 0) first = atomicAdd(count, active.size());
  taken[active.shfl(first, 0) + active.thread_rank()] += 1;
}

// launch(2, 128, ints(i32, -99, 99), out(i32))
KERNEL tile_of_two_warps(const int* x, int* out) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  put(out, cg::reduce(tile, x[gid()], cg::plus<int>()));
}

// launch(2, 64, edges(i32, n=512), out(i32))
KERNEL group_memcpy_async(const int* x, int* out) {
  __shared__ __align__(16) int shared[256];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, shared, x + 256 * blockIdx.x, sizeof shared);
  cg::wait(block);
  put(out, shared[255 - threadIdx.x] ^ shared[threadIdx.x]);
}

// launch(2, 32, edges(i32, n=64 * 20), out(i32))
KERNEL double_buffered_pipeline(const int4* x, int* out) {
  __shared__ int4 stages[2][32];
  int hash = 0;
  __pipeline_memcpy_async(&stages[0][lane()], x + gid(), 16);
  __pipeline_commit();
  for (int k = 0; k < 5; k++) {
    if (k < 4) __pipeline_memcpy_async(&stages[(k + 1) % 2][lane()], x + 64 * (k + 1) + gid(), 16);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    int4 v = stages[k % 2][31 - lane()];
    hash = (hash >> 1) ^ v.x ^ v.w;
    __syncthreads();
  }
  put(out, hash);
}

// launch(1, 32, i32(101), edges(i32, n=101), out(i32, 3))
KERNEL cp_async_fills_with_zeros(int n, const int* x, int* out) {
  __shared__ __align__(16) int wide[128], narrow[64];
  int bytes = 4 * max(0, min(4, n - 4 * lane()));
  u32 to = __cvta_generic_to_shared(wide + 4 * lane());
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(x + 4 * lane()),
               "r"(bytes) : "memory");
  to = __cvta_generic_to_shared(narrow + 2 * lane());
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(to), "l"(x + 2 * lane())
               : "memory");
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
  put(out, wide[lane()], wide[96 + lane()], narrow[63 - lane()]);
}

// launch(2, 32, uniform(f32, -9, 9, n=192), out(f32))
KERNEL thread_pipeline(const float* x, float* out) {
  __shared__ float stages[3][32];
  auto pipeline = cuda::make_pipeline();
  for (int k = 0; k < 3; k++) {
    pipeline.producer_acquire();
    cuda::memcpy_async(&stages[k][lane()], x + 64 * k + gid(), sizeof(float), pipeline);
    pipeline.producer_commit();
  }
  float sum = 0;
  for (int k = 0; k < 3; k++) {
    pipeline.consumer_wait();
    sum += stages[k][lane()];
    pipeline.consumer_release();
  }
  put(out, sum);
}

// launch(2, 64, edges(i32), out(i32, 2))
KERNEL arrive_and_wait_barrier(const int* x, int* out) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ int stored[64], copied[64];
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  stored[threadIdx.x] = x[gid()];
  barrier.wait(barrier.arrive());
  int first = stored[63 - threadIdx.x];
  cuda::memcpy_async(copied + threadIdx.x, x + gid(), sizeof(int), barrier);
  barrier.arrive_and_wait();
  put(out, first, copied[threadIdx.x ^ 33]);
}
