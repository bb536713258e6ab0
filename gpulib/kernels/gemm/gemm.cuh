// What the matrix-product kernels share: c = activation(a @ b + bias), with c in C order.
#pragma once
#include "bfloat16.cuh"

// Both operands are seen as lines of k elements: a's m rows, and b's n columns. Strides count elements.
// A batch has two axes: its `matrices` come in rows of `inner`.
// A long sum may be split into `parts`, each over `k_part` of k, which are added up afterwards.
// Their sums are a stack of m x n planes: all the matrices of the first part, then those of the second.
struct Product {
  long long m, n, k, k_part, parts;
  long long a_line, a_step, b_line, b_step, bias_step;
  long long matrices, inner, a_outer, a_inner, b_outer, b_inner;
};

// Move a, b and c to a matrix of the batch. Row y of the grid sums part y.
template <class In, class Out>
__device__ void seek(unsigned matrix, const In*& a, const In*& b, Out*& c, const Product& p) {
  unsigned outer = matrix / unsigned(p.inner), inner = matrix - outer * unsigned(p.inner);
  a += outer * p.a_outer + inner * p.a_inner;
  b += outer * p.b_outer + inner * p.b_inner;
  c += (blockIdx.y * p.matrices + matrix) * p.m * p.n;
}

// On Hopper a kernel may be started before the previous one has ended. Only after this call may it
// touch that one's data. It lets the next kernel start early in turn.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

template <class T, class U> constexpr bool same = false;
template <class T> constexpr bool same<T, T> = true;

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

// bfloat16: the upper half of a float.
struct BFloat {
  unsigned short bits;
  BFloat() = default;
  __device__ BFloat(float x) : bits(round_to_bfloat16(x)) {}
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// COARSE is for products of operands with 11 bits or fewer, which the hardware's 11-bit tanh suits.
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
  Out* to = c + row * p.n + column;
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

// The tile of this block, where each block takes one. It moves a, b and c to the tile's matrix.
template <int HEIGHT, int WIDTH, unsigned BAND, class In, class Out>
__device__ uint2 own_tile(const In*& a, const In*& b, Out*& c, const Product& p) {
  unsigned down = (p.m + HEIGHT - 1) / HEIGHT, across = (p.n + WIDTH - 1) / WIDTH;
  seek(blockIdx.x / (down * across), a, b, c, p);
  return tile_at<BAND>(blockIdx.x % (down * across), down, across);
}
