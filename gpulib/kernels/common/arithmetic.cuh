// The operations in which NumPy differs from C++.
#pragma once
#include "numbers.cuh"

namespace numpy {

template <typename T> constexpr bool is_float = T(0.5) != T(0) && T(0.5) != T(1);
template <typename T> constexpr bool is_signed = T(-1) < T(0);

// Integers wrap. Signed overflow is undefined in C++, so it is done without the sign.
template <typename T> __device__ T negative(T a) {
  if constexpr (is_float<T>) return -a;
  else return T(0 - u64(a));
}

template <typename T> __device__ T absolute(T a) {
  if constexpr (is_float<T>) return fabs(a);
  else return a < T(0) ? negative(a) : a;
}

// A NaN on either side wins.
template <typename T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <typename T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }

// The remainder has the divisor's sign. An integer divided by zero gives zero.
template <typename T> __device__ T remainder(T a, T b) {
  T rest;
  if constexpr (is_float<T>) {
    rest = fmod(a, b);
    if (rest == 0) return copysign(T(0), b);
  } else {
    if (b == 0 || (is_signed<T> && b == T(-1))) return 0;
    rest = a % b;
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <typename T> __device__ T floor_divide(T a, T b) {
  if constexpr (is_float<T>) {
    if (b == 0) return a / b;
    T rest = fmod(a, b);
    T whole = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    if (whole == 0) return copysign(T(0), a / b);
    return floor(whole) + T(whole - floor(whole) > T(0.5));
  } else {
    if (b == 0) return 0;
    if (is_signed<T> && b == T(-1)) return negative(a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
}

template <typename T> __device__ T power(T a, T b) {
  if constexpr (is_float<T>) {
    return b == 1 ? a : b == 2 ? a * a : pow(a, b);
  } else {
    if (b < 0 && a != 1 && a != T(-1)) return 0;
    u64 result = 1, base = a;
    for (u64 bits = b; bits; bits >>= 1, base *= base)
      if (bits & 1) result *= base;
    return T(result);
  }
}

template <typename T> __device__ T left_shift(T a, T b) {
  return u64(b) < 8 * sizeof(T) ? T(u64(a) << b) : T(0);
}
template <typename T> __device__ T right_shift(T a, T b) {
  return u64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < 0 ? -1 : 0);
}

template <typename T> __device__ T invert(T a) { return ~a; }
__device__ inline bool invert(bool a) { return !a; }

// int64 against uint64 is the one comparison that NumPy makes without a common type.
template <typename T> __device__ bool less(T a, T b) { return a < b; }
__device__ inline bool less(i64 a, u64 b) { return a < 0 || u64(a) < b; }
__device__ inline bool less(u64 a, i64 b) { return b >= 0 && a < u64(b); }
template <typename T> __device__ bool equal(T a, T b) { return a == b; }
__device__ inline bool equal(i64 a, u64 b) { return a >= 0 && u64(a) == b; }
__device__ inline bool equal(u64 a, i64 b) { return equal(b, a); }

}  // namespace numpy

// Applies a rounding function to floats, and leaves integers as they are.
#define ROUNDED(function, a) (numpy::is_float<T> ? T(function(f64(a))) : T(a))
