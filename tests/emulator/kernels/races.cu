// expect(race, argument="tile", says="no __syncthreads() between")
KERNEL(read_after_write) {
  __shared__ float tile[64];
  tile[ME] = x[ME];  // other
  out[ME] = tile[63 - ME];  // fault
}

// expect(race, argument="tile")
KERNEL(write_after_read_in_the_next_round) {
  __shared__ float tile[64];
  float sum = 0;
#pragma unroll 1
  for (int round = 0; round < n; round++) {
    tile[ME] = x[ME] + round;  // fault
    __syncthreads();
    sum += tile[63 - ME];  // other
  }
  out[ME] = sum;
}

// expect(race, argument="winner")
KERNEL(every_thread_writes_its_own_value) {
  __shared__ int winner;
  winner = ME;  // fault, other
  __syncthreads();
  out[ME] = winner;
}

// expect(race, argument="total")
KERNEL(sum_without_an_atomic) {
  __shared__ int total;
  if (ME == 0) total = 0;
  __syncthreads();
  total += 1;  // fault, other
  __syncthreads();
  out[ME] = total;
}

// expect(race, argument="bins")
KERNEL(histogram_without_atomics) {
  __shared__ int bins[64];
  bins[ME] = 0;
  __syncthreads();
  bins[y[ME] % 63]++;  // fault, other
  __syncthreads();
  out[ME] = bins[ME];
}

// expect(race, argument="bins")
KERNEL(atomics_before_the_zeroing_is_done) {
  __shared__ int bins[64];
  bins[ME] = 0;  // other
  atomicAdd(bins + y[63 - ME], 1);  // fault
  __syncthreads();
  out[ME] = bins[ME];
}

// expect(race, argument="total")
KERNEL(read_before_the_atomics_are_done) {
  __shared__ int total;
  if (ME == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, y[ME]);  // other
  if (ME == 0) out[0] = total;  // fault
}

// expect(race, argument="scale")
KERNEL(broadcast_without_a_barrier) {
  __shared__ float scale;
  if (ME == 0) scale = x[3];  // either
  out[ME] = scale * x[ME];  // either
}

// expect(race, argument="tile")
KERNEL(reader_comes_first_in_the_source) {
  __shared__ float tile[64];
  if (ME < 32) out[ME] = tile[ME + 32];  // either
  else tile[ME] = x[ME];  // either
}

// expect(race, argument="tile")
KERNEL(read_of_what_is_not_yet_written) {
  __shared__ float tile[64];
  out[ME] = tile[63 - ME];  // either
  tile[ME] = x[ME];  // either
}

// expect(race, argument="sums")
KERNEL(tree_without_barriers) {
  __shared__ float sums[64];
  sums[ME] = x[ME];
  __syncthreads();
  for (int step = n / 2; step; step /= 2)
    if (ME < step) sums[ME] += sums[ME + step];  // fault, other
  if (ME == 0) out[0] = sums[0];
}

// expect(race, argument="sums")
KERNEL(scan_in_place) {
  __shared__ float sums[64];
  sums[ME] = x[ME];
  for (int step = 1; step < n; step *= 2) {
    __syncthreads();
    if (ME >= step) sums[ME] += sums[ME - step];  // fault, other
  }
  out[ME] = sums[ME];
}

// expect(race, argument="tile", says="__syncwarp()")
KERNEL(within_a_warp) {
  __shared__ float tile[64];
  tile[ME] = x[ME];  // other
  out[ME] = tile[ME ^ 1];  // fault
}

// expect(race, argument="tile")
KERNEL(syncwarp_where_warps_exchange) {
  __shared__ float tile[64];
  tile[ME] = x[ME];  // other
  __syncwarp();
  out[ME] = tile[ME ^ 32];  // fault
}

// expect(race, argument="tile")
KERNEL(fence_for_a_barrier) {
  __shared__ float tile[64];
  tile[ME] = x[ME];  // other
  __threadfence_block();
  out[ME] = tile[ME ^ 32];  // fault
}

// expect(race, argument="tile")
KERNEL(volatile_is_no_barrier) {
  __shared__ volatile float tile[64];
  tile[ME] = x[ME];  // other
  out[ME] = tile[ME ^ 32];  // fault
}

// expect(race, argument="tile")
KERNEL(volatile_read_in_a_loop) {
  __shared__ volatile float tile[64];
  tile[ME] = x[ME];  // other
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < n; i++) sum += tile[i];  // fault
  out[ME] = sum;
}

// expect(race, argument="tile")
KERNEL(byte_within_a_word) {
  __shared__ int tile[64];
  tile[ME] = y[ME];
  __syncthreads();
  if (ME == 40) reinterpret_cast<char*>(tile)[y[3]] = 1;  // other
  out[ME] = tile[ME];  // fault
}

// expect(race, grid=300, block=299, argument="tile")
KERNEL(only_in_the_last_block) {
  __shared__ float tile[64];
  tile[ME] = x[ME];  // other
  if (blockIdx.x < 299) __syncthreads();
  out[ME] = tile[63 - ME];  // fault
}

// expect(race, argument="tile")
KERNEL(among_many_readers_of_one_cell) {
  __shared__ float tile[1];
  if (ME == 0) tile[0] = x[1];
  __syncthreads();
  out[ME] = tile[0];  // other
  __syncwarp();
  if (ME == 63) tile[y[0]] = 5;  // fault
  __syncthreads();
  x[ME] = tile[0];
}

// expect(race, argument="tile")
__device__ __noinline__ void put(float* cell, float value) {
  *cell = value;  // other
}
KERNEL(through_a_generic_pointer) {
  __shared__ float tile[64];
  put(n ? tile + ME : out, x[ME]);
  out[ME] = tile[63 - ME];  // fault
}

// expect(race, argument="tile", says="asynchronous copy")
KERNEL(copy_that_is_not_waited_for) {
  __shared__ float tile[64];
  unsigned to = __cvta_generic_to_shared(tile + ME);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(x + ME));  // other
  asm volatile("cp.async.commit_group;" ::: "memory");
  __syncthreads();
  out[ME] = tile[ME];  // fault
}

// expect(race, argument="tile")
KERNEL(copy_waited_for_without_a_barrier) {
  __shared__ float tile[64];
  unsigned to = __cvta_generic_to_shared(tile + ME);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(x + ME));  // other
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[ME] = tile[63 - ME];  // fault
}

// expect(race, argument="total")
KERNEL(lock_in_shared_memory_without_a_fence_after_taking_it) {
  __shared__ int lock, total;
  if (ME == 0) lock = total = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {}
  total += y[ME];  // fault, other
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  out[ME] = total;
}

// expect(race, argument="total")
KERNEL(lock_in_shared_memory_without_a_fence_before_giving_it_up) {
  __shared__ int lock, total;
  if (ME == 0) lock = total = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence_block();
  total += y[ME];  // fault, other
  atomicExch(&lock, 0);
  __syncthreads();
  out[ME] = total;
}
