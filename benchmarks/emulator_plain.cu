// Kernels with no barrier, which g++ can also run, as a loop over the threads.
// Each follows its launch. x is random in [0, 1), and picks[i] is random below 2**20.
#define KERNEL(name) extern "C" __global__ void name(const float* x, const int* picks, float* out, int n)
#define ID int(blockIdx.x * blockDim.x + threadIdx.x)

// launch("wide", 4096, 256, 1 << 20)
KERNEL(elementwise) { out[ID] = 2 * x[ID] + x[n + ID]; }

// launch("wide", 4096, 256, 1 << 20)
KERNEL(in_place) { out[ID] += 2 * x[ID]; }

// launch("wide", 4096, 256, 1024)
KERNEL(stencil) {
  int row = ID / n, column = ID % n;
  if (row == 0 || column == 0 || row == n - 1 || column == n - 1) return;
  out[ID] = x[ID - n] + x[ID + n] + x[ID - 1] + x[ID + 1] - 4 * x[ID];
}

// launch("wide", 4096, 256, 1024)
KERNEL(transpose) { out[ID % n * n + ID / n] = x[ID]; }

// launch("wide", 4096, 256, 0)
KERNEL(gather) { out[ID] = x[picks[ID]]; }

// launch("wide", 4096, 256, 256)
KERNEL(histogram) { atomicAdd(out + int(x[ID] * n), 1.0f); }

// launch("wide", 144, 256, 192)
KERNEL(plain_product) {
  float sum = 0;
  for (int k = 0; k < n; k++) sum += x[ID / n * n + k] * x[n * n + k * n + ID % n];
  out[ID] = sum;
}

// launch("wide", 8, 256, 2048)
KERNEL(all_pairs) {
  float sum = 0;
  for (int j = 0; j < n; j++) {
    float dx = x[j] - x[ID], dy = x[n + j] - x[n + ID];
    sum += 1 / sqrtf(dx * dx + dy * dy + 0.01f);
  }
  out[ID] = sum;
}

// launch("uneven", 16, 256, 0)
KERNEL(sparse_rows) {
  int length = 4 + 20000 / (1 + picks[ID] % 2000);  // a few rows are very long
  float sum = 0;
  for (int j = 0; j < length; j++) sum += x[ID * 64 + j] * x[picks[ID * 64 + j]];
  out[ID] = sum;
}

// launch("uneven", 64, 256, 1000)
KERNEL(mandelbrot) {
  float cx = ID % 128 / 48.0f - 2, cy = ID / 128 / 64.0f - 1, zx = 0, zy = 0;
  int turns = 0;
  for (; turns < n && zx * zx + zy * zy < 4; turns++) {
    float next = zx * zx - zy * zy + cx;
    zy = 2 * zx * zy + cy, zx = next;
  }
  out[ID] = turns == n;
}

// launch("narrow", 1, 64, 30000)
KERNEL(recurrence) {
  float state = 0;
  for (int t = 0; t < n; t++) out[t * 64 + ID] = state = 0.9f * state + x[t * 64 + ID];
}

// launch("narrow", 1, 1, 1 << 20)
KERNEL(one_thread_scan) {
  float largest = 0;
  for (int i = 0; i < n; i++) out[i] = largest = fmaxf(0.99f * largest, x[i]);
}

// launch("narrow", 1, 1, 1500)
KERNEL(one_thread_sort) {
  for (int i = 0; i < n; i++) {
    int j = i;
    for (; j > 0 && out[j - 1] > x[i]; j--) out[j] = out[j - 1];
    out[j] = x[i];
  }
}

// launch("divergent", 1, 32, 600)
KERNEL(collatz) {
  int steps = 0;
  for (int i = 0; i < n; i++)
    for (unsigned long long v = 1 + picks[i * 32 + ID]; v != 1; steps++)
      v = v % 2 ? 3 * v + 1 : v / 2;
  out[ID] = steps;
}

// launch("divergent", 1, 32, 30000)
KERNEL(state_machine) {
  float value = 1;
  for (int i = 0, at = ID; i < n; i++) {
    at = picks[at + i];
    switch (at % 6) {
      case 0: value += x[at]; break;
      case 1: value *= x[at]; break;
      case 2: out[64 + ID] = value; break;
      case 3: for (int k = at % 5; k > 0; k--) value -= x[at + k] / 8; break;
      case 4: value = fminf(value, 3); break;
      default: at /= 2;
    }
  }
  out[ID] = value;
}
