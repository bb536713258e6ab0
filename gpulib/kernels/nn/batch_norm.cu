// Batch normalisation of a small dense (rows, features) matrix in training. A block takes a feature.
#include "lanes.cuh"

namespace gpulib {

#define EACH(i)                                                                  \
  _Pragma("unroll 1") for (int i = me * gridDim.x + feature; i < rows * gridDim.x; \
                           i += 32 * blockDim.y * gridDim.x)

// `saved` gets each feature's mean and reciprocal standard deviation, for the gradient.
template <typename T>
__global__ void batch_norm(int rows, T* y, const T* x, const T* scale, const T* shift,
                           Pack<T, 2>* saved, T* running_mean, T* running_variance, T momentum,
                           T epsilon) {
  int feature = blockIdx.x, me = threadIdx.y * 32 + threadIdx.x;
  T total = 0, squares = 0;
  EACH(i) total += x[i];
  T mean = block_sum(total) / rows;
  EACH(i) squares += (x[i] - mean) * (x[i] - mean);
  squares = block_sum(squares);
  T reciprocal = 1 / sqrt(squares / rows + epsilon);
  T gain = reciprocal * scale[feature], offset = shift[feature];
  EACH(i) y[i] = (x[i] - mean) * gain + offset;
  if (me) return;
  saved[feature] = {{mean, reciprocal}};
  running_mean[feature] += momentum * (mean - running_mean[feature]);
  running_variance[feature] += momentum * (squares / (rows - 1) - running_variance[feature]);
}

template <typename T>
__global__ void batch_norm_gradient(int rows, T* dx, T* dscale, T* dshift, const T* dy, const T* x,
                                    const T* scale, const Pack<T, 2>* saved) {
  int feature = blockIdx.x, me = threadIdx.y * 32 + threadIdx.x;
  T mean = saved[feature][0], reciprocal = saved[feature][1], plain = 0, weighted = 0;
  EACH(i) plain += dy[i], weighted += dy[i] * (x[i] - mean) * reciprocal;
  plain = block_sum(plain), weighted = block_sum(weighted);
  T gain = reciprocal * scale[feature], level = plain / rows, slope = weighted / rows * reciprocal;
  EACH(i) dx[i] = gain * (dy[i] - level - (x[i] - mean) * slope);
  if (me == 0) dscale[feature] = weighted, dshift[feature] = plain;
}

}  // namespace gpulib
