// Whole algorithms.

// launch(3, 128, i32(700), uniform(f32, -1, 1, n=700), out(f32, n=3), shared=512)
KERNEL tree_reduction(int n, const float* x, float* out) {
  extern __shared__ float partial[];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  partial[t] = (i < n ? x[i] : 0) + (i + 128 < n ? x[i + 128] : 0);
  for (int step = 64; step; step /= 2) {
    __syncthreads();
    if (t < step) partial[t] += partial[t + step];
  }
  if (t == 0) out[blockIdx.x] = partial[0];
}

// launch(2, 64, ints(i32, -99, 99, n=256))
KERNEL work_efficient_scan(int* x) {
  __shared__ int tree[128];
  int t = threadIdx.x, *mine = x + 128 * blockIdx.x;
  tree[t] = mine[t], tree[t + 64] = mine[t + 64];
  for (int step = 1; step < 128; step *= 2) {
    __syncthreads();
    int right = 2 * step * (t + 1) - 1;
    if (right < 128) tree[right] += tree[right - step];
  }
  if (t == 0) tree[127] = 0;
  for (int step = 64; step; step /= 2) {
    __syncthreads();
    int right = 2 * step * (t + 1) - 1;
    if (right >= 128) continue;
    int left = tree[right - step];
    tree[right - step] = tree[right];
    tree[right] += left;
  }
  __syncthreads();
  mine[t] = tree[t], mine[t + 64] = tree[t + 64];
}

// launch(2, 128, uniform(f32, -99, 99))
KERNEL bitonic_sort(float* x) {
  __shared__ float keys[128];
  int t = threadIdx.x;
  keys[t] = x[gid()];
  __syncthreads();
  for (int size = 2; size <= 128; size *= 2)
    for (int step = size / 2; step; step /= 2) {
      int partner = t ^ step;
      if (partner > t && (keys[t] > keys[partner]) == !(t & size)) {
        float kept = keys[t];
        keys[t] = keys[partner];
        keys[partner] = kept;
      }
      __syncthreads();
    }
  x[gid()] = keys[t];
}

// launch(1, 128, ints(i32, -99, 99), zeros(i32, 128), out(i32, n=1))
KERNEL stream_compaction(const int* x, int* kept, int* count) {
  __shared__ int totals[4];
  int value = x[gid()], warp = threadIdx.x / 32, before = 0;
  u32 votes = __ballot_sync(FULL, value > 0);
  if (lane() == 0) totals[warp] = __popc(votes);
  __syncthreads();
  for (int w = 0; w < warp; w++) before += totals[w];
  if (value > 0) kept[before + __popc(votes & (1u << lane()) - 1)] = value;
  if (gid() == 127) *count = before + totals[3];
}

// launch(3, 96, i32(2000), ints(u8, 0, 256, n=2000), zeros(u32, 256))
KERNEL privatised_histogram(int n, const u8* x, u32* bins) {
  __shared__ u32 mine[256];
  for (int k = threadIdx.x; k < 256; k += blockDim.x) mine[k] = 0;
  __syncthreads();
  for (int i = gid(); i < n; i += gridDim.x * blockDim.x) atomicAdd(mine + x[i], 1);
  __syncthreads();
  for (int k = threadIdx.x; k < 256; k += blockDim.x)
    if (mine[k]) atomicAdd(bins + k, mine[k]);
}

// launch((3, 2), (8, 8), i32(21), i32(13), ints(u8, 0, 256, n=273), out(u8, n=273))
KERNEL sobel_with_halo(int width, int height, const u8* image, u8* out) {
  __shared__ short tile[10][10];
  for (int k = threadIdx.y * 8 + threadIdx.x; k < 100; k += 64) {
    int x = min(max(int(blockIdx.x) * 8 + k % 10 - 1, 0), width - 1);
    int y = min(max(int(blockIdx.y) * 8 + k / 10 - 1, 0), height - 1);
    tile[k / 10][k % 10] = image[y * width + x];
  }
  __syncthreads();
  int i = threadIdx.y, j = threadIdx.x, x = blockIdx.x * 8 + j, y = blockIdx.y * 8 + i;
  if (x >= width || y >= height) return;
  int dx = 0, dy = 0;
  for (int k = 0; k < 3; k++) {
    dx += (1 + k % 2) * (tile[i + k][j + 2] - tile[i + k][j]);
    dy += (1 + k % 2) * (tile[i + 2][j + k] - tile[i][j + k]);
  }
  out[y * width + x] = fminf(255, sqrtf(dx * dx + dy * dy) / 4);
}

