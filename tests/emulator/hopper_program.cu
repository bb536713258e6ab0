// Adds its index to each element of a tile, by TMA, with CUDA's own wrappers and in a cluster.
#include <cstdio>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda/barrier>
#include <cuda/ptx>
namespace ptx = cuda::ptx;

__global__ void shift(const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) int tile[8][32];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const int corner[] = {0, 8 * int(blockIdx.x)};
  if (threadIdx.x == 0) {
    init(&barrier, blockDim.x);
    ptx::fence_proxy_async();
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    auto handle = cuda::device::barrier_native_handle(barrier);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &map, corner, handle);
    barrier.wait(cuda::device::barrier_arrive_tx(barrier, 1, sizeof tile));
  } else {
    barrier.wait(barrier.arrive());
  }
  tile[threadIdx.x / 32][threadIdx.x % 32] += threadIdx.x + 1000 * __clusterRelativeBlockRank();
  ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map, corner, tile);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
  }
}

int main() {
  int *x, last;
  cudaMalloc(&x, 16 * 32 * sizeof(int));
  cudaMemset(x, 0, 16 * 32 * sizeof(int));
  PFN_cuTensorMapEncodeTiled_v12000 looked_up;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&looked_up, 12000, 0, nullptr);
  for (auto encode : {looked_up, &cuTensorMapEncodeTiled}) {
    CUtensorMap map;
    cuuint64_t lengths[] = {32, 16}, strides[] = {128};
    cuuint32_t box[] = {32, 8}, steps[] = {1, 1};
    if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, x, lengths, strides, box, steps, {}, {}, {}, {})) return 1;
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config = {2, 256, 0, nullptr, &cluster, 1};
    cudaLaunchKernelEx(&config, shift, map);
  }
  cudaMemcpy(&last, x + 511, sizeof last, cudaMemcpyDeviceToHost);
  printf("%d\n", last);
}
