// Instructions that people reach through inline PTX.

// launch(3, 128, edges(u32), edges(u32), ints(u32, 0, 4), out(u32, 6))
KERNEL permute_modes(const u32* x, const u32* y, const u32* z, u32* out) {
#define PRMT(mode) [=] { u32 r; asm("prmt.b32." mode " %0, %1, %2, %3;" \
  : "=r"(r) : "r"(x[gid()]), "r"(y[gid()]), "r"(z[gid()])); return r; }()
  put(out, PRMT("f4e"), PRMT("b4e"), PRMT("rc8"), PRMT("ecl"), PRMT("ecr"), PRMT("rc16"));
}

// launch(3, 128, edges(u64), edges(u64), ints(u32, 0, 70), ints(u32, 0, 70), out(u64, 6))
KERNEL bit_fields_of_64_bits(const u64* x, const u64* y, const u32* at, const u32* size, u64* out) {
  u64 a = x[gid()], b = y[gid()], r[5];
  u32 p = at[gid()], n = size[gid()], top;
  asm("bfe.u64 %0, %1, %2, %3;" : "=l"(r[0]) : "l"(a), "r"(p), "r"(n));
  asm("bfe.s64 %0, %1, %2, %3;" : "=l"(r[1]) : "l"(a), "r"(p), "r"(n));
  asm("bfi.b64 %0, %1, %2, %3, %4;" : "=l"(r[2]) : "l"(a), "l"(b), "r"(p), "r"(n));
  asm("shl.b64 %0, %1, %2;" : "=l"(r[3]) : "l"(a), "r"(p));
  asm("shr.s64 %0, %1, %2;" : "=l"(r[4]) : "l"(a), "r"(p));
  asm("bfind.s64 %0, %1;" : "=r"(top) : "l"(a));
  put(out, r[0], r[1], r[2], r[3], r[4], top);
}

// launch(3, 128, edges(i32), edges(i32), ints(u32, 0, 40), ints(u32, 0, 40), out(i32, 9))
KERNEL masks_and_extensions(const int* x, const int* y, const u32* at, const u32* size, int* out) {
  int a = x[gid()], b = y[gid()], p = at[gid()], n = size[gid()], r[9];
  asm("bmsk.clamp.b32 %0, %1, %2;" : "=r"(r[0]) : "r"(p), "r"(n));
  asm("bmsk.wrap.b32 %0, %1, %2;" : "=r"(r[1]) : "r"(p), "r"(n));
  asm("szext.clamp.s32 %0, %1, %2;" : "=r"(r[2]) : "r"(a), "r"(n));
  asm("szext.wrap.u32 %0, %1, %2;" : "=r"(r[3]) : "r"(a), "r"(n));
  asm("slct.s32.s32 %0, %1, %2, %3;" : "=r"(r[4]) : "r"(p), "r"(b), "r"(a));
  asm("cnot.b32 %0, %1;" : "=r"(r[5]) : "r"(a));
  asm("mad24.hi.s32 %0, %1, %2, %3;" : "=r"(r[6]) : "r"(a), "r"(b), "r"(p));
  asm("mad.hi.sat.s32 %0, %1, %2, %1;" : "=r"(r[7]) : "r"(a), "r"(b));
  asm("sub.sat.s32 %0, %1, %2;" : "=r"(r[8]) : "r"(a), "r"(b));
  put(out, r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8]);
}

// launch(3, 128, edges(f32), edges(f32), out(u32, 8))
KERNEL tests_and_selections(const float* x, const float* y, u32* out) {
  float a = x[gid()], b = y[gid()];
#define TEST(what) [=] { u32 r; asm("{ .reg .pred p; testp." what ".f32 p, %1;" \
  "selp.u32 %0, 1, 0, p; }" : "=r"(r) : "f"(a)); return r; }()
  u32 r[4];
  asm("set.ltu.u32.f32 %0, %1, %2;" : "=r"(r[0]) : "f"(a), "f"(b));
  asm("set.eq.ftz.u32.f32 %0, %1, %2;" : "=r"(r[1]) : "f"(a), "f"(b));
  asm("slct.u32.f32 %0, 5, 6, %1;" : "=r"(r[2]) : "f"(a));
  asm("{ .reg .pred p, q; setp.num.f32 p, %1, %2; setp.gt.xor.f32 p|q, %1, %2, !p;"
      "selp.u32 %0, 1, 0, p; @q add.u32 %0, %0, 2; }" : "=&r"(r[3]) : "f"(a), "f"(b));
  put(out, TEST("finite"), TEST("number"), TEST("normal"), TEST("subnormal"), r[0], r[1], r[2],
      r[3]);
}