// launch(1, (16, 16), ints(u8, 0, 2))
KERNEL game_of_life(u8* cells) {
  __shared__ bool boards[2][16][16];
  int x = threadIdx.x, y = threadIdx.y;
  boards[0][y][x] = cells[16 * y + x];
  for (int step = 0; step < 6; step++) {
    __syncthreads();
    auto& board = boards[step % 2];
    int around = 0;
    for (int k = 0; k < 9; k++) around += board[(y + k / 3 - 1) & 15][(x + k % 3 - 1) & 15];
    boards[1 - step % 2][y][x] = around == 3 || (around == 4 && board[y][x]);
  }
  cells[16 * y + x] = boards[0][y][x];
}

// launch((2, 1), (32, 8), i32(19), i32(45), edges(i16, n=855), out(i16, n=855))
KERNEL padded_transpose(int rows, int columns, const short* x, short* out) {
  __shared__ short tile[32][33];
  int first = blockIdx.x * 32, t = threadIdx.x;
  for (int k = threadIdx.y; k < rows; k += 8)
    if (first + t < columns) tile[k][t] = x[k * columns + first + t];
  __syncthreads();
  for (int k = threadIdx.y; k < 32; k += 8)
    if (first + k < columns && t < rows) out[(first + k) * rows + t] = tile[t][k];
}

// launch((3, 3), (8, 8), i32(19), uniform(f32, -1, 1, n=361), out(f32, n=361))
KERNEL tiled_matrix_square(int n, const float* a, float* out) {
  __shared__ float left[8][8], right[8][8];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
  float sum = 0;
  for (int k = 0; k < n; k += 8) {
    left[y][x] = row < n && k + x < n ? a[row * n + k + x] : 0;
    right[y][x] = column < n && k + y < n ? a[(k + y) * n + column] : 0;
    __syncthreads();
    for (int j = 0; j < 8; j++) sum += left[y][j] * right[j][x];
    __syncthreads();
  }
  if (row < n && column < n) out[row * n + column] = sum;
}

// launch(4, 32, i32(75), uniform(f32, -8, 8, n=300), out(f32, n=300), ulps=3)
KERNEL softmax(int n, const float* x, float* out) {
  x += n * blockIdx.x, out += n * blockIdx.x;
  float largest = -1e30f, sum = 0;
  for (int k = lane(); k < n; k += 32) largest = fmaxf(largest, x[k]);
  for (int s = 16; s; s /= 2) largest = fmaxf(largest, __shfl_xor_sync(FULL, largest, s));
  for (int k = lane(); k < n; k += 32) sum += expf(x[k] - largest);
  for (int s = 16; s; s /= 2) sum += __shfl_xor_sync(FULL, sum, s);
  for (int k = lane(); k < n; k += 32) out[k] = expf(x[k] - largest) / sum;
}

