// Every kernel takes the same arguments: x[i] = y[i] = i and `fresh` is unwritten, 64 of each, n = 64.
#define KERNEL(name) __global__ void name(float* x, int* y, int* fresh, float* out, int n)
#define ME int(threadIdx.x)
[[maybe_unused]] constexpr unsigned FULL = 0xffffffff;
