// Copy an operand of any strides into contiguous lines that start at multiples of 16 bytes.
#include "gemm.cuh"

// Each thread gathers 16 bytes. A block covers LINES lines, and its neighbouring threads take
// neighbouring lines: LINES is 32 where those are neighbours in memory, and else 1.
template <class T, int LINES>
__global__ void gemm_repack(const T* __restrict__ from, T* __restrict__ to, int lines, int k,
                            long long line_stride, long long step, long long pitch, int inner_count,
                            long long outer_stride, long long inner_stride) {
  constexpr int PACK = 16 / sizeof(T), WIDTH = 256 / LINES * PACK;
  unsigned across = (k + WIDTH - 1) / WIDTH, down = (lines + LINES - 1) / LINES;
  unsigned matrix = blockIdx.x / across / down;
  from += matrix / inner_count * outer_stride + matrix % inner_count * inner_stride;
  to += matrix * pitch * lines;
  int line = blockIdx.x / across % down * LINES + threadIdx.x % LINES;
  int first = blockIdx.x % across * WIDTH + threadIdx.x / LINES * PACK;
  if (line >= lines || first >= k) return;
  from += line * line_stride + first * step;
  Pack<T, PACK> values = {};
#pragma unroll
  for (int i = 0; i < PACK; ++i)
    if (first + i < k) values.at[i] = from[i * step];
  *reinterpret_cast<Pack<T, PACK>*>(to + line * pitch + first) = values;
}
