// Correct kernels that look like faults, and that a careless check would stop.

// launch(1, 64, edges(i32), edges(i32), out(i32, 3))
KERNEL pointers_as_integers(const int* x, const int* y, int* out) {
  u64 a = reinterpret_cast<u64>(x), b = reinterpret_cast<u64>(y);
  volatile u64 both = a ^ b, tagged = reinterpret_cast<u64>(x + gid()) | 1;
  u64 shared_by_lane_0 = __shfl_sync(FULL, reinterpret_cast<u64>(y + gid()), 0);
  put(out, reinterpret_cast<const int*>(both ^ a)[gid()], *reinterpret_cast<int*>(tagged & ~1ull),
      reinterpret_cast<const int*>(shared_by_lane_0)[31 - lane()]);
}

// launch(1, 64, edges(i32), edges(i32), out(i32))
KERNEL offset_from_one_array_to_another(const char* x, const char* y, int* out) {
  volatile u64 distance = reinterpret_cast<u64>(y) - reinterpret_cast<u64>(x);
  put(out, *reinterpret_cast<const int*>(reinterpret_cast<u64>(x) + distance + 4 * gid()));
}

// launch(2, 32, edges(i32), out(i32))
KERNEL swapping_shared_buffers(const int* x, int* out) {
  __shared__ int ping[32], pong[32];
  int *from = ping, *to = pong;
  from[lane()] = x[gid()];
#pragma unroll 1
  for (int round = 0; round < 3 + blockIdx.x; round++) {
    __syncthreads();
    to[lane()] = from[lane()] ^ from[(lane() + 1) % 32] >> 1;
    int* kept = from;
    from = to, to = kept;
  }
  put(out, from[lane()]);
}

// launch(1, 32, edges(i32), out(i32, 2))
KERNEL shared_pointers_that_leave_and_return(const int* x, int* out) {
  __shared__ int first[32], second[32];
  __shared__ int* volatile ends[2];
  first[lane()] = x[gid()], second[lane()] = ~x[gid()];
  if (lane() < 2) ends[lane()] = lane() ? second - 1000 : first + 32;
  __syncthreads();
  put(out, ends[0][-1 - lane()], ends[1][1031 - lane()]);
}

// launch(2, 64, ints(i32, 0, 50), out(i32))
KERNEL many_threads_raise_one_flag(const int* x, int* out) {
  __shared__ int found;
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  if (x[gid()] > 40) found = 1;
  __syncthreads();
  put(out, found);
}

// launch(1, 32, i32(20), ints(i32, 0, 50), out(i32))
KERNEL unwritten_values_that_are_dropped(int n, const int* x, int* out) {
  __shared__ int tile[32];
  if (lane() < n) tile[lane()] = x[gid()];
  __syncthreads();
  // The compiler may load first and choose afterwards.
  put(out, 31 - lane() < n ? tile[31 - lane()] : -1);
}

// launch(1, 32, i32(3), ints(i32, 0, 50), out(i32))
KERNEL vector_load_with_an_unused_element(int n, const int* x, int* out) {
  __shared__ int4 points[32];
  for (int k = 0; k < n; k++) (&points[lane()].x)[k] = x[gid()] + k;
  __syncthreads();
  int4 p = points[31 - lane()];
  put(out, p.x * p.y + p.z);
}

// launch(1, 32, i32(2), ints(i32, 0, 50), out(i32))
struct Stack { int size, items[7]; };
__device__ __noinline__ int top(Stack stack) { return stack.items[stack.size - 1]; }
KERNEL half_filled_struct_by_value(int n, const int* x, int* out) {
  Stack stack;
  for (stack.size = 0; stack.size < n + gid() % 3; stack.size++)
    stack.items[stack.size] = x[gid()] * stack.size;
  put(out, top(stack));
}

// launch(1, 32, ints(i32, 0, 50), out(i32))
KERNEL bit_fields_in_fresh_memory(const int* x, int* out) {
  __shared__ struct { u32 low : 6, high : 9; } fields[32];
  fields[lane()].low = x[gid()];
  __syncthreads();
  put(out, fields[31 - lane()].low);
}

// launch(1, 64, ints(i32, 0, 50), out(i32))
KERNEL only_lane_0_has_a_value(const int* x, int* out) {
  int value;
  if (lane() == 0) value = x[x[gid()] % 2 * 32 + gid() / 32];
  value = __shfl_sync(FULL, value, 0);
  put(out, x[value]);
}

// launch(1, 32, i32(20), ints(i32, 0, 50), zeros(i32, 1))
KERNEL shuffled_values_that_are_dropped(int n, const int* x, int* out) {
  u32 mask = __ballot_sync(FULL, lane() < n);
  if (lane() >= n) return;
  int sum = x[gid()];
  for (int step = 16; step; step /= 2) {
    int other = __shfl_down_sync(mask, sum, step);
    if (lane() + step < n) sum += other;
  }
  if (lane() == 0) *out = sum;
}

// launch(1, 16, ints(i32, 0, 50), out(i32))
KERNEL full_mask_in_a_small_block(const int* x, int* out) {
  int sum = x[gid()];
  for (int step = 8; step; step /= 2) sum += __shfl_xor_sync(FULL, sum, step);
  __syncwarp();
  put(out, sum);
}

// launch(2, 64, i32(100), ints(i32, 0, 50), zeros(i32, 128))
KERNEL early_return_before_a_barrier(int n, const int* x, int* out) {
  __shared__ int tile[64];
  if (gid() >= n) return;
  tile[threadIdx.x] = x[gid()];
  __syncthreads();
  out[gid()] = tile[threadIdx.x / 2];
}

// launch(1, 64, ints(i32, 0, 50), out(i32))
KERNEL order_through_a_third_thread(const int* x, int* out) {
  __shared__ int cell[2];
  int* mine = cell + threadIdx.x / 32, seen = 0;
  if (lane() == 0) *mine = x[gid()];
  if (lane() < 2) __syncwarp(0b011);
  if (lane() == 1 || lane() == 2) __syncwarp(0b110);
  if (lane() == 2) seen = *mine;
  put(out, seen);
}

// launch(1, 64, ints(i32, 0, 50), out(i32))
KERNEL loop_that_threads_leave_at_different_times(const int* x, int* out) {
  __shared__ int tile[64];
  int sum = 0;
  for (int round = 0; round < 3; round++) {
    for (int k = 0; k < x[gid()] % (5 + round); k++) {
      if (x[k] == 7) break;
      sum += x[k];
    }
    tile[gid()] = sum;
    __syncthreads();
    sum = __shfl_xor_sync(FULL, tile[63 - gid()], 1);
    __syncthreads();
  }
  put(out, sum);
}

// launch(40, 1024, zeros(u32, 40))
KERNEL many_full_blocks(u32* out) {
  __shared__ u32 tile[1024];
  tile[threadIdx.x] = gid() * 2654435761u;
  __syncthreads();
  atomicXor(out + (blockIdx.x + lane()) % 40, tile[1023 - threadIdx.x] >> threadIdx.x % 7);
}

// launch(1, 32, i32(0), zeros(i32, 32))
KERNEL loads_that_never_run(int n, int* out) {
  const int* nowhere = reinterpret_cast<int*>(u64(n) + 1);
  asm volatile("prefetch.global.L2 [%0];" ::"l"(out + 32));
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.s32 %0, [%1]; }"
               : "+r"(n) : "l"(nowhere), "r"(n));
  out[gid()] = n + 1;
}
