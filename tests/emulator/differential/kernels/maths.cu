// The maths library. Where it builds on approximate instructions, results have a tolerance.

// launch(2, 128, uniform(f32, -30, 30), out(f32, 4), ulps=2)
KERNEL float_exponentials(const float* x, float* out) {
  float a = x[gid()];
  put(out, expf(a), exp2f(a), exp10f(a), expm1f(a / 16));
}

// launch(3, 128, edges(f32), out(f32, 4))
KERNEL float_logarithms(const float* x, float* out) {
  float a = x[gid()];
  put(out, logf(a), log2f(a), log10f(a), log1pf(a));
}

// launch(3, 128, edges(f32), out(f32, 4))
KERNEL sine_of_any_size(const float* x, float* out) {
  float a = x[gid()], s, c;
  sincospif(a, &s, &c);
  put(out, sinf(a), cosf(a), s, c);
}

// launch(2, 128, uniform(f32, -1, 1), uniform(f32, -20, 20), out(f32, 5), ulps=1)
KERNEL float_inverse_trigonometry(const float* x, const float* y, float* out) {
  float a = x[gid()], b = y[gid()];
  put(out, asinf(a), acosf(a), atanf(b), atan2f(a, b), tanf(b));
}

// launch(2, 128, uniform(f32, -6, 6), out(f32, 6), ulps=2)
KERNEL float_hyperbolics(const float* x, float* out) {
  float a = x[gid()];
  put(out, sinhf(a), coshf(a), tanhf(a), asinhf(a), acoshf(1 + fabsf(a)), atanhf(a / 8));
}

// launch(3, 128, edges(f32), edges(f32), out(f32, 7), ulps=1)
KERNEL float_powers_at_the_edges(const float* x, const float* y, float* out) {
  float a = x[gid()], b = y[gid()];
  put(out, powf(a, b), cbrtf(a), rsqrtf(a), hypotf(a, b), expf(a), tanhf(a), atan2f(a, b));
}

// launch(2, 128, uniform(f32, 0.05, 0.95), out(f32, 8), ulps=2)
KERNEL float_special_functions(const float* x, float* out) {
  float a = x[gid()];
  put(out, erff(4 * a), erfcf(4 * a), erfinvf(a), normcdff(-3 * a), tgammaf(9 * a),
      lgammaf(3 + 20 * a), norm3df(a, 2, 3 * a), rcbrtf(a));
}

// launch(2, 128, uniform(f32, 0.1, 3), out(f32, 9), ulps=2, atol=4e-7)
KERNEL fast_intrinsics(const float* x, float* out) {
  float a = x[gid()];
  put(out, __sinf(a), __cosf(a), __expf(a), __logf(a), __log2f(a), __exp10f(-a), __powf(a, 0.7f),
      __fdividef(1.5f, a), __frsqrt_rn(a));
}

// launch(3, 128, edges(f32), out(f32, 7), ulps=2)
KERNEL approximate_instructions_at_the_edges(const float* x, float* out) {
  float a = x[gid()], r[6];
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r[0]) : "f"(a));
  asm("rcp.approx.f32 %0, %1;" : "=f"(r[1]) : "f"(a));
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(r[2]) : "f"(a));
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(r[3]) : "f"(a));
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r[4]) : "f"(a));
  asm("div.full.f32 %0, %1, %2;" : "=f"(r[5]) : "f"(3.0f), "f"(a));
  put(out, r[0], r[1], r[2], r[3], r[4], r[5], __fdividef(3.0f, a));
}

// launch(1, 128, uniform(f32, -5, 5), out(f32), atol=7e-6)
KERNEL hardware_tanh(const float* x, float* out) {
  float r;
  asm("tanh.approx.f32 %0, %1;" : "=f"(r) : "f"(x[gid()]));
  put(out, r);
}

// launch(3, 128, edges(f64), out(f64, 7))
KERNEL double_exponentials_and_logarithms(const double* x, double* out) {
  double a = x[gid()];
  put(out, exp(a), exp2(a), expm1(a), log(a), log2(a), log10(a), log1p(a));
}

// launch(3, 128, edges(f64), out(f64, 7))
KERNEL double_trigonometry(const double* x, double* out) {
  double a = x[gid()];
  put(out, sin(a), cos(a), tan(a), atan(a), asin(a), acos(a), cospi(a));
}

// launch(3, 128, edges(f64), edges(f64), out(f64, 5), ulps=1)
KERNEL double_powers(const double* x, const double* y, double* out) {
  double a = x[gid()], b = y[gid()];
  put(out, pow(a, b), cbrt(a), rsqrt(a), hypot(a, b), atan2(a, b));
}

// launch(1, 128, uniform(f64, 0.05, 0.95), out(f64, 11))
KERNEL double_special_functions(const double* x, double* out) {
  double a = x[gid()];
  put(out, erf(3 * a), erfc(5 * a), erfinv(a), normcdfinv(a), tgamma(9 * a), lgamma(3 + 20 * a),
      tanh(3 * a), sinh(5 * a), asinh(9 * a), j0(2 * a), cyl_bessel_i1(a));
}

// launch(1, 128, uniform(f32, -3, 3), out(f32, 4), ulps=1, atol=6e-8)
KERNEL activations(const float* x, float* out) {
  float a = x[gid()];
  float gelu = 0.5f * a * (1 + tanhf(0.79788456f * (a + 0.044715f * a * a * a)));
  put(out, gelu, 1 / (1 + expf(-a)), log1pf(expf(a)), a > 0 ? a : expm1f(a));
}
