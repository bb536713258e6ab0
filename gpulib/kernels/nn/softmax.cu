// Softmax, or its logarithm, along the rows of a dense matrix. blockDim.x threads share a row.
#include "lanes.cuh"

namespace gpulib {

// The elements of this thread's row that fall to it. Threads past the last row get none.
#define EACH(i) _Pragma("unroll 1") for (i64 i = start + threadIdx.x; i < end; i += blockDim.x)
#define FIND_ROW                                             \
  i64 row = i64(blockIdx.x) * blockDim.y + threadIdx.y;      \
  i64 start = row * columns, end = row < rows ? start + columns : 0

template <typename T, bool LOG> __global__ void softmax(i64 rows, i64 columns, T* y, const T* x) {
  FIND_ROW;
  Wide<T> largest = -__int_as_float(0x7f800000), total = 0;
  EACH(i) largest = numpy::maximum(largest, widen(x[i]));
  largest = row_max(largest);
  EACH(i) total += exp(widen(x[i]) - largest);
  total = row_sum(total);
  EACH(i) {
    Wide<T> shifted = widen(x[i]) - largest;
    y[i] = convert<T>(LOG ? shifted - log(total) : exp(shifted) / total);
  }
}

template <typename T, bool LOG>
__global__ void softmax_gradient(i64 rows, i64 columns, T* dx, const T* dy, const T* y) {
  FIND_ROW;
  Wide<T> total = 0;
  EACH(i) total += LOG ? widen(dy[i]) : widen(dy[i]) * widen(y[i]);
  total = row_sum(total);
  EACH(i) {
    Wide<T> grad = widen(dy[i]), value = widen(y[i]);
    dx[i] = convert<T>(LOG ? grad - exp(value) * total : value * (grad - total));
  }
}

}  // namespace gpulib
