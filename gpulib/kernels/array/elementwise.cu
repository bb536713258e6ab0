// One expression over broadcast operands, $vector elements a thread. elementwise.py fills this in.
#include "layout.cuh"
#include "$header"

namespace gpulib {
__global__ void $name(Layout<$rank, $arrays> layout, $out* out, $parameters) {
  $index thread = $index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread >= $index(layout.size)) return;
  i64 at[$arrays];
  layout.locate(thread, at);
  $loads
  Pack<$out, $vector> results;
#pragma unroll
  for (int k = 0; k < $vector; k++) {
    using T = Wide<$result>;
    $index i = thread * $vector + k;  // the element's place in C order
    $values
    results.item[k] = convert<$out>(convert<$result>($expression));
  }
  store(out, at[0], results);
}
}
