// Moves elements between an array and the places in `x` that lie `offsets` bytes further on.
#include "layout.cuh"

namespace gpulib {

enum Move { GATHER, SCATTER, ADD };

template <Move MOVE, typename T, int RANK, typename Index>
__global__ void indexed(Layout<RANK, 3> layout, T* values, T* x, const i64* offsets) {
  Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread >= Index(layout.size)) return;
  i64 at[3];
  layout.locate(thread, at);
  i64 place = at[1] + load<1>(offsets, at[2])[0];
  if constexpr (MOVE == GATHER) store(values, at[0], load<1>(x, place));
  if constexpr (MOVE == SCATTER) store(x, place, load<1>(values, at[0]));
  if constexpr (MOVE == ADD) atomicAdd(x + place / i64(sizeof(T)), load<1>(values, at[0])[0]);
}

}  // namespace gpulib
