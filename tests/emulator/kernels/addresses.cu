// expect(illegal_address, thread=63, argument="x", says="just past the end of `x` (float32[64])")
KERNEL(read_one_past_the_end) {
  out[ME] = x[ME + 1];  // fault
}

// expect(illegal_address, grid=3, threads=32, block=2, thread=0, argument="out", says="wrote 4 bytes")
KERNEL(guard_that_is_off_by_one) {
  int i = blockIdx.x * blockDim.x + ME;
  if (i <= n) out[i] = 1;  // fault
}

// expect(illegal_address, thread=0, argument="x", says="just before the start")
KERNEL(read_one_before_the_start) {
  out[ME] = x[ME - 1];  // fault
}

// expect(illegal_address, thread=5, argument="y", says="wrote 1 byte just past the end")
KERNEL(one_byte_past_the_end) {
  if (ME == 5) reinterpret_cast<char*>(y)[4 * n] = 1;  // fault
}

// expect(illegal_address, thread=16, argument="x", says="read 16 bytes")
KERNEL(vector_past_the_end) {
  float4 v = reinterpret_cast<float4*>(x)[ME];  // fault
  out[ME] = v.x + v.y + v.z + v.w;
}

// expect(illegal_address, thread=0, argument="x", says="past the end of `x`")
KERNEL(overrun_as_far_as_the_next_allocation_of_a_pool) {
  x[ME + 128] = 1;  // fault
}

// expect(illegal_address, thread=32, argument="x", says="overflowed 32 bits")
KERNEL(index_that_overflows) {
  int i = (ME / 32) * (n << 25);
  out[ME] = x[i];  // fault
}

// expect(illegal_address, thread=63, argument="x")
KERNEL(unsigned_index_that_wraps) {
  out[ME] = x[n - 2 - threadIdx.x];  // fault
}

// expect(illegal_address, thread=32, argument="out")
KERNEL(atomic_past_the_end) {
  atomicAdd(out + 2 * y[ME], 1);  // fault
}

// expect(illegal_address, thread=32, argument="x")
KERNEL(read_only_load_past_the_end) {
  out[ME] = __ldg(x + 2 * ME);  // fault
}

// expect(illegal_address, thread=0, says="null pointer")
KERNEL(null_pointer) {
  reinterpret_cast<float*>((long long)y[0])[ME] = 1;  // fault
}

// expect(illegal_address, thread=0, says="host address")
KERNEL(host_pointer) {
  out[ME] = *reinterpret_cast<float*>(0x7f1234567000ull + n);  // fault
}

// expect(illegal_address, grid=(2, 2), threads=(4, 4), block=(0, 1), thread=(0, 3), argument="out")
KERNEL(two_dimensions) {
  int row = blockIdx.y * 4 + threadIdx.y, column = blockIdx.x * 4 + threadIdx.x;
  out[row * 8 + column + 8] = 1;  // fault
}

// expect(illegal_address, grid=1000, block=999, thread=63, argument="x")
KERNEL(only_in_the_last_of_many_blocks) {
  out[ME] = x[ME + blockIdx.x / 999];  // fault
}

// expect(illegal_address, thread=63, argument="x")
__device__ __noinline__ float after(const float* p, int i) {
  return p[i + 1];  // fault
}
KERNEL(inside_a_call) { out[ME] = after(x, ME); }

// expect(illegal_address, thread=63, argument="first", says="shared memory, 256 bytes")
KERNEL(shared_array_into_its_neighbour) {
  __shared__ float first[64], second[64];
  second[ME] = x[ME];
  first[ME + 1] = x[ME];  // fault
  __syncthreads();
  out[ME] = first[y[ME]] + second[y[ME]];
}

// expect(illegal_address, thread=0, argument="tile", says="just before the start")
KERNEL(shared_halo_left_out) {
  __shared__ float tile[64];
  tile[ME] = x[ME];
  __syncthreads();
  out[ME] = tile[ME - 1] + tile[ME];  // fault
}

