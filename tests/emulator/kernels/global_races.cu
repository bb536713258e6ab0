__device__ int flag, lock, tickets;
__device__ int read_volatile(int* cell) { return *static_cast<volatile int*>(cell); }

// expect(race, argument="x", thread=0, other_thread=(1, 0, 0), says="`x[1]`, which thread 1 wrote")
KERNEL(neighbour_in_the_warp) {
  x[ME] = y[ME];  // other
  out[ME] = x[ME ^ 1];  // fault
}

// expect(race, argument="x", says="with no __syncthreads() between")
KERNEL(neighbour_in_another_warp) {
  x[ME] = y[ME];  // other
  __syncwarp();
  out[ME] = x[ME ^ 32];  // fault
}

// expect(race, argument="x")
KERNEL(shift_in_place) {
  float next = x[(ME + 1) % n];  // other
  x[ME] = next;  // fault
}

// expect(race, argument="y")
KERNEL(count_without_an_atomic) {
  y[0] += 1;  // fault, other
}

// expect(race, argument="y")
KERNEL(count_through_volatile) {
  volatile int* count = y;
  *count = *count + 1;  // fault, other
}

// expect(race, argument="out", says="`out[0]`")
KERNEL(every_thread_stores_its_own_value) {
  out[0] = x[ME];  // fault, other
}

// expect(race, grid=2, argument="x", other_block=(1, 0, 0), says="nothing to order the two blocks")
KERNEL(barrier_between_blocks) {
  if (ME == 0) x[blockIdx.x] = y[5];  // other
  __syncthreads();
  if (ME == 0) out[blockIdx.x] = x[1 - blockIdx.x];  // fault
}

// expect(race, grid=3000, block=2999, other_block=(0, 0, 0), argument="out")
KERNEL(first_and_last_of_many_blocks) {
  if (blockIdx.x % 2999 == 0) out[ME] = blockIdx.x;  // fault, other
}

// expect(race, grid=3000, block=2999, argument="fresh")
KERNEL(read_of_what_a_later_block_writes) {
  if (blockIdx.x == 0) y[ME] = fresh[ME];  // other
  if (blockIdx.x == 2999) fresh[ME] = 1;  // fault
}

// expect(race, grid=2, block=1, argument="out")
KERNEL(zeroing_beside_the_atomics) {
  if (blockIdx.x + ME == 0) out[0] = 0;  // other
  __syncthreads();
  atomicAdd(out, x[ME]);  // fault
}

// expect(race, grid=2, argument="y", says="block scope is not atomic for other blocks")
KERNEL(block_atomics_from_two_blocks) {
  atomicAdd_block(y, 1);  // fault, other
}

// expect(race, argument="y")
KERNEL(read_before_an_atomic) {
  if (y[0] < ME)  // other
    atomicMax(y, ME);  // fault
}

// expect(race, grid=2, threads=1, argument="x", says="__threadfence() before it is set")
KERNEL(flag_without_a_fence) {
  if (blockIdx.x == 1) {
    static_cast<volatile float*>(x)[0] = y[7];  // other
    *static_cast<volatile int*>(&flag) = 1;
  } else {
    while (!read_volatile(&flag)) {}
    out[0] = static_cast<volatile float*>(x)[0];  // fault
  }
}

// expect(race, grid=2, threads=1, argument="x")
KERNEL(flag_after_a_fence_for_the_block) {
  if (blockIdx.x == 1) {
    x[0] = y[7];  // other
    __threadfence_block();
    atomicExch(&flag, 1);
  } else {
    while (!atomicAdd(&flag, 0)) {}
    __threadfence();
    out[0] = x[0];  // fault
  }
}

// expect(race, grid=2, threads=1, argument="x")
KERNEL(data_after_the_fence) {
  if (blockIdx.x == 1) {
    __threadfence();
    x[0] = y[7];  // other
    atomicExch(&flag, 1);
  } else {
    while (!atomicAdd(&flag, 0)) {}
    __threadfence();
    out[0] = x[0];  // fault
  }
}

// expect(race, grid=2, argument="x")
KERNEL(flag_before_the_whole_block_has_written) {
  if (blockIdx.x == 1) {
    x[ME] = y[7];  // other
    __threadfence();
    if (ME == 0) atomicExch(&flag, 1);
  } else {
    while (!atomicAdd(&flag, 0)) {}
    __threadfence();
    out[ME] = x[ME];  // fault
  }
}

// expect(race, grid=2, threads=1, argument="x")
KERNEL(release_with_a_relaxed_load) {
  int seen = 0;
  if (blockIdx.x == 1) {
    x[0] = y[7];  // other
    asm volatile("st.release.gpu.s32 [%0], 1;" ::"l"(&flag) : "memory");
  } else {
    while (!seen) asm volatile("ld.relaxed.gpu.s32 %0, [%1];" : "=r"(seen) : "l"(&flag) : "memory");
    out[0] = x[0];  // fault
  }
}

// expect(race, grid=2, threads=1, block=1, argument="y")
KERNEL(lock_without_a_fence_after_taking_it) {
  while (atomicCAS(&lock, 0, 1)) {}
  y[0] += 1;  // fault, other
  __threadfence();
  atomicExch(&lock, 0);
}

// expect(race, grid=2, threads=1, block=1, argument="y")
KERNEL(lock_without_a_fence_before_giving_it_up) {
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence();
  y[0] += 1;  // fault, other
  atomicExch(&lock, 0);
}

// expect(race, grid=2, threads=1, block=1, argument="y")
KERNEL(lock_taken_with_a_fence_for_the_block) {
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence_block();
  y[0] += 1;  // fault, other
  __threadfence();
  atomicExch(&lock, 0);
}

// expect(race, grid=8, block=7, argument="x")
KERNEL(last_block_without_a_fence) {
  __shared__ bool last;
  __shared__ float sums[64];
  volatile float* partial = x;
  if (ME == 0) {
    partial[blockIdx.x] = y[blockIdx.x];  // other
    last = atomicAdd(&tickets, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!last) return;
  sums[ME] = partial[ME % 8];  // fault
  __syncthreads();
  out[ME] = sums[63 - ME];
}

// expect(deadlock, grid=217, threads=1024, says="holds 216 blocks of 1,024 threads")
KERNEL(more_blocks_at_a_barrier_than_fit) {
  if (ME == 0) {
    atomicAdd(&tickets, 1);
    while (atomicAdd(&tickets, 0) < gridDim.x) {}  // fault
  }
  __syncthreads();
}
