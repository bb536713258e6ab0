// expect(deadlock, thread=16, says="only 16 of the block's 64 threads")
KERNEL(barrier_in_a_branch) {
  if (ME < 16) __syncthreads();  // fault
  out[ME] = x[ME];
}

// expect(deadlock, thread=32)
KERNEL(barrier_that_a_whole_warp_goes_round) {
  if (ME < 32) {
    y[ME] = 1;
    __syncthreads();  // fault
  }
  out[ME] = x[ME];
}

// expect(deadlock)
KERNEL(barrier_inside_the_step_of_a_reduction) {
  __shared__ float sums[64];
  sums[ME] = x[ME];
  __syncthreads();
  for (int step = n / 2; step; step /= 2)
    if (ME < step) {
      sums[ME] += sums[ME + step];
      __syncthreads();  // fault
    }
  if (ME == 0) out[0] = sums[0];
}

// expect(deadlock, says="others wait at line")
KERNEL(a_barrier_on_each_side) {
  if (ME < 32) {
    y[ME] = 1;
    __syncthreads();  // either
    x[ME] = 3;
  } else {
    out[ME] = 2;
    __syncthreads();  // either
    fresh[ME] = 4;
  }
}

// expect(deadlock)
KERNEL(barrier_in_a_loop_of_varying_length) {
#pragma unroll 1
  for (int i = ME; i < n + 10; i += 64) {
    x[ME] += i;
    __syncthreads();  // fault
  }
  out[ME] = x[ME];
}

// expect(deadlock)
KERNEL(barrier_that_the_others_skip_to_the_end) {
  __shared__ float tile[64];
  tile[ME] = x[ME];
  if (ME < 16) {
    __syncthreads();  // fault
    out[ME] = tile[63 - ME];
  }
}

// expect(deadlock)
__device__ __noinline__ void wait_for_all() {
  __syncthreads();  // fault
}
KERNEL(barrier_in_a_call_in_a_branch) {
  if (ME % 2) wait_for_all();
  out[ME] = x[ME];
}

// expect(deadlock)
KERNEL(numbered_barrier_for_too_many) {
  asm volatile("bar.sync 1, 128;");  // fault
  out[ME] = x[ME];
}

// expect(partial_warp, thread=16, says="leaves it out")
KERNEL(mask_without_the_lane_itself) {
  out[ME] = __shfl_sync(0xffff, x[ME], 0);  // fault
}

// expect(partial_warp, thread=0, says="took no part")
KERNEL(shuffle_from_a_lane_that_has_left) {
  if (ME >= 16) return;
  out[ME] = __shfl_down_sync(FULL, x[ME], 16);  // fault
}

// expect(partial_warp, thread=0)
KERNEL(full_mask_in_a_branch_before_a_barrier) {
  float value = x[ME];
  if (ME < 16) value += __shfl_down_sync(FULL, value, 1);  // fault
  __syncthreads();  // other
  out[ME] = value;
}

// expect(deadlock, thread=32, says="only 32 of the block's 64 threads")
KERNEL(guard_that_no_thread_takes) {
  __shared__ float tile[32];
  if (blockIdx.x >= n) return;
  if (ME < 32) {
    tile[ME] = x[ME];
    __syncthreads();  // fault
    out[ME] = tile[31 - ME];
  }
}

// expect(deadlock, thread=32)
KERNEL(guard_that_only_other_threads_take) {
  int exit = n - 16;
  if (ME >= exit) return;
  if (ME < 32) {
    y[ME] = 1;
    __syncthreads();  // fault
    out[ME] = y[31 - ME];
  }
}

// expect(deadlock, says="does not hang")
KERNEL(whole_warps_at_barriers_one_after_the_other) {
  if (ME < n / 2) {
    y[ME] = 1;
    __syncthreads();  // either
  }
  x[ME] = 2;
  if (y[63] - ME < 32) {
    out[ME] = 2;
    __syncthreads();  // either
  }
}

// expect(deadlock, says="multiple of 32")
KERNEL(numbered_barrier_for_part_of_a_warp) {
  asm volatile("bar.sync 1, %0;" ::"r"(n - 16));  // fault
}
