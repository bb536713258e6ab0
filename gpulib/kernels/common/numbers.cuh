// The element types of arrays, and conversions between them.
#pragma once
#include "bfloat16.cuh"

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// A half is only stored: its arithmetic is done in float. cuda_fp16.h would slow every compile.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

// The value of an element, in the type that its arithmetic is done in.
template <typename T> __device__ T widen(T x) { return x; }
__device__ inline f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
__device__ inline f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
template <typename T> using Wide = decltype(widen(T()));

template <typename T> struct Convert {
  template <typename From> static __device__ T from(From x) { return T(x); }
};
template <> struct Convert<f16> {
  template <typename From> static __device__ f16 from(From x) {
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(f32(x)));
    return half;
  }
  static __device__ f16 from(f64 x) {  // by way of float it would round twice
    f16 half;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(half.bits) : "d"(x));
    return half;
  }
};
template <> struct Convert<bf16> {  // by way of float, as ml_dtypes and PyTorch do
  template <typename From> static __device__ bf16 from(From x) { return {round_to_bfloat16(f32(x))}; }
};
template <typename T, typename From> __device__ T convert(From x) {
  return Convert<T>::from(widen(x));
}

// N elements that move in one access. As a kernel parameter, a number passed by value.
template <typename T, int N> struct alignas(sizeof(T) * N) Pack {
  T item[N];
  __device__ T operator[](int k) const { return item[N == 1 ? 0 : k]; }
};
