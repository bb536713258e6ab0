// Ordinary code under a flag that flushes subnormal numbers and picks approximate instructions.
// options: --use_fast_math

// launch(3, 128, edges(f32), edges(f32), edges(f64), out(f32, 11), out(i32, 4))
KERNEL flushed_arithmetic(const float* x, const float* y, const double* z, float* out, int* whole) {
  float a = x[gid()], b = y[gid()];
  put(out, a + b, a * b, fmaf(a, b, a), -a, fabsf(a), fmaxf(a, b), floorf(a), ceilf(a), z[gid()],
      double(a) * 0x1p100, __saturatef(a));
  put(whole, a == b, a < b, a != 0, __float2int_ru(a));
}

// launch(2, 128, uniform(f32, 0.1, 3), uniform(f32, -9, 9), out(f32, 6), ulps=2)
KERNEL fast_division_and_roots(const float* x, const float* y, float* out) {
  float a = x[gid()], b = y[gid()];
  put(out, b / a, 1 / a, sqrtf(a), rsqrtf(a), expf(b), 1 / (1 + expf(-b)));
}
