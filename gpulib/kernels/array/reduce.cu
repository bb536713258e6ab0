// Reductions over any axes of a strided array. reducer.py chooses the launch.
#include "arithmetic.cuh"
#include "layout.cuh"

namespace gpulib {

// An operation lifts each element to a State, joins States in any order, and finishes the last.
template <typename T> struct Fold {
  using State = T;
  template <typename In> static __device__ T lift(In x, i64) { return convert<T>(x); }
  static __device__ T finish(T state, i64) { return state; }
};
template <typename T> struct Sum : Fold<T> {
  static __device__ T join(T a, T b) { return a + b; }
};
template <typename T> struct Mean : Sum<T> {
  static __device__ T finish(T state, i64 count) { return state / T(count); }
};
template <typename T> struct Prod : Fold<T> {
  static __device__ T join(T a, T b) { return a * b; }
};
template <typename T> struct Max : Fold<T> {
  static __device__ T join(T a, T b) { return numpy::maximum(a, b); }
};
template <typename T> struct Min : Fold<T> {
  static __device__ T join(T a, T b) { return numpy::minimum(a, b); }
};

// The first NaN, or else the first of the best values. T has 8 bytes, so State has no padding.
template <typename T, bool LARGEST> struct Best {
  struct State {
    T value;
    i64 index;
  };
  template <typename In> static __device__ State lift(In x, i64 i) { return {convert<T>(x), i}; }
  static __device__ bool beats(T a, T b) { return b == b && (a != a || (LARGEST ? a > b : a < b)); }
  static __device__ State join(State a, State b) {
    bool first = beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index);
    return {first ? a.value : b.value, first ? a.index : b.index};
  }
  static __device__ i64 finish(State state, i64) { return state.index; }
};
template <typename T> using Argmax = Best<T, true>;
template <typename T> using Argmin = Best<T, false>;

// Whether this block is the last of `blocks` to get here. If so, it sees all that they wrote.
__device__ inline bool finishes_last(u32* ticket, u32 blocks, bool leader) {
  __shared__ bool last;
  __syncthreads();
  if (leader) {
    __threadfence();
    last = atomicInc(ticket, blocks - 1) == blocks - 1;  // which wraps to zero
    __threadfence();
  }
  __syncthreads();
  return last;
}

// A thread loads ALONG elements of one result at a time, or one element of ACROSS results.
// The threads that share a result lie along x if `lanes_in_x`, and else along y. If gridDim.y > 1,
// each block covers a part of the reduced axes and leaves its States in `partial`. The last block to
// finish joins them, in an order that is fixed. `tickets` is all zero before a launch, and after.
template <typename Op, typename In, typename Out, typename Index, int KEPT, int REDUCED, int ALONG,
          int ACROSS, int THREADS>
__global__ void __launch_bounds__(THREADS)
    reduce(Layout<KEPT, 1> kept, Layout<REDUCED, 1> reduced, Pack<typename Op::State, 1> identity,
           i64 count, int lanes_in_x, const In* __restrict__ x, Out* out,
           u32* tickets, typename Op::State* partial) {
  using State = typename Op::State;
  __shared__ State shared[ACROSS][THREADS];
  u32 lanes = lanes_in_x ? blockDim.x : blockDim.y, lane = lanes_in_x ? threadIdx.x : threadIdx.y;
  Index result = lanes_in_x ? Index(blockIdx.x) * blockDim.y + threadIdx.y
                            : Index(blockIdx.x) * blockDim.x + threadIdx.x;
  bool live = result < Index(kept.size);

  State state[ACROSS];
  for (int k = 0; k < ACROSS; k++) state[k] = identity[0];
  if (live) {
    i64 start[1], at[1];
    kept.locate(result, start);
    auto fetch = [&](Index i) {
      reduced.locate(i, at);
      return load<ALONG * ACROSS>(x, start[0] + at[0]);
    };
    auto take = [&](Pack<In, ALONG * ACROSS> pack, Index i) {
#pragma unroll
      for (int k = 0; k < ALONG * ACROSS; k++)
        state[k % ACROSS] = Op::join(state[k % ACROSS], Op::lift(pack[k], i64(i) * ALONG + k % ALONG));
    };
    Index i = blockIdx.y * lanes + lane, step = gridDim.y * lanes, end = reduced.size;
    if (ALONG * ACROSS > 1) {  // four loads in flight
#pragma unroll 1
      for (; i + 3 * step < end; i += 4 * step) {
        auto a = fetch(i), b = fetch(i + step), c = fetch(i + 2 * step), d = fetch(i + 3 * step);
        take(a, i), take(b, i + step), take(c, i + 2 * step), take(d, i + 3 * step);
      }
    }
#pragma unroll 1
    for (; i < end; i += step) take(fetch(i), i);
  }

  // Each step, the upper half of the remaining lanes hands its States to the lower half.
  u32 me = threadIdx.y * blockDim.x + threadIdx.x, apart = lanes_in_x ? 1 : blockDim.x;
  auto join_lanes = [&] {
#pragma unroll 1
    for (u32 half = lanes / 2; half; half /= 2) {
      if (lane - half < half)
        for (int k = 0; k < ACROSS; k++) shared[k][me] = state[k];
      __syncthreads();
      if (lane < half)
        for (int k = 0; k < ACROSS; k++) state[k] = Op::join(state[k], shared[k][me + half * apart]);
    }
  };
  join_lanes();

  if (gridDim.y > 1) {
    auto parts = reinterpret_cast<Pack<State, ACROSS>*>(partial) + result * gridDim.y;
    if (live && lane == 0)
      for (int k = 0; k < ACROSS; k++) parts[blockIdx.y].item[k] = state[k];
    if (!finishes_last(tickets + blockIdx.x, gridDim.y, me == 0)) return;
    for (int k = 0; k < ACROSS; k++) state[k] = identity[0];
#pragma unroll 4
    for (u32 part = lane; live && part < gridDim.y; part += lanes) {
      Pack<State, ACROSS> states = parts[part];
      for (int k = 0; k < ACROSS; k++) state[k] = Op::join(state[k], states[k]);
    }
    join_lanes();
  }

  if (live && lane == 0)
    for (int k = 0; k < ACROSS; k++)
      out[i64(result) * ACROSS + k] = convert<Out>(Op::finish(state[k], count));
}

}  // namespace gpulib
