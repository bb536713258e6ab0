// Atomics and fences. No result depends on the order in which threads arrive.
#include <cuda/atomic>

template <class T>
__device__ void combine(T* cells, T value) {
  atomicMin(cells, value);
  atomicMax(cells + 1, value);
  atomicAnd(cells + 2, value | ~(T(1) << gid() % 13));
  atomicOr(cells + 3, value & T(0x5555) << gid() % 9);
  atomicXor(cells + 4, value);
}

// launch(3, 128, edges(i32), ints(i32, -99, 99, n=7), ints(u32, 9, 99, n=5))
KERNEL global_atomics_32(const int* x, int* cells, u32* unsigned_cells) {
  combine(cells, x[gid()]);
  combine(unsigned_cells, u32(x[gid()]));
  atomicAdd(cells + 5, x[gid()]);
  atomicSub(cells + 6, x[gid()]);
}

// launch(3, 128, edges(u64), ints(u64, 9, 99, n=6), zeros(i64, 2))
KERNEL global_atomics_64(const u64* x, u64* cells, i64* extremes) {
  combine(cells, x[gid()]);
  atomicAdd(cells + 5, x[gid()]);
  atomicMin(extremes, i64(x[gid()]));
  atomicMax_system(extremes + 1, i64(x[gid()]));
}

// launch(3, 96, edges(i32), out(i32, n=18))
KERNEL shared_atomics(const int* x, int* out) {
  __shared__ int cells[6];
  if (threadIdx.x < 6) cells[threadIdx.x] = threadIdx.x == 2 ? -1 : 0;
  __syncthreads();
  combine(cells, x[gid()]);
  atomicAdd_block(cells + 5, x[gid()]);
  __syncthreads();
  if (threadIdx.x < 6) out[6 * blockIdx.x + threadIdx.x] = cells[threadIdx.x];
}

// launch(3, 100, ints(u32, 0, 40, n=8))
KERNEL wrapping_counters(u32* counters) {
  atomicInc(counters + gid() % 4, 16);
  atomicDec(counters + 4 + gid() % 4, 22);
}

// launch(4, 64, ints(f32, -99, 99), zeros(f32, 5), zeros(f64, 3))
KERNEL float_atomics(const float* x, float* sums, double* wide) {
  atomicAdd(sums + gid() % 5, x[gid()] / 4);
  atomicAdd(wide + gid() % 3, x[gid()] * 0x1p30);
}

// launch(3, 128, edges(f32), edges(f32), out(f32, 2))
KERNEL float_atomics_at_the_edges(float* cells, const float* x, float* out) {
  __shared__ float shared[128];
  shared[threadIdx.x] = cells[gid()];
  atomicAdd(shared + threadIdx.x, x[gid()]);
  float old = atomicAdd(cells + gid(), x[gid()]);
  put(out, old, shared[threadIdx.x]);
}

// launch(3, 70, zeros(u32, 3), zeros(i32, 210))
KERNEL unique_tickets(u32* counters, int* seen) {
  seen[atomicAdd(counters, 1)] += 1;
  // Every value that is swapped in comes out once, but for the last.
  atomicAdd(counters + 2, atomicExch(counters + 1, 7));
}

// launch(2, 48, uniform(f32, -99, 99), zeros(f32, 4), zeros(u16, 6))
KERNEL compare_and_swap_loops(const float* x, float* maxima, u16* small) {
  int* cell = reinterpret_cast<int*>(maxima + gid() % 4);
  int old = *cell, assumed;
  do {
    assumed = old;
    old = atomicCAS(cell, assumed, __float_as_int(fmaxf(x[gid()], __int_as_float(assumed))));
  } while (old != assumed);
  u16 guess = 0, found;
  while ((found = atomicCAS(small + gid() % 6, guess, u16(guess + gid()))) != guess) guess = found;
}

// launch(6, 32, zeros(i32, 1), zeros(i32, 1))
KERNEL spin_lock_between_blocks(int* lock, volatile int* total) {
  if (threadIdx.x) return;
  for (int spins = 0; spins < 1 << 18; spins++) {
    if (atomicCAS(lock, 0, 1)) continue;
    __threadfence();
    *total = *total + blockIdx.x + 1;
    __threadfence();
    atomicExch(lock, 0);
    return;
  }
}

// launch(2, 40, out(i32, n=2))
KERNEL spin_lock_within_a_warp(int* out) {
  __shared__ int lock, total;
  if (threadIdx.x == 0) lock = total = 0;
  __syncthreads();
  int spins = 0;
  while (atomicCAS(&lock, 0, 1))
    if (++spins == 1 << 18) __trap();
  __threadfence_block();
  total += gid();
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

// launch(7, 32, ints(i32, -99, 99), zeros(u32, 1), out(i32, n=7), out(i32, n=1))
KERNEL last_block_finishes(const int* x, u32* done, volatile int* partial, int* total) {
  __shared__ bool last;
  int sum = __reduce_add_sync(FULL, x[gid()]);
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = sum;
    __threadfence();
    last = atomicInc(done, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (!last) return;
  sum = __reduce_add_sync(FULL, threadIdx.x < gridDim.x ? partial[threadIdx.x] : 0);
  if (threadIdx.x == 0) *total = sum;
}

// launch(5, 32, ints(i32, 0, 99, n=5), zeros(u32, 1), zeros(i32, 5))
KERNEL chained_scan(const int* x, u32* ticket, volatile int* prefix) {
  if (threadIdx.x) return;
  int turn = atomicAdd(ticket, 1), before = 1, spins = 0;
  while (turn && !(before = prefix[turn - 1])) {
    if (++spins == 1 << 18) __trap();
    __nanosleep(20);
  }
  prefix[turn] = before + x[turn];
}

// launch(2, 64, ints(i32, -99, 99), zeros(i32, 3))
KERNEL atomic_ref(const int* x, int* cells) {
  using Ref = cuda::atomic_ref<int, cuda::thread_scope_device>;
  Ref(cells[0]).fetch_add(x[gid()], cuda::memory_order_relaxed);
  Ref(cells[1]).fetch_max(x[gid()]);
  if (gid() == 5) Ref(cells[2]).store(x[5], cuda::memory_order_release);
  cuda::atomic_thread_fence(cuda::memory_order_seq_cst, cuda::thread_scope_device);
}

// launch(2, 64, ints(i32, -99, 99), out(i32))
KERNEL release_and_acquire(const int* x, int* out) {
  __shared__ int message, ready;
  cuda::atomic_ref<int, cuda::thread_scope_block> flag(ready);
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 63) {
    message = x[gid()];
    flag.store(1, cuda::memory_order_release);
  }
  for (int spins = 0; !flag.load(cuda::memory_order_acquire); spins++)
    if (spins == 1 << 18) __trap();
  put(out, message + x[gid()]);
}
