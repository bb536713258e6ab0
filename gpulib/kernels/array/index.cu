// Moves elements between an array and the places in `x` that lie `offsets` bytes further on.
#include "layout.cuh"

namespace gpulib {

enum Move { GATHER, SCATTER, ADD };

// An index may repeat, and then any one of its values stays. Plain stores would be a race.
template <typename T> __device__ void store_relaxed(T* to, T bits) {
  if constexpr (sizeof(T) == 1) asm volatile("st.relaxed.gpu.b8 [%0], %1;" ::"l"(to), "r"(u32(bits)));
  if constexpr (sizeof(T) == 2) asm volatile("st.relaxed.gpu.b16 [%0], %1;" ::"l"(to), "h"(bits));
  if constexpr (sizeof(T) == 4) asm volatile("st.relaxed.gpu.b32 [%0], %1;" ::"l"(to), "r"(bits));
  if constexpr (sizeof(T) == 8) asm volatile("st.relaxed.gpu.b64 [%0], %1;" ::"l"(to), "l"(bits));
}

template <Move MOVE, typename T, int RANK, typename Index>
__global__ void indexed(Layout<RANK, 3> layout, T* values, T* x, const i64* offsets) {
  Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread >= Index(layout.size)) return;
  i64 at[3];
  layout.locate(thread, at);
  i64 place = at[1] + load<1>(offsets, at[2])[0];
  if constexpr (MOVE == GATHER) store(values, at[0], load<1>(x, place));
  if constexpr (MOVE == SCATTER) store_relaxed(x + place / i64(sizeof(T)), load<1>(values, at[0])[0]);
  if constexpr (MOVE == ADD) atomicAdd(x + place / i64(sizeof(T)), load<1>(values, at[0])[0]);
}

}  // namespace gpulib
