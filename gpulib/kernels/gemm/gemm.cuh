// What the matrix-product kernels share: c = activation(a @ b + bias), with c in C order.
#pragma once

// Both operands are seen as lines of k elements: a's m rows, and b's n columns.
// Strides count elements. Block row y sums over `k_part` of k, into the y-th m x n matrix of c.
struct Product {
  long long m, n, k, k_part;
  long long a_line, a_step, b_line, b_step, bias_step;
};

enum Activation { none, relu, sigmoid, hyperbolic };

// float16 without cuda_fp16.h, which would take most of the compile time.
struct Half {
  unsigned short bits;
  Half() = default;
  __device__ Half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// COARSE is for products of 11-bit operands, which the hardware's 11-bit tanh suits.
template <Activation F, bool COARSE = false, class Sum>
__device__ Sum activate(Sum x) {
  if constexpr (F == hyperbolic && COARSE) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  } else if constexpr (F == relu) return x < Sum(0) ? Sum(0) : x;  // keeps NaN
  else if constexpr (F == sigmoid) return 1 / (1 + exp(-x));
  else if constexpr (F == hyperbolic) return tanh(x);
  else return x;
}

template <class Sum, class Out>
__device__ Sum bias_at(const Out* bias, long long column, const Product& p) {
  return bias && column < p.n ? Sum(bias[column * p.bias_step]) : Sum(0);
}

// Store the elements of `values` that fall inside c, from (row, column) along the row.
template <class Out, int N>
__device__ void store_pack(Out* c, long long row, long long column, const Product& p,
                           const Pack<Out, N>& values) {
  if (row >= p.m || column >= p.n) return;
  Out* to = c + (blockIdx.y * p.m + row) * p.n + column;
  if (p.n % N == 0) {
    *reinterpret_cast<Pack<Out, N>*>(to) = values;
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (column + i < p.n) to[i] = values.at[i];
  }
}

// Number tiles down bands of BAND rows, so that those in flight share their operands in L2.
template <unsigned BAND>
__device__ uint2 tile_at(unsigned index, unsigned rows, unsigned columns) {
  unsigned first = index / columns / BAND * BAND, height = min(BAND, rows - first);
  index -= first * columns;
  return {first + index % height, index / height};
}
