// half, half2, bfloat16 and fp8.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
typedef __nv_bfloat16 bf16;
typedef __nv_bfloat162 bf162;

// launch(3, 128, edges(f16), edges(f16), edges(f16), out(f16, 13))
KERNEL half_arithmetic(const half* x, const half* y, const half* z, half* out) {
  half a = x[gid()], b = y[gid()], c = z[gid()];
  put(out, a + b, a - b, a * b, __hfma(a, b, c), -a, __habs(a), __hmin(a, b), __hmax(a, b),
      __hmax_nan(a, b), __hadd_sat(a, b), __hmul_sat(a, b), __hfma_sat(a, b, c),
      __hfma_relu(a, b, c));
}

// launch(3, 64, edges(f16, n=384), edges(f16, n=384), edges(f16, n=384), out(f16, 20))
KERNEL half2_arithmetic(const half2* x, const half2* y, const half2* z, half2* out) {
  half2 a = x[gid()], b = y[gid()], c = z[gid()];
  put(out, a + b, a - b, a * b, __hfma2(a, b, c), __hneg2(a), __habs2(a), __hmin2(a, b),
      __hmax2_nan(a, b), __hsub2_sat(a, b), __hfma2_relu(a, b, c));
}

// launch(3, 128, edges(f16), edges(f16), out(u8, 9))
KERNEL half_comparisons(const half* x, const half* y, bool* out) {
  half a = x[gid()], b = y[gid()];
  put(out, a < b, a >= b, a == b, __hne(a, b), __hneu(a, b), __hgtu(a, b), __hleu(a, b),
      __hisnan(a), __hisinf(a));
}

// launch(3, 64, edges(f16, n=384), edges(f16, n=384), out(f16, 14), out(u32, 3))
KERNEL half2_masks_and_swizzles(const half2* x, const half2* y, half2* out, u32* masks) {
  half2 a = x[gid()], b = y[gid()];
  put(out, __hlt2(a, b), __hequ2(a, b), __hisnan2(a), __lowhigh2highlow(a), __lows2half2(a, b),
      __highs2half2(a, b), __half2half2(__high2half(b)));
  put(masks, __hge2_mask(a, b), __hneu2_mask(a, b), __hbgt2(a, b));
}

// launch(3, 128, edges(f32), edges(f64), out(f16, 7))
KERNEL float_to_half(const float* x, const double* y, half* out) {
  float a = x[gid()];
  half2 pair = __floats2half2_rn(a, -3 * a);
  put(out, __float2half_rn(a), __float2half_rz(a), __float2half_ru(a), __float2half_rd(a),
      __double2half(y[gid()]), pair.x, pair.y);
}

// launch(3, 128, edges(f16), out(f32), out(i64, 9), out(f16, 4))
KERNEL half_to_others(const half* x, float* out, i64* integers, half* whole) {
  half a = x[gid()];
  put(out, __half2float(a));
  put(integers, __half2int_rn(a), __half2int_rd(a), __half2uint_ru(a), __half2short_rz(a),
      __half2ushort_rn(a), __half2ll_rz(a), __half2ull_ru(a), __half2char_rz(a),
      __half2uchar_rz(a));
  put(whole, hfloor(a), hceil(a), htrunc(a), hrint(a));
}

// launch(3, 128, edges(i64), out(f16, 7), out(bf16, 4))
KERNEL integer_to_half_and_bfloat(const i64* x, half* out, bf16* brain) {
  i64 a = x[gid()];
  put(out, __int2half_rn(a), __int2half_rz(a), __uint2half_ru(a), __short2half_rd(a),
      __ushort2half_rn(a), __ll2half_rd(a), __ull2half_rz(a));
  put(brain, __int2bfloat16_rn(a), __int2bfloat16_ru(a), __ll2bfloat16_rz(a),
      __ushort2bfloat16_rd(a));
}

