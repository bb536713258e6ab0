// Rounding to bfloat16 without cuda_bf16.h, which would slow every compile.
#pragma once

// The bits of the nearest bfloat16, with ties to the even one.
__device__ inline unsigned short round_to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