// launch(3, 128, edges(f32), edges(f32), out(f16, 4), out(bf16, 4), out(f32, 2))
KERNEL packed_conversions(const float* x, const float* y, u32* halves, u32* brain, u32* tf32) {
  float a = x[gid()], b = y[gid()];
  u32 r[6];
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(r[0]) : "f"(a), "f"(b));
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(r[1]) : "f"(a), "f"(b));
  asm("cvt.rz.relu.bf16x2.f32 %0, %1, %2;" : "=r"(r[2]) : "f"(a), "f"(b));
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(r[3]) : "f"(a), "f"(b));
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[4]) : "f"(isnan(a) ? 1 : a));
  asm("cvt.sat.f32.f32 %0, %1;" : "=r"(r[5]) : "f"(a));
  put(halves, r[0], r[1]), put(brain, r[2], r[3]), put(tf32, r[4], r[5]);
}

// launch(2, 64, ints(u32, 0, 99), ints(u32, 5, 50, n=6), zeros(f32, 1))
KERNEL reductions_without_a_result(const u32* x, u32* cells, float* sum) {
  u32 a = x[gid()];
  asm volatile("red.global.add.u32 [%0], %1;" ::"l"(cells), "r"(a) : "memory");
  asm volatile("red.relaxed.gpu.max.u32 [%0 + 4], %1;" ::"l"(cells), "r"(a) : "memory");
  asm volatile("red.release.sys.global.xor.b32 [%0 + 8], %1;" ::"l"(cells), "r"(a) : "memory");
  asm volatile("red.global.inc.u32 [%0 + 12], 77;" ::"l"(cells) : "memory");
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(a * 0.5f) : "memory");
}

// launch(2, 40, out(u32, 7), shared=100)
KERNEL special_registers(u32* out) {
#define READ(name) [] { u32 r; asm("mov.u32 %0, %%" name ";" : "=r"(r)); return r; }()
  i64 before = clock64();
  put(out, READ("lanemask_eq"), READ("lanemask_le"), READ("lanemask_gt"), READ("lanemask_ge"),
      READ("dynamic_smem_size"), READ("smid") < READ("nsmid"), clock64() >= before);
}

// launch(1, 32, edges(u32, n=128), edges(u32, n=64), out(i32, 12))
KERNEL mma_of_integers(const uint4* x, const uint2* y, int* out) {
  uint4 a = x[lane()];
  uint2 b = y[lane()];
  int d[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
#define MMA(shape, d) asm("mma.sync.aligned." shape \
  " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
  : "+r"((d)[0]), "+r"((d)[1]), "+r"((d)[2]), "+r"((d)[3]) \
  : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  MMA("m16n8k32.row.col.s32.s8.s8.s32", d);
  MMA("m16n8k32.row.col.s32.u8.s8.s32", d + 4);
  MMA("m16n8k64.row.col.s32.s4.u4.s32", d + 8);
  for (int k = 0; k < 12; k++) out[32 * k + lane()] = d[k];
}

// launch(1, 32, ints(bf16, -9, 9, n=384), ints(f32, -99, 99, n=192), out(f32, 8))
KERNEL mma_of_bfloat_and_tf32(const u32* brain, const u32* tf32, float* out) {
  float d[8] = {1, 2, 3, 4, 5};
#define MMA_F32(shape, d, p) asm("mma.sync.aligned." shape \
  " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
  : "+f"((d)[0]), "+f"((d)[1]), "+f"((d)[2]), "+f"((d)[3]) \
  : "r"((p)[0]), "r"((p)[1]), "r"((p)[2]), "r"((p)[3]), "r"((p)[4]), "r"((p)[5]))
  MMA_F32("m16n8k16.row.col.f32.bf16.bf16.f32", d, brain + 6 * lane());
  MMA_F32("m16n8k8.row.col.f32.tf32.tf32.f32", d + 4, tf32 + 6 * lane());
  for (int k = 0; k < 8; k++) out[32 * k + lane()] = d[k];
}

// launch(1, 32, ints(f16, -4, 5, n=192), ints(f64, -99, 99, n=64), out(f16, 4), out(f64, 2))
KERNEL mma_of_half_and_double(const u32* x, const double* y, u32* out, double* wide) {
  u32 d[2] = {};
  double e[2] = {0.5, -7};
  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
      : "+r"(d[0]), "+r"(d[1]) : "r"(x[lane()]), "r"(x[32 + lane()]), "r"(x[64 + lane()]));
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+d"(e[0]), "+d"(e[1]) : "d"(y[lane()]), "d"(y[32 + lane()]));
  put(out, d[0], d[1]), put(wide, e[0], e[1]);
}
