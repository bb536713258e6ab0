// Many small matrix products in one launch: a thread sums one element of one result.
#include "layout.cuh"

namespace gpulib {

// The layout leads to the result's element, the start of a's row, and the start of b's column.
template <typename T, typename Out, int RANK, typename Index>
__global__ void batched_product(Layout<RANK, 3> layout, Out* out, const T* a, const T* b, i64 inner,
                                i64 a_step, i64 b_step) {
  Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread >= Index(layout.size)) return;
  i64 at[3];
  layout.locate(thread, at);
  Wide<Out> total = 0;
  for (i64 k = 0; k < inner; k++)
    total += Wide<Out>(widen(load<1>(a, at[1] + k * a_step)[0])) *
             widen(load<1>(b, at[2] + k * b_step)[0]);
  store<1, Out>(out, at[0], {convert<Out>(total)});
}

}  // namespace gpulib
