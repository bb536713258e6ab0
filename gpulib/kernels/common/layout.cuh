// From a flat index to each array's element, whatever the strides. layout.py packs the struct.
#pragma once
#include "numbers.cuh"

// Up to RANK axes shared by N arrays. The fastest axis comes first, and strides are in bytes.
template <int RANK, int N> struct Layout {
  i64 size, rank;
  struct {
    i64 length, stride[N];
  } axis[RANK];

  // Index is u32 where the size allows: a 64-bit division costs several times as much.
  template <typename Index> __device__ __forceinline__ void locate(Index i, i64 (&at)[N]) const {
    for (int n = 0; n < N; n++) at[n] = 0;
#pragma unroll
    for (int d = 0; d < RANK; d++) {
      bool last = d == RANK - 1 || d == int(rank) - 1;
      Index rest = last ? 0 : i / Index(axis[d].length);
      i -= rest * Index(axis[d].length);
      for (int n = 0; n < N; n++) at[n] += i64(i) * axis[d].stride[n];
      if (last) break;
      i = rest;
    }
  }
};

template <int V, typename T> __device__ Pack<T, V> load(const T* array, i64 at) {
  return *reinterpret_cast<const Pack<T, V>*>(reinterpret_cast<const char*>(array) + at);
}

template <int V, typename T> __device__ void store(T* array, i64 at, Pack<T, V> pack) {
  *reinterpret_cast<Pack<T, V>*>(reinterpret_cast<char*>(array) + at) = pack;
}
