// Every memory space, vector accesses, and parameters of every shape.

// launch(2, 32, uniform(f32, -9, 9, n=256), uniform(f64, -9, 9, n=128), out(f32, 4), out(f64, 2))
KERNEL float_vectors(const float4* x, const double2* y, float4* out, double2* wide) {
  float4 a = x[gid()];
  double2 b = y[63 - gid()];
  out[gid()] = make_float4(a.w, a.x + a.y, a.z, -a.x);
  wide[gid()] = make_double2(b.y, b.x + a.x);
}

// launch(2, 32, edges(u8, n=256), edges(i16, n=256), out(u8, 4), out(i32, 2))
KERNEL narrow_vectors(const char4* x, const short4* y, uchar4* out, int2* sums) {
  char4 a = x[gid()];
  short4 b = y[gid()];
  out[gid()] = make_uchar4(a.z, a.y >> 1, a.x + b.w, 255);
  sums[gid()] = make_int2(a.x + a.w + b.x, b.y * b.z);
}

// launch(1, 64, uniform(f32, -1, 1, n=192), out(f32, 3))
KERNEL three_element_vectors(const float3* x, float3* out) {
  __shared__ float3 points[64];
  points[gid()] = x[gid()];
  __syncthreads();
  float3 p = points[(gid() + 1) % 64];
  out[gid()] = make_float3(p.z, p.x, p.y);
}

// launch(2, 32, edges(i32, n=256), out(i32, 4))
KERNEL cache_hints(const int* __restrict__ x, int* __restrict__ out) {
  int i = gid();
  int4 quad = __ldg(reinterpret_cast<const int4*>(x) + i);
  asm volatile("prefetch.global.L2 [%0];" ::"l"(x + i));
  __stcg(out + i, __ldca(x + i) ^ quad.w);
  __stcs(out + 64 + i, __ldcg(x + i + 1));
  __stwt(out + 128 + i, __ldcs(x + i + 2));
  __stwb(out + 192 + i, __ldlu(x + i + 3) ^ __ldcv(x + i + 4));
}

// launch(1, 64, edges(u8, n=64 * 7 + 1), out(u64, 2))
KERNEL unaligned_memcpy(const u8* bytes, u64* out) {
  struct __attribute__((packed)) Record { u8 tag; u32 value; i16 delta; };
  u64 word;
  memcpy(&word, bytes + 3 * gid() + 1, 8);
  Record r = reinterpret_cast<const Record*>(bytes + 1)[gid()];
  put(out, word, r.value + r.delta * r.tag);
}

// launch(1, 32, ints(i32, 0, 40), edges(u8, n=32 * 40), out(u8, 40))
KERNEL memset_and_memcpy_of_any_length(const int* lengths, const u8* x, u8* out) {
  memset(out + 40 * gid(), 0x5a, 40);
  memcpy(out + 40 * gid(), x + 40 * gid(), lengths[gid()]);
}

// launch(2, 64, ints(i32, 0, 8), out(f64, 3))
__constant__ float weights[8] = {0.5f, -1.25f, 3e-40f, 1e30f};
__constant__ struct { char tag; double scale; short steps[3]; } settings[2] = {
    {'a', 2.5, {1, -2, 3}}, {'b', -0.125, {-7, 8, 9}}};
KERNEL constant_tables(const int* index, double* out) {
  int k = index[gid()];
  put(out, weights[k], settings[k % 2].scale * settings[k / 4].steps[k % 3], settings[k % 2].tag);
}

// launch(1, 64, ints(i32, 0, 5), out(i64, 3))
__device__ int primes[5] = {2, 3, 5, 7, 11};
__device__ i64 scratch[64];
__device__ int* cursors[2] = {&primes[1], primes + 3};
__device__ const char* const names[] = {"zero!", "one!!", "three"};
KERNEL global_variables(const int* index, i64* out) {
  int k = index[gid()];
  scratch[gid()] = -i64(primes[k]) << 33 | gid();
  __syncthreads();
  put(out, scratch[63 - gid()], cursors[k % 2][k / 3], names[k % 3][k]);
}

// launch(2, 32, ints(u8, 0, 16, n=64 * 24), out(i32, 3))
KERNEL local_array(const u8* x, int* out) {
  int counts[16] = {}, mode = 0;
  for (int k = 0; k < 24; k++) counts[x[gid() * 24 + k]]++;
  for (int k = 1; k < 16; k++)
    if (counts[k] > counts[mode]) mode = k;
  put(out, mode, counts[mode], counts[gid() % 16]);
}

// launch(3, 96, edges(i32), out(i32, 3), shared=96 * 14)
KERNEL carved_dynamic_shared(const int* x, int* out) {
  extern __shared__ __align__(8) char pool[];
  __shared__ int first;
  double* wide = reinterpret_cast<double*>(pool);
  int* words = reinterpret_cast<int*>(wide + 96);
  short* halves = reinterpret_cast<short*>(words + 96);
  int t = threadIdx.x;
  wide[t] = words[t] = x[gid()];
  halves[t] = x[gid()] >> 3;
  if (t == 0) first = x[gid()];
  __syncthreads();
  put(out, int(wide[95 - t] / 2), words[(t + 1) % 96] ^ first, halves[t ^ 1]);
}

