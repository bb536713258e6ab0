// float and double: exactly rounded arithmetic and conversions, on edge values.

// launch(3, 128, edges(f32), edges(f32), out(f32, 11))
KERNEL float_operators(const float* x, const float* y, float* out) {
  float a = x[gid()], b = y[gid()];
  put(out, a + b, a - b, a * b, a / b, -a, fabsf(a), fminf(a, b), fmaxf(a, b), copysignf(a, b),
      fdimf(a, b), __saturatef(a));
}

// launch(3, 128, edges(f64), edges(f64), out(f64, 9))
KERNEL double_operators(const double* x, const double* y, double* out) {
  double a = x[gid()], b = y[gid()];
  put(out, a + b, a - b, a * b, a / b, -fabs(a), fmin(a, b), fmax(a, b), copysign(a, b), sqrt(a));
}

// launch(3, 128, edges(f32), edges(f32), out(f32, 7))
KERNEL float_directed_sums_and_products(const float* x, const float* y, float* out) {
  float a = x[gid()], b = y[gid()];
  put(out, __fadd_rz(a, b), __fadd_ru(a, b), __fadd_rd(a, b), __fsub_rd(a, b), __fmul_rz(a, b),
      __fmul_ru(a, b), __fmul_rd(a, b));
}

// launch(3, 128, edges(f32), edges(f32), out(f32, 11))
KERNEL float_directed_quotients_and_roots(const float* x, const float* y, float* out) {
  float a = x[gid()], b = y[gid()];
  put(out, __fdiv_rz(a, b), __fdiv_ru(a, b), __fdiv_rd(a, b), __frcp_rn(a), __frcp_rz(a),
      __frcp_ru(a), __frcp_rd(a), sqrtf(a), __fsqrt_rz(a), __fsqrt_ru(a), __fsqrt_rd(a));
}

// launch(3, 128, edges(f32), edges(f32), edges(f32), out(f32, 6))
KERNEL float_fma(const float* x, const float* y, const float* z, float* out) {
  float a = x[gid()], b = y[gid()], c = z[gid()];
  // The last row lands just beside a tie, where rounding through a double goes wrong.
  float tiny = 0x1p-24f * (1 + 0x1p-23f), odd = 1 + gid() * 0x1p-23f;
  put(out, fmaf(a, b, c), __fmaf_rz(a, b, c), __fmaf_ru(a, b, c), __fmaf_rd(a, b, c),
      fmaf(a, b, -__fmul_rn(a, b)), fmaf(tiny, 1 - 0x1p-23f * (gid() % 3), odd));
}

// launch(3, 128, edges(f64), edges(f64), edges(f64), out(f64, 5))
KERNEL double_fma(const double* x, const double* y, const double* z, double* out) {
  double a = x[gid()], b = y[gid()], c = z[gid()];
  put(out, fma(a, b, c), __fma_rz(a, b, c), __fma_ru(a, b, c), __fma_rd(a, b, c),
      fma(a, b, -__dmul_rn(a, b)));
}

// launch(3, 128, edges(f64), edges(f64), out(f64, 13))
KERNEL double_directed_rounding(const double* x, const double* y, double* out) {
  double a = x[gid()], b = y[gid()];
  put(out, __dadd_rz(a, b), __dadd_ru(a, b), __dsub_rd(a, b), __dmul_rz(a, b), __dmul_ru(a, b),
      __dmul_rd(a, b), __ddiv_rz(a, b), __ddiv_ru(a, b), __ddiv_rd(a, b), __drcp_rn(a),
      __drcp_rd(a), __dsqrt_ru(a), __dsqrt_rz(a));
}

// launch(3, 128, edges(f32), edges(f32), out(f32, 7))
KERNEL flush_and_saturate_modifiers(const float* x, const float* y, float* out) {
  float a = x[gid()], b = y[gid()], r[7];
  asm("add.rn.ftz.f32 %0, %1, %2;" : "=f"(r[0]) : "f"(a), "f"(b));
  asm("mul.rn.ftz.f32 %0, %1, %2;" : "=f"(r[1]) : "f"(a), "f"(b));
  asm("fma.rn.sat.f32 %0, %1, %2, %1;" : "=f"(r[2]) : "f"(a), "f"(b));
  asm("div.rn.ftz.f32 %0, %1, %2;" : "=f"(r[3]) : "f"(a), "f"(b));
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(r[4]) : "f"(a), "f"(b));
  asm("min.ftz.f32 %0, %1, %2;" : "=f"(r[5]) : "f"(a), "f"(b));
  asm("cvt.rpi.ftz.f32.f32 %0, %1;" : "=f"(r[6]) : "f"(a));
  put(out, r[0], r[1], r[2], r[3], r[4], r[5], r[6]);
}

// launch(3, 128, edges(f32), edges(f32), edges(f64), out(u8, 17))
KERNEL comparisons_and_classes(const float* x, const float* y, const double* z, bool* out) {
  float a = x[gid()], b = y[gid()];
  double c = z[gid()];
  put(out, a < b, a >= b, a == b, a != b, !(a > b), !(a <= b), a < b || a > b, isnan(a), isinf(a),
      isfinite(a), signbit(a), c < a, c != b, isnan(c), isinf(c), isfinite(c), signbit(c));
}

