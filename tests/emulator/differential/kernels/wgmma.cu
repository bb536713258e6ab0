// wgmma: layouts, swizzles and types. Small whole numbers make each product exact.
// target: compute_90a
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define SHARED(pointer) "r"(u32(__cvta_generic_to_shared(pointer)))
#define FENCE() ASM("fence.proxy.async;" ::)

__device__ u64 describe(const void* tile, u64 leading, u64 stride, u64 swizzle) {
  u64 mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
  return __cvta_generic_to_shared(tile) >> 4 & 0x3fff | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
}

// Both operands are `shift` bytes into 16 KiB of their own. Each thread has 16 words of sums.
#define PRODUCT(opcode, sums, left, tail, mask, shift, leading, stride, swizzle)                    \
  __shared__ alignas(1024) u32 tiles[8192];                                                         \
  for (int i = threadIdx.x; i < 8192; i += 128) tiles[i] = ((const u32*)x)[i] & mask;               \
  FENCE();                                                                                          \
  __syncthreads();                                                                                  \
  u64 a = describe(tiles + shift / 4, leading, stride, swizzle);                                    \
  u64 b = describe(tiles + 4096 + shift / 4, leading, stride, swizzle);                             \
  u32 d[16] = {}, *h = tiles + 4 * threadIdx.x;                                                     \
  for (int twice = 0; twice < 2; ++twice)                                                           \
    ASM("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned." opcode sums left ", %17, 1" tail  \
        "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"                       \
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]), "+r"(d[4]), "+r"(d[5]), "+r"(d[6]),       \
          "+r"(d[7]), "+r"(d[8]), "+r"(d[9]), "+r"(d[10]), "+r"(d[11]), "+r"(d[12]), "+r"(d[13]),   \
          "+r"(d[14]), "+r"(d[15])                                                                  \
        : "l"(a), "l"(b), "r"(h[0]), "r"(h[1]), "r"(h[2]), "r"(h[3]));                              \
  for (int i = 0; i < 16; ++i) ((u32*)y)[128 * i + threadIdx.x] = d[i];
#define ALL " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, "
#define TILE "%16"
#define HELD "{%18, %19, %20, %21}"

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_along_k_0(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 0, 0", FULL, 0, 128, 256, 0)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_transposed_0(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 1, 1", FULL, 0, 128, 256, 0)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_along_k_32(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 0, 0", FULL, 0, 128, 256, 32)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_transposed_32(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 1, 1", FULL, 0, 2048, 256, 32)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_along_k_64(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 0, 0", FULL, 0, 128, 512, 64)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_transposed_64(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 1, 1", FULL, 0, 2048, 512, 64)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_along_k_128(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 0, 0", FULL, 0, 128, 1024, 128)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_transposed_128(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 1, 1", FULL, 0, 2048, 1024, 128)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_further_along_k(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 0, 0", FULL, 96, 128, 1024, 128)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_further_down(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", 1, 1, 0, 1", FULL, 512, 2048, 512, 64)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_negated(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, TILE, ", -1, 1, 0, 0", FULL, 0, 128, 256, 0)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_from_registers(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.f16.f16", ALL, HELD, ", 1, -1, 1", FULL, 0, 128, 256, 0)
}

// launch(1, 128, ints(f16, -4, 5, n=16384), out(f16, 32))
KERNEL wgmma_half_sums(const void* x, void* y) {
  PRODUCT("m64n64k16.f16.f16.f16", ALL, TILE, ", 1, 1, 0, 0", FULL, 0, 128, 256, 0)
}

// launch(1, 128, ints(bf16, -4, 5, n=16384), out(f32, 16))
KERNEL wgmma_bfloats(const void* x, void* y) {
  PRODUCT("m64n32k16.f32.bf16.bf16", ALL, TILE, ", 1, 1, 1, 0", FULL, 0, 128, 1024, 128)
}

// launch(1, 128, uniform(f32, 1, 2, n=8192), out(f32, 16))
KERNEL wgmma_tf32(const void* x, void* y) {
  PRODUCT("m64n32k8.f32.tf32.tf32", ALL, TILE, ", 1, 1", 0xfff01fff, 0, 128, 256, 0)
}

// launch(1, 128, ints(u8, 0, 256, n=32768), out(i32, 16))
KERNEL wgmma_bytes(const void* x, void* y) {
  PRODUCT("m64n32k32.s32.s8.u8", ALL, TILE, "", FULL, 0, 128, 256, 0)
}

// launch(1, 128, ints(u8, 56, 68, n=32768), out(f32, 16))
KERNEL wgmma_fp8(const void* x, void* y) {
  PRODUCT("m64n32k32.f32.e4m3.e5m2", ALL, TILE, ", 1, 1", 0xfcfcfcfc, 0, 128, 256, 0)
}

// launch(1, 128, uniform(f32, 1, 2, n=8192), out(f32, 16))
KERNEL wgmma_tf32_from_registers(const void* x, void* y) {
  PRODUCT("m64n32k8.f32.tf32.tf32", ALL, HELD, ", 1, 1", 0xfff01fff, 0, 128, 256, 0)
}

// launch(1, 128, ints(u8, 0, 256, n=32768), out(i32, 16))
KERNEL wgmma_bytes_from_registers(const void* x, void* y) {
  PRODUCT("m64n32k32.s32.s8.u8", ALL, HELD, "", FULL, 0, 128, 256, 0)
}

// launch(1, 128, ints(u8, 56, 68, n=32768), out(f32, 16))
KERNEL wgmma_fp8_from_registers(const void* x, void* y) {
  PRODUCT("m64n32k32.f32.e4m3.e5m2", ALL, HELD, ", 1, 1", 0xfcfcfcfc, 0, 128, 256, 0)
}
