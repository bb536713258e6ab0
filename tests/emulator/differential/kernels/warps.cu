// Shuffles, votes and barriers.

// launch(2, 64, edges(i32), ints(i32, 0, 40), out(i32, 6))
KERNEL shuffles(const int* x, const int* from, int* out) {
  int a = x[gid()];
  put(out, __shfl_sync(FULL, a, 5), __shfl_sync(FULL, a, from[gid()]), __shfl_up_sync(FULL, a, 3),
      __shfl_down_sync(FULL, a, 7), __shfl_xor_sync(FULL, a, 21), __shfl_sync(FULL, a, lane() - 1));
}

// launch(1, 64, edges(i32), ints(i32, 0, 32), out(i32, 6))
KERNEL shuffles_in_segments(const int* x, const int* from, int* out) {
  int a = x[gid()], k = from[gid()];
  put(out, __shfl_sync(FULL, a, k, 8), __shfl_up_sync(FULL, a, 2, 4),
      __shfl_up_sync(FULL, a, k, 16), __shfl_down_sync(FULL, a, 5, 16),
      __shfl_xor_sync(FULL, a, 9, 8), __shfl_down_sync(FULL, a, 1, 2));
}

// launch(1, 64, edges(f64), edges(i64), out(f64), out(i64))
KERNEL shuffles_of_64_bits(const double* x, const i64* y, double* out, i64* integers) {
  put(out, __shfl_xor_sync(FULL, x[gid()], 1));
  put(integers, __shfl_down_sync(FULL, y[gid()], 9));
}

// launch(3, 64, ints(i32, 0, 40), out(u32, 4))
KERNEL votes(const int* x, u32* out) {
  int a = x[gid()];
  put(out, __ballot_sync(FULL, a % 2), __any_sync(FULL, a == 7), __all_sync(FULL, a > 0),
      __uni_sync(FULL, a < 39));
}

// launch(2, 64, ints(i32, 0, 6), out(u32, 6))
KERNEL matches(const int* x, u32* out) {
  int a = x[gid()], same, mixed;
  u32 all = __match_all_sync(FULL, gid() / 32, &same), none = __match_all_sync(FULL, a, &mixed);
  put(out, __match_any_sync(FULL, a), __match_any_sync(FULL, u64(a % 3) << 40), all, same, none,
      mixed);
}

// launch(2, 64, edges(i32), out(i32, 7))
KERNEL warp_reduce_instructions(const int* x, int* out) {
  int a = x[gid()];
  u32 u = a, half = lane() < 16 ? 0xffff : 0xffff0000;
  put(out, __reduce_add_sync(FULL, a), __reduce_min_sync(FULL, a), __reduce_max_sync(FULL, u),
      __reduce_and_sync(FULL, u | 0xf0f0), __reduce_or_sync(FULL, u & gid()),
      __reduce_xor_sync(FULL, u), __reduce_max_sync(half, a));
}

// launch(2, 64, ints(i32, 0, 99), out(i32))
KERNEL collectives_under_divergence(const int* x, int* out) {
  int a = x[gid()], result;
  u32 odd = __ballot_sync(FULL, a % 2);
  if (a % 2) result = __shfl_sync(odd, a, __ffs(odd) - 1);
  else result = __popc(__ballot_sync(~odd, a > 50)) + __reduce_add_sync(~odd, a);
  put(out, result);
}

// launch(1, 32, ints(i32, 0, 99), out(i32))
KERNEL one_shuffle_from_two_branches(const int* x, int* out) {
  int a = x[gid()], result;
  if (lane() % 2) result = 3 * __shfl_xor_sync(FULL, a * a, 1);
  else result = __shfl_xor_sync(FULL, a + 1, 3) / (a + 1);
  put(out, result);
}

// launch(2, 45, ints(i32, 0, 99), out(i32, 3))
KERNEL ragged_last_warp(const int* x, int* out) {
  int size = threadIdx.x < 32 ? 32 : 13, a = x[gid()];
  u32 mask = FULL >> (32 - size);
  put(out, __shfl_sync(mask, a, (lane() + 1) % size), __ballot_sync(mask, a > 30),
      __reduce_add_sync(mask, a));
}