// launch(3, 96, uniform(f32, -3, 5), out(f32), ulps=2)
__device__ float block_sum(float value) {
  __shared__ float sums[32];
  for (int s = 16; s; s /= 2) value += __shfl_down_sync(FULL, value, s);
  __syncthreads();
  if (lane() == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();
  value = lane() < blockDim.x / 32 ? sums[lane()] : 0;
  for (int s = 16; s; s /= 2) value += __shfl_xor_sync(FULL, value, s);
  return value;
}
KERNEL layer_norm(const float* x, float* out) {
  float centred = x[gid()] - block_sum(x[gid()]) / 96;
  put(out, centred * rsqrtf(block_sum(__fmul_rn(centred, centred)) / 96 + 1e-5f));
}

// launch(2, 64, uniform(f32, -1, 1, n=256), atol=1e-6)
KERNEL stockham_fft(float2* x) {
  __shared__ float2 buffers[2][64];
  int t = threadIdx.x, from = 0;
  buffers[0][t] = x[gid()];
  for (int span = 1; span < 64; span *= 2, from ^= 1) {
    __syncthreads();
    if (t >= 32) continue;
    int k = t % span, to = 2 * (t - k) + k;
    float s, c;
    sincospif(-float(k) / span, &s, &c);
    float2 a = buffers[from][t], b = buffers[from][t + 32];
    b = make_float2(b.x * c - b.y * s, b.x * s + b.y * c);
    buffers[from ^ 1][to] = make_float2(a.x + b.x, a.y + b.y);
    buffers[from ^ 1][to + span] = make_float2(a.x - b.x, a.y - b.y);
  }
  __syncthreads();
  x[gid()] = buffers[from][t];
}

// launch(4, 64, out(u8))
KERNEL mandelbrot(u8* out) {
  double cx = gid() % 16 / 6.0 - 2, cy = gid() / 16 / 8.0 - 1, x = 0, y = 0;
  int n = 0;
  for (; n < 60 && fma(x, x, y * y) < 4; n++) {
    double next = fma(x, x, fma(-y, y, cx));
    y = fma(2 * x, y, cy);
    x = next;
  }
  put(out, n);
}

// launch(2, 32, u64(0x9e3779b97f4a7c15), out(u32, 2), out(f32))
KERNEL counter_based_random(u64 seed, u32* out, float* unit) {
  uint2 state = make_uint2(gid(), seed >> 32);
  u32 key = seed;
  for (int round = 0; round < 10; round++, key += 0x9e3779b9)
    state = make_uint2(__umulhi(state.x, 0xd256d193) ^ key ^ state.y, state.x * 0xd256d193);
  put(out, state.x, state.y);
  put(unit, (state.x >> 8) * 0x1p-24f);
}

// launch(1, 64, ints(u8, 0, 256, n=64 * 9), out(u32))
KERNEL table_driven_crc(const u8* text, u32* out) {
  __shared__ u32 table[256];
  for (int k = threadIdx.x; k < 256; k += 64) {
    u32 entry = k;
    for (int bit = 0; bit < 8; bit++) entry = entry >> 1 ^ (entry & 1 ? 0xedb88320 : 0);
    table[k] = entry;
  }
  __syncthreads();
  u32 crc = FULL;
  for (int k = 0; k < 9; k++) crc = table[u8(crc) ^ text[9 * gid() + k]] ^ crc >> 8;
  put(out, ~crc);
}

// launch(2, 64, ints(u32, 1, 90), zeros(u32, 128), zeros(u32, 90))
KERNEL hash_table(const u32* keys, u32* table, u32* distinct) {
  u32 key = keys[gid()];
  for (u32 probe = 0; probe < 128; probe++) {
    u32 found = atomicCAS(table + (key + probe) % 128, 0, key);
    if (found == 0) distinct[key]++;
    if (found == 0 || found == key) break;
  }
}

// launch(1, 96, ints(i32, 0, 96, n=192), out(i32))
KERNEL breadth_first_search(const int* edges, int* out) {
  __shared__ int distance[96];
  int t = threadIdx.x;
  distance[t] = t ? 999 : 0;
  __syncthreads();
  for (int level = 0; level < 96; level++) {
    bool frontier = distance[t] == level;
    if (!__syncthreads_or(frontier)) break;
    for (int k = 0; frontier && k < 2; k++) atomicMin(distance + edges[2 * t + k], level + 1);
    __syncthreads();
  }
  put(out, distance[t]);
}

// launch(1, 32, ints(u8, 0, 4, n=32), ints(u8, 0, 4, n=32), out(i32))
KERNEL edit_distance_wavefront(const char* a, const char* b, int* out) {
  __shared__ int cost[33][33];
  int i = threadIdx.x + 1;
  cost[i][0] = cost[0][i] = i;
  if (i == 1) cost[0][0] = 0;
  for (int diagonal = 2; diagonal <= 64; diagonal++) {
    __syncthreads();
    int j = diagonal - i;
    if (j >= 1 && j <= 32)
      cost[i][j] = min(min(cost[i - 1][j], cost[i][j - 1]) + 1,
                       cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
  }
  put(out, cost[i][32]);
}

// launch(2, 32, ints(i32, -99, 99, n=64 * 12), out(i32, 2))
KERNEL median_and_binary_search(const int* x, int* out) {
  int sorted[12];
  for (int n = 0; n < 12; n++) {
    int value = x[12 * gid() + n], k = n;
    for (; k && sorted[k - 1] > value; k--) sorted[k] = sorted[k - 1];
    sorted[k] = value;
  }
  int low = 0, high = 12;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < 0) low = middle + 1;
    else high = middle;
  }
  put(out, sorted[6], low);
}

// launch(2, 32, uniform(f32, -1, 1, n=256), out(f32, 3), atol=2e-6)
KERNEL n_body(const float4* bodies, float* out) {
  __shared__ float4 tile[32];
  float4 me = bodies[gid()];
  float3 pull = {};
  for (int first = 0; first < 64; first += 32) {
    tile[lane()] = bodies[first + lane()];
    __syncthreads();
    for (float4 other : tile) {
      float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
      float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.1f);
      float scale = other.w * inverse * inverse * inverse;
      pull.x += dx * scale, pull.y += dy * scale, pull.z += dz * scale;
    }
    __syncthreads();
  }
  put(out, pull.x, pull.y, pull.z);
}

// launch(1, 64, ints(u64, 2, 2**31), out(u64, 2))
KERNEL modular_arithmetic(const u64* x, u64* out) {
  u64 base = x[gid()], modulus = x[63 - gid()] | 1, power = 1, a = base * 360, b = modulus * 84;
  for (u32 exponent = gid() * 1001; exponent; exponent /= 2, base = base * base % modulus)
    if (exponent & 1) power = power * base % modulus;
  while (b) {
    u64 rest = a % b;
    a = b, b = rest;
  }
  put(out, power, a);
}
