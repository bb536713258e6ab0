// Branches, loops, real calls, printf and assert.

// launch(2, 64, ints(u32, 1, 100), out(u32, 2))
KERNEL collatz(const u32* x, u32* out) {
  u32 n = x[gid()], steps = 0, peak = n;
  for (; n != 1; steps++) {
    n = n % 2 ? 3 * n + 1 : n / 2;
    peak = max(peak, n);
  }
  put(out, steps, peak);
}

// launch(2, 64, ints(i32, 2, 400), out(i32, 3))
KERNEL break_continue_and_goto(const int* x, int* out) {
  int n = x[gid()], a, b = 0, tried = 0;
  for (a = 0; a < 15; a++) {
    if (a % 5 == 4) continue;
    for (b = a;; b++) {
      tried++;
      if (a * a + b * b == n) goto found;
      if (a * a + b * b > n) break;
    }
  }
found:
  put(out, a, b, tried);
}

// launch(2, 32, ints(u8, 0, 14, n=64 * 12), out(u32, 2))
KERNEL switch_interpreter(const u8* program, u32* out) {
  u32 a = gid(), b = 1;
  for (int pc = 0; pc < 12; pc++) {
    switch (program[gid() * 12 + pc]) {
      case 0: a += b; break;
      case 1: a *= 31; break;
      case 2: b ^= a;  // falls through
      case 3: a >>= 1; break;
      case 4: b = __brev(a); break;
      case 5: pc++; break;
      case 6: a = a % (b | 1); break;
      case 7: b += pc; continue;
      case 8: a = ~a; break;
      case 9: b = __popc(a); break;
      case 10: a -= 77; break;
      case 11: b <<= 3; break;
      default: a ^= 0xdead;
    }
    b++;
  }
  put(out, a, b);
}

// launch(2, 32, ints(i32, -50, 50), out(f64, 5))
struct Summary { double mean; int count; char sign; float parts[3]; };
__device__ __noinline__ Summary summarise(Summary s, short x, float* last) {
  *last = s.parts[s.count % 3] = x;
  return {s.mean + x, s.count + 1, char(x < 0 ? 'n' : 'p'), {s.parts[2], s.parts[0], s.parts[1]}};
}
KERNEL calls_with_structs(const int* x, double* out) {
  Summary s = {};
  float last = 0;
  for (int k = 0; k <= gid() % 4; k++) s = summarise(s, x[(gid() + k) % 64], &last);
  put(out, s.mean, s.count, s.sign, s.parts[1], last);
}

// launch(1, 48, ints(i32, 0, 9), out(i32))
__device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
KERNEL recursion(const int* x, int* out) { put(out, fibonacci(x[gid()])); }

// launch(1, 32, ints(u32, 0, 6), out(u32))
__device__ __noinline__ u32 descend(int depth, const u32* above);
__device__ __noinline__ u32 bounce(int depth, const u32* above) {
  return depth ? descend(depth - 1, above) ^ above[1] : above[0];
}
__device__ __noinline__ u32 descend(int depth, const u32* above) {
  u32 frame[2] = {above[1] * 3, above[0] + depth};
  return bounce(depth, frame) + frame[depth % 2];
}
KERNEL mutual_recursion_with_frames(const u32* x, u32* out) {
  u32 root[2] = {u32(gid()), 7};
  put(out, descend(x[gid()], root));
}

// launch(2, 32, ints(i32, 0, 3), ints(i32, -99, 99), out(i32, 2))
__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int negate(int x) { return -x; }
__device__ int (*operations[3])(int) = {twice, square, negate};
__device__ __noinline__ int apply_twice(int (*f)(int), int x) { return f(f(x)); }
KERNEL function_pointers(const int* which, const int* x, int* out) {
  put(out, operations[which[gid()]](x[gid()]), apply_twice(gid() % 2 ? square : twice, x[gid()]));
}

// launch(2, 32, ints(i32, 1, 20), out(i32))
struct Shape { __device__ virtual int area() const = 0; };
struct Square : Shape {
  int side;
  __device__ Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};
struct Triangle : Shape {
  int base, height;
  __device__ Triangle(int base, int height) : base(base), height(height) {}
  __device__ int area() const override { return base * height / 2; }
};
__device__ __noinline__ int measure(const Shape& shape) { return shape.area(); }
KERNEL virtual_methods(const int* x, int* out) {
  Square a(x[gid()]);
  Triangle b(x[gid()], gid());
  put(out, measure(x[gid()] % 2 ? static_cast<Shape&>(a) : b));
}

// launch(2, 64, ints(i32, -99, 99), out(i32, 2))
__device__ __noinline__ int exchange(int* shared, int value, int partner) {
  shared[threadIdx.x] = value;
  __syncthreads();
  value = shared[partner];
  __syncthreads();
  return value + __shfl_xor_sync(FULL, value, 1);
}
KERNEL barrier_inside_a_call(const int* x, int* out) {
  __shared__ int shared[64];
  int once = exchange(shared, x[gid()], 63 - threadIdx.x);
  put(out, once, exchange(shared, once, threadIdx.x / 2));
}

// launch(3, 50, i32(1001), uniform(f32, -1, 1, n=1001), uniform(f32, -1, 1, n=1001))
template <class Body>
__device__ void for_each(int n, Body body) {
  for (int i = gid(); i < n; i += gridDim.x * blockDim.x) body(i);
}
KERNEL grid_stride_lambda(int n, const float* x, float* y) {
  for_each(n, [=](int i) { y[i] = fmaf(2.5f, x[i], y[i]); });
}

// launch(2, 3, edges(i32), uniform(f64, -99, 99))
KERNEL printf_numbers(const int* x, const double* y) {
  int a = x[gid()];
  double b = y[gid()];
  printf("%d: %5d|%-6u|%08x|%#o|%+lld|%llX|%hd\n", gid(), a, a, a, a, a * 99999ll, u64(a) << 20, a);
  printf("%d: %f|%.2e|%10.3g|%G|%+.0f|%f\n", gid(), b, b, b, b * 1e20, b, float(b) / (gid() % 2));
}

// launch(1, 4)
KERNEL printf_text() {
  const char* words[] = {"alpha", "beta", "", "100%"};
  if (gid() == 0) printf("no arguments, 100%% plain\n");
  printf("[%s] [%8s] [%-6.3s] %c%c\n", words[gid()], words[3 - gid()], "truncate", 'a' + gid(), 33);
}

// launch(2, 32, ints(i32, 0, 10), out(i32))
KERNEL passing_assert(const int* labels, int* out) {
  int label = labels[gid()];
  assert(label >= 0 && label < 10);
  if (label > 99) __trap();
  __builtin_assume(label < 10);
  put(out, 1 << label);
}
