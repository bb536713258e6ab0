// CUB's warp and block primitives.
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

struct Larger {
  template <class T> __device__ T operator()(T a, T b) const { return a > b ? a : b; }
};

// launch(2, 64, uniform(f32, -9, 9), ints(i32, 0, 5), out(f32, n=4), zeros(i32, 128))
KERNEL cub_warp_reduce(const float* x, const int* y, float* sums, int* segments) {
  __shared__ cub::WarpReduce<float>::TempStorage floats[2];
  __shared__ cub::WarpReduce<int>::TempStorage ints[2];
  float sum = cub::WarpReduce<float>(floats[threadIdx.x / 32]).Sum(x[gid()]);
  if (lane() == 0) sums[gid() / 32] = sum;
  bool head = y[gid()] == 0;
  int segment = cub::WarpReduce<int>(ints[threadIdx.x / 32]).HeadSegmentedSum(gid(), head);
  if (head) segments[gid()] = segment;
}

// launch(2, 64, ints(i64, -999, 999), out(i64, 3))
KERNEL cub_warp_scan(const i64* x, i64* out) {
  using Scan = cub::WarpScan<i64, 16>;
  __shared__ Scan::TempStorage storage[4];
  i64 before, total, largest;
  Scan(storage[threadIdx.x / 16]).ExclusiveSum(x[gid()], before, total);
  __syncwarp();
  Scan(storage[threadIdx.x / 16]).InclusiveScan(x[gid()], largest, Larger());
  put(out, before, total, largest);
}

// launch(3, 128, uniform(f64, -9, 9), out(f64, n=6))
KERNEL cub_block_reduce(const double* x, double* out) {
  using Reduce = cub::BlockReduce<double, 128>;
  __shared__ Reduce::TempStorage storage;
  double sum = Reduce(storage).Sum(x[gid()]);
  __syncthreads();
  double largest = Reduce(storage).Reduce(x[gid()], Larger(), 77);
  if (threadIdx.x == 0) out[2 * blockIdx.x] = sum, out[2 * blockIdx.x + 1] = largest;
}

// launch(2, 100, ints(i32, -99, 99), out(i32, n=2))
KERNEL cub_raking_reduce(const int* x, int* out) {
  using Reduce = cub::BlockReduce<int, 100, cub::BLOCK_REDUCE_RAKING>;
  __shared__ Reduce::TempStorage storage;
  int sum = Reduce(storage).Sum(x[gid()]);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

// launch(2, 96, ints(i32, -99, 99), out(i32, 3))
KERNEL cub_block_scan(const int* x, int* out) {
  using Raking = cub::BlockScan<int, 96>;
  using Warps = cub::BlockScan<int, 96, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ union { Raking::TempStorage raking; Warps::TempStorage warps; } storage;
  int before, total, largest;
  Raking(storage.raking).ExclusiveSum(x[gid()], before, total);
  __syncthreads();
  Warps(storage.warps).InclusiveScan(x[gid()], largest, Larger());
  put(out, before, total, largest);
}

// launch(1, 64, i32(201), edges(i16, n=201), out(i16, n=201))
KERNEL cub_ragged_load_and_store(int n, const short* x, short* out) {
  using Load = cub::BlockLoad<short, 64, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Store = cub::BlockStore<short, 64, 4, cub::BLOCK_STORE_TRANSPOSE>;
  __shared__ union { Load::TempStorage load; Store::TempStorage store; } storage;
  short items[4];
  Load(storage.load).Load(x, items, n);
  for (int k = 0; k < 4; k++) items[k] ^= threadIdx.x;
  __syncthreads();
  Store(storage.store).Store(out, items, n);
}

// launch(2, 64, uniform(f32, -99, 99, n=256), out(f32, 2), out(i32, 2))
KERNEL cub_radix_sort(const float* x, float* sorted, int* order) {
  using Sort = cub::BlockRadixSort<float, 64, 2, int>;
  __shared__ Sort::TempStorage storage;
  int index[2] = {2 * gid(), 2 * gid() + 1};
  float keys[2] = {x[index[0]], x[index[1]]};
  Sort(storage).SortDescending(keys, index);
  put(sorted, keys[0], keys[1]);
  put(order, index[0], index[1]);
}

// launch(1, 64, edges(i32, n=192), out(i32, 3))
KERNEL cub_merge_sort(const int* x, int* out) {
  using Sort = cub::BlockMergeSort<int, 64, 3>;
  __shared__ Sort::TempStorage storage;
  int keys[3] = {x[gid()], x[gid() + 64], x[gid() + 128]};
  Sort(storage).Sort(keys, [](int a, int b) { return a < b; });
  put(out, keys[0], keys[1], keys[2]);
}

// launch(1, 64, ints(u8, 0, 32, n=256), out(u32, n=32))
KERNEL cub_histogram(const u8* x, u32* out) {
  using Histogram = cub::BlockHistogram<u8, 64, 4, 32>;
  __shared__ Histogram::TempStorage storage;
  __shared__ u32 bins[32];
  u8 items[4];
  cub::LoadDirectBlocked(threadIdx.x, x, items);
  Histogram(storage).Histogram(items, bins);
  __syncthreads();
  if (threadIdx.x < 32) out[threadIdx.x] = bins[threadIdx.x];
}

// launch(2, 64, ints(i32, 0, 3, n=256), out(i32, 4))
KERNEL cub_discontinuity(const int* x, int* out) {
  using Flags = cub::BlockDiscontinuity<int, 64>;
  __shared__ Flags::TempStorage storage;
  int items[2] = {x[2 * gid()], x[2 * gid() + 1]}, heads[2], tails[2];
  Flags(storage).FlagHeadsAndTails(heads, tails, items, [](int a, int b) { return a != b; });
  put(out, heads[0], heads[1], tails[0], tails[1]);
}
