// One step of Adam for up to ARRAYS dense arrays. blockIdx.y picks the array.
#include "numbers.cuh"

namespace gpulib {

template <typename T, int ARRAYS> struct Updates {
  struct {
    T* values;
    const T* gradients;
    Pack<Wide<T>, 2>* moments;
    i64 size;
    f64 first_correction, second_correction;  // 1 - beta ** steps
  } array[ARRAYS];
};

template <typename T, int ARRAYS>
__global__ void adam(Updates<T, ARRAYS> updates, f64 rate, f64 beta1, f64 beta2, f64 epsilon) {
  using W = Wide<T>;
  auto array = updates.array[blockIdx.y];
  W step = rate / array.first_correction, second_correction = array.second_correction;
#pragma unroll 1
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < array.size; i += gridDim.x * blockDim.x) {
    Pack<W, 2> moments = array.moments[i];
    W gradient = widen(array.gradients[i]);
    W first = W(beta1) * moments[0] + W(1 - beta1) * gradient;
    W second = W(beta2) * moments[1] + W(1 - beta2) * gradient * gradient;
    array.moments[i] = {{first, second}};
    W change = step * first / (sqrt(second / second_correction) + W(epsilon));
    array.values[i] = convert<T>(widen(array.values[i]) - change);
  }
}

}  // namespace gpulib
