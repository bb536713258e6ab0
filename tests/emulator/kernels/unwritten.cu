// expect(uninitialized_read, thread=0, argument="fresh", says="never written")
KERNEL(result_from_fresh_memory) {
  y[ME] = fresh[ME] + 1;  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
KERNEL(sum_into_fresh_memory) {
  fresh[ME] += y[ME];  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
KERNEL(atomic_sum_into_fresh_memory) {
  atomicAdd(fresh, y[ME]);  // fault
}

// expect(uninitialized_read, thread=63, argument="fresh")
KERNEL(use_of_one_element_that_was_missed) {
  if (ME < n - 1) fresh[ME] = ME;
  __syncthreads();
  y[ME] = -fresh[ME];  // fault
}

// expect(uninitialized_read, thread=1, argument="fresh")
KERNEL(use_of_every_other_element) {
  if (ME % 2 == 0) fresh[ME] = ME;
  __syncthreads();
  y[ME] = -fresh[ME];  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
KERNEL(maximum_with_fresh_memory) {
  fresh[ME] = max(fresh[ME], y[ME]);  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
KERNEL(zero_times_fresh_memory) {
  float* c = reinterpret_cast<float*>(fresh);
  c[ME] = x[ME] + x[0] * c[ME];  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh", says="an address depends on it")
KERNEL(index_from_fresh_memory) {
  int i = fresh[ME];  // fault
  out[ME] = x[i];  // other
}

// expect(uninitialized_read, thread=0, argument="fresh", says="a branch depends on it")
KERNEL(branch_on_fresh_memory) {
  if (fresh[ME] == 12345) out[ME] = 1;  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
KERNEL(range_test_on_fresh_memory) {
  if (unsigned(fresh[ME] - 100) < 50) out[ME] = 1;  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
KERNEL(fresh_memory_printed) {
  printf("%d\n", fresh[ME]);  // fault
}

// expect(uninitialized_read, thread=0, argument="tile")
KERNEL(shared_memory_taken_for_zeros) {
  __shared__ float tile[64];
  tile[ME] += x[ME];  // fault
  __syncthreads();
  out[ME] = tile[63 - ME];  // other
}

// expect(uninitialized_read, thread=0, argument="bins")
KERNEL(shared_histogram_not_zeroed) {
  __shared__ int bins[8];
  atomicAdd(bins + y[ME] % 8, 1);  // fault
  __syncthreads();
  out[ME] = bins[ME % 8];
}

// expect(uninitialized_read, thread=18, argument="sums")
KERNEL(ragged_reduction_without_zeros) {
  __shared__ float sums[64];
  if (ME < n - 14) sums[ME] = x[ME];
  for (int step = n / 2; step; step /= 2) {
    __syncthreads();
    if (ME < step) sums[ME] += sums[ME + step];  // fault
  }
  if (ME == 0) out[0] = sums[0];  // other
}

// expect(uninitialized_read, thread=63, argument="tile")
KERNEL(one_shared_integer_that_was_missed) {
  __shared__ int tile[64];
  if (ME < n - 1) tile[ME] = ME;
  __syncthreads();
  y[ME] = tile[ME];  // fault
}

// expect(uninitialized_read, thread=0, argument="tile")
KERNEL(one_thread_copies_a_shared_integer_that_was_missed) {
  __shared__ int tile[64];
  if (ME < n - 1) tile[ME] = ME;
  __syncthreads();
  if (ME == 0) y[0] = tile[n - 1];  // fault
}

// expect(uninitialized_read, grid=2, block=1, thread=0, argument="tile")
KERNEL(shared_memory_of_another_block) {
  __shared__ float tile[64];
  if (blockIdx.x == 0) tile[ME] = x[ME];
  __syncthreads();
  out[ME] = tile[63 - ME];  // fault
}

// expect(uninitialized_read, thread=4, says="local array")
KERNEL(local_array_half_filled) {
  float kept[8];
  for (int i = 0; i < n / 16; i++) kept[i] = x[i];
  out[ME] = kept[y[ME] % 8];  // fault
}

// expect(uninitialized_read, thread=0, says="an allocation of 16 bytes")
KERNEL(memory_from_malloc) {
  volatile float* cells = static_cast<float*>(malloc(16));
  out[ME] = 2 * cells[1];  // fault
}

// expect(uninitialized_read, thread=0, says="register")
KERNEL(address_from_an_unwritten_register) {
  asm volatile("{ .reg .b64 nothing; st.global.u32 [nothing], 1; }");  // fault
}

// expect(uninitialized_read, thread=32, says="register")
KERNEL(address_written_on_one_path_only) {
  asm volatile("{ .reg .b64 a; .reg .pred p; setp.lt.s32 p, %0, 32; @p mov.b64 a, %1; st.u32 [a], 1; }" ::"r"(ME), "l"(y));  // fault
}

// expect(uninitialized_read, thread=0, says="register")
KERNEL(sum_that_never_started) {
  float sum;
  for (int i = 0; i < n; i++) sum += x[i];
  out[ME] = sum;  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
__device__ __noinline__ float pick(float* x, int i) {
  return x[i];  // other
}
KERNEL(index_from_fresh_memory_in_a_call) {
  out[ME] = pick(x, fresh[ME]);  // fault
}

// expect(uninitialized_read, thread=0, says="before it is set")
__device__ __noinline__ void put(int* cell, int value) {
  *cell = value;  // fault
}
KERNEL(unset_argument_that_is_only_stored) {
  int unset;
  put(y + ME, n);
  put(y + ME, unset);
}

// expect(uninitialized_read, thread=0, says="before it is set")
struct Pair { int first, second; };
__device__ __noinline__ int sum(Pair pair) { return pair.first + pair.second; }
KERNEL(unset_member_of_an_argument) {
  Pair pair;
  pair.first = y[ME];
  y[ME] = sum(pair) + sum({n, ME});  // fault
}

// expect(uninitialized_read, thread=0, argument="fresh")
struct Padded { char tag; int index; };
__device__ __noinline__ int look_up(const int* table, Padded key) {
  return table[key.index] + key.tag;  // fault
}
KERNEL(padding_of_an_argument_is_not_blamed) {
  y[ME] = look_up(fresh, {char(n), ME});  // other
}
