// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
// An element's bits depend on the seed, the draw and its index alone, never on the launch's shape.
#pragma once
#include "numbers.cuh"

struct Bits {
  u64 first, second;
};

__device__ inline Bits philox(u64 seed, u64 draw, u64 index) {
  u32 x = index, y = index >> 32, z = draw, w = draw >> 32;
  u32 key_low = seed, key_high = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; round++) {
    u64 left = u64(x) * 0xD2511F53u, right = u64(z) * 0xCD9E8D57u;
    x = u32(right >> 32) ^ y ^ key_low, y = u32(right);
    z = u32(left >> 32) ^ w ^ key_high, w = u32(left);
    key_low += 0x9E3779B9u, key_high += 0xBB67AE85u;
  }
  return {u64(y) << 32 | x, u64(w) << 32 | z};
}

// A multiple of 2**-digits in [0, 1).
template <typename T> __device__ T unit(u64 bits, int digits) {
  return T(bits >> (64 - digits)) / T(1ull << digits);
}

// Box and Muller's transform.
template <typename T> __device__ T gaussian(Bits bits) {
  constexpr int digits = sizeof(T) == 4 ? 24 : 53;
  T radius = sqrt(-2 * log(1 - unit<T>(bits.first, digits)));
  return radius * cospi(2 * unit<T>(bits.second, digits));
}

// An integer in [0, span), from all 128 bits so that no span is biased. A span of 0 means 2**64.
__device__ inline u64 below(Bits bits, u64 span) {
  if (span == 0) return bits.first;
  u64 low = bits.first * span;
  return __umul64hi(bits.first, span) + (low + __umul64hi(bits.second, span) < low);
}