// launch(3, 128, edges(f32), edges(f64), out(f32, 6), out(f64, 5))
KERNEL round_to_whole(const float* x, const double* y, float* out, double* wide) {
  float a = x[gid()];
  double b = y[gid()];
  put(out, floorf(a), ceilf(a), truncf(a), rintf(a), roundf(a), nearbyintf(a));
  put(wide, floor(b), ceil(b), trunc(b), rint(b), round(b));
}

// launch(3, 128, edges(f32), out(i32, 8), out(i64, 5))
KERNEL float_to_integer(const float* x, int* out, i64* wide) {
  float a = x[gid()];
  put(out, __float2int_rn(a), __float2int_rz(a), __float2int_ru(a), __float2int_rd(a),
      __float2uint_rn(a), __float2uint_rz(a), __float2uint_ru(a), __float2uint_rd(a));
  put(wide, __float2ll_rn(a), __float2ll_rd(a), __float2ull_rz(a), __float2ull_ru(a), llroundf(a));
}

// launch(3, 128, edges(f64), out(i32, 6), out(i64, 5))
KERNEL double_to_integer(const double* x, int* out, i64* wide) {
  double a = x[gid()];
  put(out, __double2int_rn(a), __double2int_rz(a), __double2int_ru(a), __double2int_rd(a),
      __double2uint_rn(a), __double2uint_rd(a));
  put(wide, __double2ll_rn(a), __double2ll_rz(a), __double2ll_ru(a), __double2ull_rn(a),
      __double2ull_rd(a));
}

// launch(3, 128, edges(i64), out(f32, 14))
KERNEL integer_to_float(const i64* x, float* out) {
  i64 a = x[gid()];
  put(out, int(a), __int2float_rz(a), __int2float_ru(a), __int2float_rd(a), u32(a),
      __uint2float_rz(a), __uint2float_ru(a), a, __ll2float_rz(a), __ll2float_rd(a), u64(a),
      __ull2float_ru(a), i16(a), u8(a));
}

// launch(3, 128, edges(i64), out(f64, 9))
KERNEL integer_to_double(const i64* x, double* out) {
  i64 a = x[gid()];
  put(out, int(a), u32(a), a, __ll2double_rz(a), __ll2double_ru(a), __ll2double_rd(a), u64(a),
      __ull2double_rz(a), __ull2double_ru(a));
}

// launch(3, 128, edges(f64), edges(f32), out(f32, 4), out(f64, 2))
KERNEL between_float_and_double(const double* x, const float* y, float* out, double* wide) {
  double a = x[gid()];
  put(out, a, __double2float_rz(a), __double2float_ru(a), __double2float_rd(a));
  put(wide, y[gid()], __hiloint2double(__double2hiint(a) ^ 1 << 31, __double2loint(a)));
}

// launch(3, 128, edges(f32), edges(i32), out(i32, 6))
KERNEL saturating_conversions(const float* x, const int* y, int* out) {
  float a = x[gid()];
  int b = y[gid()], r[6];
  asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(r[0]) : "f"(a));
  asm("cvt.rzi.sat.s8.f32 %0, %1;" : "=r"(r[1]) : "f"(a));
  asm("cvt.sat.s16.s32 %0, %1;" : "=r"(r[2]) : "r"(b));
  asm("cvt.sat.u8.s32 %0, %1;" : "=r"(r[3]) : "r"(b));
  asm("cvt.sat.s32.u32 %0, %1;" : "=r"(r[4]) : "r"(b));
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %1;" : "=r"(r[5]) : "r"(b), "r"(gid() - 200));
  put(out, r[0], r[1], r[2], r[3], r[4], r[5]);
}

// launch(3, 128, edges(f32), ints(i32, -160, 160), out(f32, 6), out(i32, 2))
KERNEL exponent_and_mantissa(const float* x, const int* n, float* out, int* exponents) {
  float a = x[gid()], whole;
  int exponent;
  float mantissa = frexpf(a, &exponent), fraction = modff(a, &whole);
  put(out, mantissa, fraction, whole, ldexpf(a, n[gid()]), logbf(a), nextafterf(a, 1));
  put(exponents, exponent, ilogbf(a));
}

// launch(1, 128, uniform(f32, -900, 900), uniform(f32, 0.1, 7), out(f32, 2), out(f64, 2))
KERNEL remainders(const float* x, const float* y, float* out, double* wide) {
  float a = x[gid()], b = y[gid()];
  put(out, fmodf(a, b), remainderf(a, b));
  put(wide, fmod(1e9 * a, double(b)), remainder(double(a), double(b)));
}

// launch(2, 32, uniform(f32, -1000, 1000, n=64 * 50), out(f32, 2))
KERNEL kahan_summation(const float* x, float* out) {
  float sum = 0, lost = 0;
  for (int k = 0; k < 50; k++) {
    float term = x[k * 64 + gid()] - lost, next = sum + term;
    lost = next - sum - term;
    sum = next;
  }
  put(out, sum, lost);
}