// launch(1, 64, i32(50), ints(i32, 0, 99), zeros(i32, 64))
KERNEL vote_after_some_lanes_exit(int n, const int* x, int* out) {
  u32 mask = __ballot_sync(FULL, gid() < n);
  if (gid() >= n) return;
  out[gid()] = __ballot_sync(mask, x[gid()] > 40) ^ __shfl_sync(mask, x[gid()], 0);
}

// launch(3, 64, ints(i32, 0, 5), zeros(i32, 5))
KERNEL warp_aggregated_atomics(const int* keys, int* counts) {
  int key = keys[gid()];
  if (key == 3) return;
  u32 peers = __match_any_sync(__activemask(), key), below;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
  if ((peers & below) == 0) atomicAdd(counts + key, __popc(peers));
}

// launch(2, 64, ints(i32, -99, 99), out(i32, n=4))
KERNEL syncwarp_reduction(const int* x, int* out) {
  __shared__ int shared[64];
  int t = threadIdx.x;
  shared[t] = x[gid()];
  for (int step = 16; step; step /= 2) {
    __syncwarp();
    if (lane() < step) shared[t] += shared[t + step];
  }
  if (lane() == 0) out[gid() / 32] = shared[t];
}

// launch(1, 32, ints(i32, -99, 99), out(i32))
KERNEL syncwarp_in_halves(const int* x, int* out) {
  __shared__ int shared[32];
  int a = x[gid()];
  u32 mask = lane() < 16 ? 0xffff : 0xffff0000;
  for (int round = 0; round < (lane() < 16 ? 2 : 5); round++) {
    shared[lane()] = a;
    __syncwarp(mask);
    a += shared[lane() ^ (round + 1)];
    __syncwarp(mask);
  }
  put(out, a);
}

// launch(3, 100, ints(i32, 0, 200), out(i32, 3))
KERNEL counting_barriers(const int* x, int* out) {
  int a = x[gid()];
  put(out, __syncthreads_count(a % 3), __syncthreads_and(a > 0), __syncthreads_or(a == 7));
}

// launch(4, 64, ints(i32, 0, 99), out(i32))
KERNEL barriers_that_differ_by_block(const int* x, int* out) {
  __shared__ int shared[64];
  int a = x[gid()];
  for (int round = 0; round < blockIdx.x; round++) {
    shared[threadIdx.x] = a;
    __syncthreads();
    a += shared[(threadIdx.x + 7) % 64];
    __syncthreads();
  }
  put(out, a);
}

// launch(2, 128, ints(i32, 0, 99), zeros(i32, 256))
KERNEL barrier_after_warps_exit(const int* x, int* out) {
  __shared__ int shared[64];
  if (threadIdx.x >= 64) return;
  shared[threadIdx.x] = x[gid()];
  __syncthreads();
  out[gid()] = shared[63 - threadIdx.x];
}

// launch(2, 64, ints(i32, 0, 99, n=256), out(i32, n=64))
KERNEL named_barriers(const int* x, int* out) {
  __shared__ int slot[32];
  int sum = 0;
  for (int round = 0; round < 4; round++) {
    if (threadIdx.x < 32) {
      if (round) asm volatile("bar.sync 2, 64;" ::: "memory");
      slot[lane()] = x[(blockIdx.x * 4 + round) * 32 + lane()];
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      sum = 3 * sum + slot[31 - lane()];
      if (round < 3) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
  if (threadIdx.x >= 32) out[blockIdx.x * 32 + lane()] = sum;
}

// launch(2, 64, edges(u8), out(u8))
KERNEL neighbouring_bytes_do_not_race(const u8* x, u8* out) {
  __shared__ __align__(4) u8 bytes[64];
  bytes[threadIdx.x] = x[gid()];
  bytes[threadIdx.x] += __syncthreads_count(x[gid()] > 9);
  __syncthreads();
  put(out, reinterpret_cast<u32*>(bytes)[threadIdx.x / 4] >> 7);
}
