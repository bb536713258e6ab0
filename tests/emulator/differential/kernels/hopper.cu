// FP8, and the small instructions that came with Hopper.
// target: compute_90a
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define SHARED(pointer) "r"(u32(__cvta_generic_to_shared(pointer)))
#define FENCE() ASM("fence.proxy.async;" ::)

// launch(2, 256, edges(f32), edges(f32), edges(u32), out(u16, 3))
KERNEL to_e4m3(const float* a, const float* b, const u32* halves, u16* y) {
  u16 plain, positive, of_halves;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(plain) : "f"(a[gid()]), "f"(b[gid()]));
  asm("cvt.rn.satfinite.relu.e4m3x2.f32 %0, %1, %2;" : "=h"(positive) : "f"(a[gid()]), "f"(b[gid()]));
  asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(of_halves) : "r"(halves[gid()]));
  put(y, plain, positive, of_halves);
}

// launch(1, 128, out(f16, 2))
KERNEL from_e4m3(u32* y) {
  u16 pair = 514 * gid() + 256;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(y[gid()]) : "h"(pair));
}

// launch(2, 256, edges(f32), edges(f32), edges(u32), out(u16, 3))
KERNEL to_e5m2(const float* a, const float* b, const u32* halves, u16* y) {
  u16 plain, positive, of_halves;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(plain) : "f"(a[gid()]), "f"(b[gid()]));
  asm("cvt.rn.satfinite.relu.e5m2x2.f32 %0, %1, %2;" : "=h"(positive) : "f"(a[gid()]), "f"(b[gid()]));
  asm("cvt.rn.satfinite.e5m2x2.f16x2 %0, %1;" : "=h"(of_halves) : "r"(halves[gid()]));
  put(y, plain, positive, of_halves);
}

// launch(1, 128, out(f16, 2))
KERNEL from_e5m2(u32* y) {
  u16 pair = 514 * gid() + 256;
  asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(y[gid()]) : "h"(pair));
}

// launch(1, 32, ints(u8, 56, 68, n=768), out(f32, 4))
KERNEL mma_fp8(const u32* x, float* y) {
  u32 r[6];
  for (int i = 0; i < 6; ++i) r[i] = x[32 * i + lane()] & 0xfcfcfcfc;
  float d[4] = {1, 2, 3, 4};
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      "{%8, %9}, {%0, %1, %2, %3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(r[4]), "r"(r[5]));
  put(y, d[0], d[1], d[2], d[3]);
}

// launch(1, 32, ints(u32, 0, 2**32, n=128), out(u32, 6))
KERNEL stmatrix_plain(const u32* x, u32* y) {
  __shared__ alignas(16) u32 tile[192];
  int t = lane();
  ASM("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
      :: SHARED(tile + 4 * (t * 5 % 32)), "r"(x[t]), "r"(x[32 + t]), "r"(x[64 + t]), "r"(x[96 + t]));
  ASM("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};"
      :: SHARED(tile + 128 + 4 * (t % 16)), "r"(x[t]), "r"(x[32 + t]));
  __syncwarp();
  for (int i = t; i < 192; i += 32) y[i] = tile[i];
}

// launch(1, 32, ints(u32, 0, 2**32, n=128), out(u32, 6))
KERNEL stmatrix_transposed(const u32* x, u32* y) {
  __shared__ alignas(16) u32 tile[192];
  int t = lane();
  ASM("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
      :: SHARED(tile + 4 * (t * 5 % 32)), "r"(x[t]), "r"(x[32 + t]), "r"(x[64 + t]), "r"(x[96 + t]));
  ASM("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
      :: SHARED(tile + 128 + 4 * (t % 16)), "r"(x[t]), "r"(x[32 + t]));
  __syncwarp();
  for (int i = t; i < 192; i += 32) y[i] = tile[i];
}

// launch(1, 64, out(u32, 2))
KERNEL elected(u32* y) {
  u32 leader, is_leader, mask = lane() < 12 ? 0xfff : ~0xfffu;
  asm volatile("{ .reg .pred p; elect.sync %0|p, %2; selp.u32 %1, 1, 0, p; }"
               : "=r"(leader), "=r"(is_leader) : "r"(mask));
  put(y, leader, is_leader);
}

// launch(2, 256, edges(u32), edges(u32), out(u32, 5))
KERNEL pairs_of_shorts(const u32* x, const u32* z, u32* y) {
  u32 a = x[gid()], b = z[gid()];
  put(y, __vmaxs2(a, b), __vminu2(a, b), __viaddmax_s16x2(a, b, a), __vimin_s16x2_relu(a, b),
      __vimax_s32_relu(a, b));
}

// launch(1, 64, ints(f32, -9, 9), zeros(f32, 8), zeros(bf16, 8))
KERNEL wide_atomics(const float* x, float4* sums, __nv_bfloat162* pairs) {
  float v = x[gid()];
  atomicAdd(sums + gid() % 2, make_float4(v, -v, 1, 2 * v));
  atomicAdd(pairs + gid() % 3, __floats2bfloat162_rn(v, 1));
  atomicAdd(&pairs[3].y, __float2bfloat16(1));
}
