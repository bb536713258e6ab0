// Softmax, or its logarithm, along the rows of a dense matrix. blockDim.x threads share a row.
#include "lanes.cuh"

namespace gpulib {

// Each thread holds PACKS packs of VECTOR elements in registers, so most rows are read only once.
// A row that is longer than its threads can hold is taken in chunks. A first pass keeps a running
// maximum and sum, and leaves the last chunk in registers; the others are read again, from L2.
template <typename T, bool LOG, int VECTOR, int PACKS>
__global__ void __launch_bounds__(1024)
    softmax(i64 rows, i64 columns, Pack<T, VECTOR>* __restrict__ y, const Pack<T, VECTOR>* __restrict__ x) {
  using W = Wide<T>;
  constexpr int HELD = VECTOR * PACKS;
  const W lowest = -__int_as_float(0x7f800000);
  const i64 row = i64(blockIdx.x) * blockDim.y + threadIdx.y, packs = columns / VECTOR;
  const int chunk = PACKS * blockDim.x;
  x += row * packs + threadIdx.x, y += row * packs + threadIdx.x;

  // The packs from this thread's first to the end of the chunk. Threads past the last row get none.
  auto reach = [&](i64 start) { return row < rows ? int(min(packs - start, i64(chunk))) - int(threadIdx.x) : 0; };
  // The hardware's quick exponential is far more exact than a 16-bit float.
  auto power_of_e = [](W x) -> W { return sizeof(T) == 2 ? __expf(x) : exp(x); };
  W values[HELD];
  auto read = [&](i64 start) {
    Pack<T, VECTOR> found[PACKS];
#pragma unroll
    for (int i = 0; i < PACKS; i++) {
      for (T& item : found[i].item) item = convert<T>(lowest);
      if (i * int(blockDim.x) < reach(start)) found[i] = x[start + i * blockDim.x];
    }
#pragma unroll
    for (int i = 0; i < HELD; i++) values[i] = widen(found[i / VECTOR][i % VECTOR]);
  };

  // `total` is the sum of exp(x - largest). A NaN reaches it, and so the whole row.
  W largest = lowest, total = 0;
  i64 start = 0;
#pragma unroll 1
  for (;; start += chunk) {
    const bool last = start + chunk >= packs;
    const W before = largest;
    read(start);
#pragma unroll
    for (W value : values) largest = fmax(largest, value);
    if (last) largest = row_max(largest);
    // While all are -inf, which masks an element, subtracting the largest would give NaN.
    const W shift = largest == lowest ? 0 : largest;
    total *= power_of_e(before - shift);
#pragma unroll
    for (W& value : values) {
      W power = power_of_e(value - shift);
      total += power;
      value = LOG ? value - largest : power;
    }
    if (last) break;
  }
  total = row_sum(total);

  const W scale = LOG ? log(total) : 1 / total;
#pragma unroll 1
  for (;;) {
#pragma unroll
    for (int i = 0; i < PACKS; i++) {
      Pack<T, VECTOR> results;
#pragma unroll
      for (int k = 0; k < VECTOR; k++)
        results.item[k] = convert<T>(LOG ? values[i * VECTOR + k] - scale : values[i * VECTOR + k] * scale);
      if (i * int(blockDim.x) < reach(start)) y[start + i * blockDim.x] = results;
    }
    if (start == 0) break;
    read(start -= chunk);
#pragma unroll
    for (W& value : values) value = LOG ? value - largest : power_of_e(value - largest);
  }
}

template <typename T, bool LOG>
__global__ void softmax_gradient(i64 rows, i64 columns, T* dx, const T* dy, const T* y) {
  const i64 row = i64(blockIdx.x) * blockDim.y + threadIdx.y;
  const i64 first = row * columns + threadIdx.x, end = row < rows ? (row + 1) * columns : 0;
  Wide<T> total = 0;
#pragma unroll 1
  for (i64 i = first; i < end; i += blockDim.x) total += LOG ? widen(dy[i]) : widen(dy[i]) * widen(y[i]);
  total = row_sum(total);
#pragma unroll 1
  for (i64 i = first; i < end; i += blockDim.x) {
    Wide<T> grad = widen(dy[i]), value = widen(y[i]);
    dx[i] = convert<T>(LOG ? grad - exp(value) * total : value * (grad - total));
  }
}

}  // namespace gpulib
