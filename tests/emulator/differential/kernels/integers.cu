// Integer arithmetic at every width, bit intrinsics and packed SIMD intrinsics.

template <class T, class Unsigned>
__device__ void arithmetic(T a, T b, T* out) {
  Unsigned ua = a, ub = b;
  T divisor = b == 0 || b == T(-1) ? 3 : b;
  int shift = ub % (8 * sizeof(T));
  put(out, ua + ub, ua - ub, 1u * ua * ub, a / divisor, a % divisor, a >> shift, ua << shift,
      a < b ? a : b, a > b ? a : b, ~a ^ (a & b), (a <= b) + 2 * (a == b));
}

// launch(3, 128, edges(i8), edges(i8), out(i8, 11))
KERNEL int8_arithmetic(const i8* a, const i8* b, i8* out) {
  arithmetic<i8, u8>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(u8), edges(u8), out(u8, 11))
KERNEL uint8_arithmetic(const u8* a, const u8* b, u8* out) {
  arithmetic<u8, u8>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(i16), edges(i16), out(i16, 11))
KERNEL int16_arithmetic(const i16* a, const i16* b, i16* out) {
  arithmetic<i16, u16>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(u16), edges(u16), out(u16, 11))
KERNEL uint16_arithmetic(const u16* a, const u16* b, u16* out) {
  arithmetic<u16, u16>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(i32), edges(i32), out(i32, 11))
KERNEL int32_arithmetic(const int* a, const int* b, int* out) {
  arithmetic<int, u32>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(u32), edges(u32), out(u32, 11))
KERNEL uint32_arithmetic(const u32* a, const u32* b, u32* out) {
  arithmetic<u32, u32>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(i64), edges(i64), out(i64, 11))
KERNEL int64_arithmetic(const i64* a, const i64* b, i64* out) {
  arithmetic<i64, u64>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(u64), edges(u64), out(u64, 11))
KERNEL uint64_arithmetic(const u64* a, const u64* b, u64* out) {
  arithmetic<u64, u64>(a[gid()], b[gid()], out);
}

// launch(3, 128, edges(i64), out(i64, 9))
KERNEL division_by_constants(const i64* x, i64* out) {
  i64 a = x[gid()];
  put(out, a / 7, a % 1000003, u64(a) / 10, int(a) / -3, int(a) % 16, u32(a) / 641, i16(a) / 5,
      u8(a) % 6, a / 4096);
}

// launch(3, 128, edges(i64), out(i64, 11))
KERNEL narrowing_and_widening(const i64* x, i64* out) {
  i64 a = x[gid()];
  put(out, i8(a), u8(a), i16(a), u16(a), int(a), u32(a), bool(a), i8(a >> 13), i16(a >> 40),
      u32(i8(a >> 8)), max(-128, min(127, int(a))));
}

// launch(3, 128, edges(i32), edges(i32), out(i32, 5), out(i64, 2))
KERNEL high_and_wide_products(const int* x, const int* y, int* out, i64* wide) {
  int a = x[gid()], b = y[gid()];
  put(out, __mulhi(a, b), __umulhi(a, b), __mul24(a, b), __umul24(a, b), i16(a) * i16(b));
  put(wide, i64(a) * b, u64(u32(a)) * u32(b) + 5);
}

// launch(3, 128, edges(u64), edges(u64), out(u64, 6))
KERNEL int128_arithmetic(const u64* x, const u64* y, u64* out) {
  u64 a = x[gid()], b = y[gid()];
  unsigned __int128 wide = (unsigned __int128)a << 64 | b, sum = wide + (unsigned __int128)a * b;
  put(out, __umul64hi(a, b), __mul64hi(a, b), sum >> 64, sum, (wide - a) >> (b & 127),
      wide % (b | 1));
}

// launch(3, 128, edges(u32), edges(u32), edges(u32), out(u32, 9))
KERNEL carry_chains(const u32* x, const u32* y, const u32* z, u32* out) {
  u32 a = x[gid()], b = y[gid()], c = z[gid()], r[9];
  asm("add.cc.u32 %0, %3, %4; addc.cc.u32 %1, %4, %5; addc.u32 %2, 0, 0;"
      : "=&r"(r[0]), "=&r"(r[1]), "=&r"(r[2]) : "r"(a), "r"(b), "r"(c));
  asm("sub.cc.u32 %0, %3, %4; subc.cc.u32 %1, %4, %5; subc.u32 %2, 0, 0;"
      : "=&r"(r[3]), "=&r"(r[4]), "=&r"(r[5]) : "r"(a), "r"(b), "r"(c));
  asm("mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %5; addc.u32 %2, 0, 0;"
      : "=&r"(r[6]), "=&r"(r[7]), "=&r"(r[8]) : "r"(a), "r"(b), "r"(c));
  put(out, r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8]);
}

