// Cut float32 b, of any strides, into the planes that `Thirds` reads. Their rows are `pitch` long.
#include "gemm.cuh"
#include "thirds.cuh"

// A block covers one slice of 64 columns, and a thread eight neighbours in a row.
__global__ void gemm_cut(const float* __restrict__ b, unsigned short* __restrict__ planes,
                         long long pitch, Product p) {
  constexpr int DEPTH = THIRDS_DEPTH;
  unsigned across = (p.n + 63) / 64, slice = blockIdx.x / across, row = threadIdx.x / 8;
  long long k = slice * DEPTH + row, column = blockIdx.x % across * 64 + threadIdx.x % 8 * 8;
  if (column >= p.n) return;
  auto at = [&](long long j) { return k < p.k && j < p.n ? b[j * p.b_line + k * p.b_step] : 0; };
  Pack<unsigned, 4> thirds[3];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    cut(at(column + 2 * i), at(column + 2 * i + 1), thirds[0].at[i], thirds[1].at[i], thirds[2].at[i]);
#pragma unroll
  for (int i = 0; i < 3; ++i)
    *reinterpret_cast<Pack<unsigned, 4>*>(planes + ((3 * slice + i) * DEPTH + row) * pitch + column) =
        thirds[i];
}
