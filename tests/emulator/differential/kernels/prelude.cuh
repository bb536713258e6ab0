// Goes before every topic file.
#define KERNEL extern "C" __global__ void
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
constexpr u32 FULL = 0xffffffff;

__device__ inline int gid() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int lane() { return threadIdx.x % 32; }

// Stores the k-th value in row k of `out`, in this thread's column.
template <class T, class... Values>
__device__ void put(T* out, Values... values) {
  int row = 0;
  ((out[row++ * gridDim.x * blockDim.x + gid()] = values), ...);
}
