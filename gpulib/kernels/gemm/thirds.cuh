// A float32 is the exact sum of three bfloat16s: its thirds.
#pragma once

constexpr int THIRDS_DEPTH = 32;  // of k in a slice

// Two floats' thirds, in pairs. All have their float's sign, and only the last can be infinite. It
// meets only the other operand's first third, so infinity times 1 does not become infinity times 0.
__device__ inline void cut(float x, float y, unsigned& high, unsigned& middle, unsigned& low) {
  auto take = [&](unsigned& pair) {
    asm("cvt.rz.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(y));
    x -= __uint_as_float(pair << 16), y -= __uint_as_float(pair & 0xffff0000);
  };
  take(high), take(middle);
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(low) : "f"(x), "f"(y));
}
