// TMA: boxes, swizzles, fill and reductions, through tensor maps that the kernels make.
// target: compute_90a
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define SHARED(pointer) "r"(u32(__cvta_generic_to_shared(pointer)))
#define FENCE() ASM("fence.proxy.async;" ::)
#define INIT(barrier, count) ASM("mbarrier.init.shared.b64 [%0], %1;" :: SHARED(barrier), "r"(count))
#define EXPECT(barrier, n) ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: SHARED(barrier), "r"(n))

// It traps rather than hang the GPU.
__device__ void wait(u64* barrier, int parity) {
  u32 done = 0;
  for (i64 start = clock64(); !done;) {
    ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(done) : SHARED(barrier), "r"(parity));
    if (!done && clock64() - start > 1ll << 32) __trap();
  }
}

#define SET(field, ...) \
  ASM("tensormap.replace.tile." field :: SHARED(draft), __VA_ARGS__)
#define AXIS(n, length, box, step)                                  \
  SET("global_dim.shared::cta.b1024.b32 [%0], " #n ", %1;", "r"(length)); \
  SET("box_dim.shared::cta.b1024.b32 [%0], " #n ", %1;", "r"(box));       \
  SET("element_stride.shared::cta.b1024.b32 [%0], " #n ", %1;", "r"(step))

__device__ alignas(128) u32 map[32];

// The array has 3 planes of 10 rows of 160 bytes, and the box 2 planes of 8 rows. One warp calls it.
template <int TYPE, int SIZE, int SWIZZLE, int FILL, int WIDTH, int STEP>
__device__ void make_map(const void* array) {
  __shared__ alignas(128) u32 draft[32];
  draft[lane()] = 0;
  __syncwarp();
  if (lane() == 0) {
    SET("global_address.shared::cta.b1024.b64 [%0], %1;", "l"(array));
    SET("rank.shared::cta.b1024.b32 [%0], %1;", "n"(2));
    AXIS(0, 160 / SIZE, WIDTH / SIZE, 1);
    AXIS(1, 10, 8 * STEP, STEP);
    AXIS(2, 3, 2, 1);
    SET("global_stride.shared::cta.b1024.b64 [%0], 0, %1;", "l"(160ull));
    SET("global_stride.shared::cta.b1024.b64 [%0], 1, %1;", "l"(1600ull));
    SET("elemtype.shared::cta.b1024.b32 [%0], %1;", "n"(TYPE));
    SET("interleave_layout.shared::cta.b1024.b32 [%0], %1;", "n"(0));
    SET("swizzle_mode.shared::cta.b1024.b32 [%0], %1;", "n"(SWIZZLE));
    SET("fill_mode.shared::cta.b1024.b32 [%0], %1;", "n"(FILL));
  }
  __syncwarp();
  ASM("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
      "[%0], [%1], 128;" :: "l"(__cvta_generic_to_global(map)), SHARED(draft));
  ASM("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(map));
  ASM("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::);
  __syncwarp();
}

template <int TYPE, int SIZE, int SWIZZLE, int WIDTH, int FILL = 0, int STEP = 1>
__device__ void load(const void* x, u32* y, int3 at, int shift = 0) {
  __shared__ alignas(1024) u32 tile[1024];
  __shared__ u64 full;
  make_map<TYPE, SIZE, SWIZZLE, FILL, WIDTH, STEP>(x);
  if (lane() == 0) {
    INIT(&full, 1);
    FENCE();
    EXPECT(&full, 16 * WIDTH);
    ASM("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        "[%0], [%1, {%2, %3, %4}], [%5];"
        :: SHARED(tile + shift / 4), "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), SHARED(&full));
  }
  __syncwarp();
  wait(&full, 0);
  for (int i = lane(); i < 4 * WIDTH; i += 32) y[i] = tile[shift / 4 + i];
}

#define STORE(TYPE, SIZE, SWIZZLE, WIDTH, opcode)                                        \
  __shared__ alignas(1024) u32 tile[512];                                                \
  make_map<TYPE, SIZE, SWIZZLE, 0, WIDTH, 1>(y);                                         \
  for (int i = lane(); i < 512; i += 32) tile[i] = ((const u32*)x)[i];                   \
  FENCE();                                                                               \
  __syncwarp();                                                                          \
  if (lane() == 0)                                                                       \
    ASM(opcode ".bulk_group [%0, {%1, 4, 1}], [%2];"                                     \
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"                        \
        :: "l"(map), "r"(112 / SIZE), SHARED(tile));

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=192))
KERNEL tma_load_swizzle_0(const void* x, u32* y) { load<2, 4, 0, 48>(x, y, {4, 1, 0}); }

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=128))
KERNEL tma_load_swizzle_32(const void* x, u32* y) { load<2, 4, 1, 32>(x, y, {4, 1, 0}); }

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=256))
KERNEL tma_load_swizzle_64(const void* x, u32* y) { load<2, 4, 2, 64>(x, y, {4, 1, 0}); }

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=512))
KERNEL tma_load_swizzle_128(const void* x, u32* y) { load<2, 4, 3, 128>(x, y, {4, 1, 0}); }

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=512))
KERNEL tma_load_past_the_end(const void* x, u32* y) { load<1, 2, 3, 128>(x, y, {48, 6, 2}); }

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=256))
KERNEL tma_load_before_the_start(const void* x, u32* y) { load<0, 1, 2, 64>(x, y, {-16, -3, -1}); }

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=512))
KERNEL tma_load_off_the_pattern(const void* x, u32* y) { load<2, 4, 3, 128>(x, y, {0, 0, 0}, 384); }