// launch(3, 128, edges(i32), edges(i32), edges(i32), out(i32, 8))
KERNEL averages_and_differences(const int* x, const int* y, const int* z, int* out) {
  int a = x[gid()], b = y[gid()], c = z[gid()], saturated;
  asm("add.sat.s32 %0, %1, %2;" : "=r"(saturated) : "r"(a), "r"(b));
  put(out, __hadd(a, b), __rhadd(a, b), __uhadd(a, b), __urhadd(a, b), __sad(a, b, c),
      __usad(a, b, c), abs(a | 1), saturated);
}

// launch(3, 128, edges(u64), out(u32, 7), out(u64, 3))
KERNEL bit_counts(const u64* x, u32* out, u64* wide) {
  u64 a = x[gid()];
  put(out, __popc(a), __popcll(a), __clz(a), __clzll(a), __ffs(a), __ffsll(a), __brev(a));
  put(wide, __brevll(a), a << 17 | a >> 47, a << (gid() & 63) | a >> (-gid() & 63));
}

// launch(3, 128, edges(u32), edges(u32), ints(u32, 0, 65536), out(u32, 7))
KERNEL permutes_and_funnel_shifts(const u32* x, const u32* y, const u32* z, u32* out) {
  u32 a = x[gid()], b = y[gid()], c = z[gid()], n = c % 70, signs;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(signs) : "r"(a), "r"(b), "r"(c));
  put(out, __byte_perm(a, b, c), __byte_perm(a, 0, 0x0123), signs, __funnelshift_l(a, b, n),
      __funnelshift_lc(a, b, n), __funnelshift_r(a, b, n), __funnelshift_rc(a, b, n));
}

// launch(3, 128, edges(u32), edges(u32), ints(u32, 0, 40), ints(u32, 0, 40), out(u32, 9))
KERNEL bit_fields_in_ptx(const u32* x, const u32* y, const u32* at, const u32* length, u32* out) {
  u32 a = x[gid()], b = y[gid()], p = at[gid()], n = length[gid()], r[8];
  asm("bfe.u32 %0, %1, %2, %3;" : "=r"(r[0]) : "r"(a), "r"(p), "r"(n));
  asm("bfe.s32 %0, %1, %2, %3;" : "=r"(r[1]) : "r"(a), "r"(p), "r"(n));
  asm("bfi.b32 %0, %1, %2, %3, %4;" : "=r"(r[2]) : "r"(a), "r"(b), "r"(p), "r"(n));
  asm("bfind.s32 %0, %1;" : "=r"(r[3]) : "r"(a));
  asm("bfind.shiftamt.u32 %0, %1;" : "=r"(r[4]) : "r"(a));
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(r[5]) : "r"(a), "r"(b), "r"(p * 0x9e3779b9));
  asm("shl.b32 %0, %1, %2;" : "=r"(r[6]) : "r"(a), "r"(p));
  asm("shr.s32 %0, %1, %2;" : "=r"(r[7]) : "r"(a), "r"(p));
  put(out, r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], __fns(a, p % 32, int(n % 7) - 3));
}

// launch(1, 128, edges(u32), out(i32, 3))
struct Packed { int low : 5; u32 middle : 11; int high : 16; };
KERNEL struct_bit_fields(const Packed* x, int* out) {
  Packed p = x[gid()];
  p.middle += p.low;
  p.high ^= p.middle;
  put(out, p.low, p.middle, p.high);
}

// launch(3, 128, edges(u32), edges(u32), out(u32, 13))
KERNEL simd_bytes(const u32* x, const u32* y, u32* out) {
  u32 a = x[gid()], b = y[gid()];
  put(out, __vadd4(a, b), __vaddss4(a, b), __vsubus4(a, b), __vabsdiffu4(a, b), __vabsdiffs4(a, b),
      __vavgu4(a, b), __vmaxs4(a, b), __vminu4(a, b), __vcmpgts4(a, b), __vseteq4(a, b),
      __vsadu4(a, b), __vabsss4(a), __vneg4(a));
}

// launch(3, 128, edges(u32), edges(u32), out(u32, 12))
KERNEL simd_halfwords(const u32* x, const u32* y, u32* out) {
  u32 a = x[gid()], b = y[gid()];
  put(out, __vsub2(a, b), __vaddus2(a, b), __vsubss2(a, b), __vabsdiffs2(a, b), __vavgs2(a, b),
      __vhaddu2(a, b), __vmins2(a, b), __vcmpleu2(a, b), __vsads2(a, b), __vnegss2(a),
      __vimax3_s16x2(a, b, a ^ b), __viaddmin_s32_relu(a >> 1, b >> 2, b));
}

// launch(3, 128, edges(i32), edges(i32), edges(i32), out(i32, 4))
KERNEL packed_dot_products(const int* x, const int* y, const int* z, int* out) {
  int a = x[gid()], b = y[gid()], c = z[gid()];
  put(out, __dp4a(a, b, c), __dp4a(u32(a), u32(b), u32(c)), __dp2a_lo(a, b, c),
      __dp2a_hi(u32(a), u32(b), u32(c)));
}