// launch(2, 128, uniform(f16, 0.01, 9), uniform(f16, -4, 4), out(f16, 13))
KERNEL half_maths(const half* x, const half* y, half* out) {
  half a = x[gid()], b = y[gid()];
  put(out, b / a, hsqrt(a), hrsqrt(a), hrcp(a), hexp(b), hexp2(b), hexp10(b), hlog(a), hlog2(a),
      hsin(b), hcos(b), htanh(b), h2exp(__halves2half2(a, b)).y);
}

// launch(3, 128, edges(bf16), edges(bf16), edges(bf16), out(bf16, 10))
KERNEL bfloat_arithmetic(const bf16* x, const bf16* y, const bf16* z, bf16* out) {
  bf16 a = x[gid()], b = y[gid()], c = z[gid()];
  put(out, a + b, a - b, a * b, __hfma(a, b, c), -a, __habs(a), __hmin(a, b), __hmax_nan(a, b),
      __hfma_relu(a, b, c), a < b ? a : c);
}

// launch(3, 64, edges(bf16, n=384), edges(bf16, n=384), edges(bf16, n=384), out(bf16, 14))
KERNEL bfloat2_arithmetic(const bf162* x, const bf162* y, const bf162* z, bf162* out) {
  bf162 a = x[gid()], b = y[gid()], c = z[gid()];
  put(out, a + b, a * b, __hfma2(a, b, c), __hneg2(a), __hmax2(a, b), __hgt2(a, b),
      __lowhigh2highlow(a));
}

// launch(3, 128, edges(f32), edges(f64), edges(bf16), out(bf16, 9), out(f32), out(i32, 3))
KERNEL bfloat_conversions(const float* x, const double* y, const bf16* z, bf16* out, float* wide,
                          int* integers) {
  float a = x[gid()];
  bf16 b = z[gid()];
  bf162 pair = __floats2bfloat162_rn(a, -3 * a);
  put(out, __float2bfloat16_rn(a), __float2bfloat16_rz(a), __float2bfloat16_ru(a),
      __float2bfloat16_rd(a), __double2bfloat16(y[gid()]), pair.x, pair.y, hfloor(b), hrint(b));
  put(wide, __bfloat162float(b));
  put(integers, __bfloat162int_rn(b), __bfloat162uint_rz(b), __bfloat162short_ru(b));
}

// launch(2, 128, uniform(bf16, 0.01, 9), uniform(bf16, -4, 4), out(bf16, 6))
KERNEL bfloat_maths(const bf16* x, const bf16* y, bf16* out) {
  bf16 a = x[gid()], b = y[gid()];
  put(out, b / a, hsqrt(a), hrsqrt(a), hexp(b), hlog(a), hsin(b));
}

// launch(3, 128, edges(f32), out(u8, 2), out(f32, 2))
KERNEL fp8_round_trip(const float* x, u8* codes, float* out) {
  __nv_fp8_e4m3 precise(x[gid()]);
  __nv_fp8_e5m2 ranged(x[gid()]);
  bool nan = isnan(x[gid()]);
  put(codes, nan ? 0 : precise.__x, nan ? 0 : ranged.__x);
  put(out, float(precise), float(ranged));
}

// launch(2, 64, ints(f16, -4, 5), zeros(f16, 8), zeros(f16, 4), zeros(bf16, 16))
KERNEL half_atomics(const half* x, half* sums, half2* pairs, bf16* brain) {
  half a = x[gid()];
  atomicAdd(&sums[gid() % 8], a);
  atomicAdd(&pairs[gid() % 2], __halves2half2(a, -a));
  atomicAdd(&brain[gid() % 16], __float2bfloat16(__half2float(a)));
}

// launch(2, 32, uniform(f16, -2, 2, n=512), uniform(f16, -2, 2, n=512), out(f16, 2))
KERNEL half2_dot_with_shuffles(const half2* x, const half2* y, half2* out) {
  half2 sum = __float2half2_rn(0);
  for (int k = gid(); k < 256; k += 64) sum = __hfma2(__ldg(x + k), __ldg(y + k), sum);
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(FULL, sum, step);
  out[gid()] = sum;
}