// launch(2, 256, out(u32), shared=64 * 1024)
KERNEL shared_past_48_kib(u32* out) {
  extern __shared__ uint4 big[];
  for (int k = threadIdx.x; k < 4096; k += 256) big[k] = make_uint4(k, k * k, blockIdx.x, ~k);
  __syncthreads();
  uint4 v = big[4095 - 13 * threadIdx.x];
  put(out, v.x + v.y + v.z ^ v.w);
}

// launch(2, 32, edges(i32), out(i32, 5))
__constant__ int fixed_pair[2] = {41, 42};
__device__ __noinline__ int read_anywhere(const int* p) { return *p; }
KERNEL generic_pointers(const int* x, int* out) {
  __shared__ int shared[32];
  int local[2] = {gid(), -gid()};
  shared[lane()] = x[gid()] / 2;
  __syncthreads();
  const int* choices[] = {x + gid(), shared + 31 - lane(), local + gid() / 4 % 2,
                          fixed_pair + gid() / 8 % 2};
  const int* p = choices[gid() % 4];
  put(out, read_anywhere(p), __isGlobal(p), __isShared(p), __isLocal(p), __isConstant(p));
}

// launch(1, 32, i8(-7), u16(65000), i64(-2**40), f32(0.1), f64(1e-300), u8(1), out(f64, 6))
KERNEL scalar_parameters(i8 a, u16 b, i64 c, float d, double e, bool f, double* out) {
  put(out, a * gid(), b + gid(), c + gid(), d, e * gid(), f ? a : b);
}

// launch(1, 32, struct(i8(3), f64(0.25), i16(-5), i16(6), i16(7), f32(2)), out(f64, 2))
struct Options { char mode; double scale; short offsets[3]; float bias; };
KERNEL struct_parameter(Options options, double* out) {
  options.offsets[gid() % 2] += options.mode;
  put(out, options.scale * options.offsets[gid() % 3], options.bias);
}

// launch(1, 32, struct(i32(5), i32(-6), i32(7), i32(-8)), out(i32))
struct Table { int entries[4]; };
__device__ __noinline__ int look_up(const Table& table, int k) { return table.entries[k]; }
KERNEL grid_constant_parameter(const __grid_constant__ Table table, int* out) {
  put(out, look_up(table, gid() % 4));
}

// launch((2, 3, 2), (4, 3, 5), out(u32, 2))
KERNEL three_dimensional_indices(u32* out) {
  u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, id;
  asm("mov.u32 %0, %%laneid;" : "=r"(id));
  u32* mine = out + 2 * (block * 60 + thread);
  mine[0] = blockIdx.x | blockIdx.y << 4 | blockIdx.z << 8 | threadIdx.x << 12 | threadIdx.y << 16 |
            threadIdx.z << 20 | gridDim.z << 24 | blockDim.z << 28;
  mine[1] = id + warpSize;
}

// launch(1, 64, ints(i32, 0, 64), edges(i32), zeros(u64, 128), out(i32, 2))
struct Node { Node* next; const int* value; };
KERNEL linked_list(const int* links, const int* values, Node* nodes, int* out) {
  nodes[gid()] = {gid() % 9 ? nodes + links[gid()] : nullptr, values + gid()};
  __syncthreads();
  int hash = 0, hops = 0;
  for (Node* n = nodes + gid(); n && hops < 12; n = n->next, hops++) hash ^= *n->value;
  __syncthreads();
  nodes[gid()] = {};
  put(out, hash, hops);
}

// launch(1, 64, edges(i32), edges(i32), out(i32, 5))
KERNEL pointers_that_leave_and_return(const int* x, const int* y, int* out) {
  const int* one_based = x - 1;
  const int* end = y + 64;
  const int* rounded = reinterpret_cast<const int*>(reinterpret_cast<u64>(x + gid()) & ~15ull);
  const int* either = gid() % 3 ? x : y;
  put(out, one_based[gid() + 1], end[-1 - gid()], *rounded, either[gid()], end - (y + gid()));
}

// launch(1, 32, edges(i32), out(i32, 3))
struct Padded { char tag; int value; short small; };
KERNEL copying_structs_with_padding(const int* x, int* out) {
  __shared__ Padded first[32], second[32];
  first[lane()].tag = lane();
  first[lane()].value = x[gid()];
  first[lane()].small = -lane();
  __syncthreads();
  second[lane()] = first[31 - lane()];
  __syncthreads();
  Padded p = second[lane() ^ 3];
  put(out, p.tag, p.value, p.small);
}

// launch(1, 32, ints(i32, 1, 9), out(i32))
KERNEL device_malloc(const int* lengths, int* out) {
  int n = lengths[gid()], sum = 0;
  int* squares = static_cast<int*>(malloc(n * sizeof(int)));
  for (int k = 0; k < n; k++) squares[k] = k * k;
  for (int k = 0; k < n; k++) sum += squares[(k + gid()) % n];
  free(squares);
  put(out, sum);
}