// expect(illegal_address, shared=64, thread=16, argument="dynamic", says="shared_mem=64")
KERNEL(dynamic_shared_counted_in_elements) {
  extern __shared__ float dynamic[];
  dynamic[ME] = x[ME];  // fault
  __syncthreads();
  out[ME] = dynamic[63 - ME];
}

// expect(illegal_address, thread=0, argument="dynamic", says="shared_mem=0")
KERNEL(dynamic_shared_not_given) {
  extern __shared__ float dynamic[];
  dynamic[ME] = x[ME];  // fault
  __syncthreads();
  out[ME] = dynamic[63 - ME];
}

// expect(illegal_address, thread=8, says="local array")
KERNEL(local_array_into_its_neighbour) {
  float first[8], second[8];
  for (int i = 0; i < 8; i++) first[i] = x[i], second[i] = -x[i];
  first[y[ME] % 9] = 1;  // fault
  out[ME] = first[y[ME] % 7] + second[y[ME] % 5];
}

// expect(illegal_address, thread=4, argument="weights", says="constant memory, 16 bytes")
__constant__ float weights[4] = {1, 2, 3, 4};
KERNEL(constant_table) {
  out[ME] = weights[y[ME]];  // fault
}

// expect(illegal_address, thread=10, argument="counts", says="global memory, 40 bytes")
__device__ int counts[10];
KERNEL(device_variable) {
  atomicAdd(counts + y[ME], 1);  // fault
}

// expect(illegal_address, thread=0, says="after it was freed")
KERNEL(use_after_free) {
  volatile int* cells = static_cast<int*>(malloc(16));
  cells[0] = ME;
  free((void*)cells);
  out[ME] = cells[0];  // fault
}

// expect(illegal_address, thread=4, says="an allocation of 16 bytes")
KERNEL(past_what_malloc_gave) {
  volatile int* cells = static_cast<int*>(malloc(16));
  cells[y[ME]] = ME;  // fault
}

// expect(illegal_address, thread=1, code=None, says="already free")
KERNEL(double_free) {
  __shared__ void* cells;
  if (ME == 0) cells = malloc(16);
  __syncthreads();
  free(cells);  // fault
}

// expect(illegal_address, thread=0, says="stack overflowed")
__device__ __noinline__ int endless(int depth, int* y) {
  return y[depth % 64] < 0 ? 0 : endless(depth + 1, y) / 3 + depth;  // fault
}
KERNEL(endless_recursion) { out[ME] = endless(0, y); }

// expect(illegal_address, thread=16, argument="x")
KERNEL(asynchronous_copy_past_the_end) {
  __shared__ float4 tile[64];
  unsigned to = __cvta_generic_to_shared(tile + ME);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(x + 4 * ME));  // fault
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[ME] = tile[ME].x;
}

// expect(misaligned_address, thread=0, argument="x", says="not a multiple of 16")
KERNEL(vector_off_its_alignment) {
  float4 v = *reinterpret_cast<float4*>(x + 1);  // fault
  out[ME] = v.x + v.y + v.z + v.w;
}

// expect(misaligned_address, thread=1, argument="y", says="not a multiple of 4")
KERNEL(word_at_any_byte) {
  out[ME] = *reinterpret_cast<int*>(reinterpret_cast<char*>(y) + ME);  // fault
}

// expect(misaligned_address, shared=1024, thread=0, argument="pool", says="not a multiple of 8")
KERNEL(doubles_carved_after_an_odd_count_of_floats) {
  extern __shared__ float pool[];
  double* sums = reinterpret_cast<double*>(pool + n - 1);
  sums[ME] = x[ME];  // fault
  __syncthreads();
  out[ME] = sums[63 - ME];
}

// expect(misaligned_address, thread=0, argument="y")
KERNEL(atomic_off_its_alignment) {
  atomicAdd(reinterpret_cast<unsigned long long*>(y + 1), 1ull);  // fault
}

// expect(device_assert, thread=40, says="] < 40")
KERNEL(failed_assertion) {
  assert(y[ME] < 40);  // fault
}

// expect(crash, thread=7, code=719, says="trap")
KERNEL(trap) {
  if (y[ME] == 7) __trap();  // fault
}