// launch(1, 32, ints(u32, 0, 2**32, n=1200), out(u32, n=128))
KERNEL tma_load_every_other_row(const void* x, u32* y) { load<4, 8, 0, 32, 0, 2>(x, y, {2, 1, 0}); }

// launch(1, 32, uniform(f32, -1, 1, n=1200), out(f32, n=128))
KERNEL tma_load_with_nan(const void* x, u32* y) { load<7, 4, 0, 32, 1>(x, y, {36, 6, 0}); }

// launch(1, 32, edges(f32, n=1200), out(f32, n=512))
KERNEL tma_load_as_tf32(const void* x, u32* y) { load<11, 4, 0, 128>(x, y, {0, 0, 0}); }

// launch(1, 32, ints(u32, 0, 2**32, n=512), ints(u32, 0, 2**32, n=1200))
KERNEL tma_store(const void* x, void* y) {
  STORE(2, 4, 0, 64,
        "cp.async.bulk.tensor.3d.global.shared::cta")
}

// launch(1, 32, ints(u16, 0, 2**16, n=1024), ints(u16, 0, 2**16, n=2400))
KERNEL tma_store_swizzled(const void* x, void* y) {
  STORE(1, 2, 3, 128,
        "cp.async.bulk.tensor.3d.global.shared::cta")
}

// launch(1, 32, ints(f32, -9, 9, n=512), ints(f32, -9, 9, n=1200))
KERNEL tma_add_floats(const void* x, void* y) {
  STORE(7, 4, 0, 64,
        "cp.reduce.async.bulk.tensor.3d.global.shared::cta.add")
}

// launch(1, 32, ints(bf16, -99, 99, n=1024), ints(bf16, -99, 99, n=2400))
KERNEL tma_add_bfloats(const void* x, void* y) {
  STORE(10, 2, 2, 64,
        "cp.reduce.async.bulk.tensor.3d.global.shared::cta.add")
}

// launch(1, 32, ints(i32, -9, 9, n=512), ints(i32, -9, 9, n=1200))
KERNEL tma_least(const void* x, void* y) {
  STORE(3, 4, 1, 32,
        "cp.reduce.async.bulk.tensor.3d.global.shared::cta.min")
}

// launch(2, 64, ints(u32, 0, 99, n=512), ints(u32, 0, 99, n=64))
KERNEL bulk_ring(const u32* x, u32* y) {
  __shared__ alignas(16) u32 tile[64];
  __shared__ u64 full;
  if (threadIdx.x == 0) INIT(&full, 1);
  FENCE();
  __syncthreads();
  for (int round = 0; round < 4; ++round) {
    if (threadIdx.x == 0) {
      EXPECT(&full, 256);
      ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
          :: SHARED(tile), "l"(x + 256 * blockIdx.x + 64 * round), SHARED(&full));
    }
    wait(&full, round % 2);
    tile[threadIdx.x] *= round;
    FENCE();
    __syncthreads();
    if (threadIdx.x == 0)
      ASM("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0], [%1], 256;"
          "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" :: "l"(y), SHARED(tile));
  }
}
