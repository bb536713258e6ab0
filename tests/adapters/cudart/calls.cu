// Ordinary uses of the CUDA runtime, right and wrong. `calls.txt` is what it prints on a GPU.
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call)), cudaGetLastError()

struct Line { char tag; double slope; short offset; };

__constant__ float weights[4];
__device__ int counter = 5;
__managed__ int managed = 2;

namespace {
template <typename T>
__global__ void apply(char scale, Line line, T* x) {
  x[threadIdx.x] = scale * line.slope * weights[threadIdx.x % 4] + line.offset + line.tag;
}
}  // namespace

static __global__ void count(int* total) { atomicAdd(total ? total : &counter, managed); }
__global__ void say(int number) { printf("the kernel says %d\n", number); }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void spread(int* x) {
  extern __shared__ int room[];
  room[20000] = blockIdx.z + blockDim.y;
  if (blockIdx.z == 2 && threadIdx.y == 0) *x = room[20000];
}

struct Owner {
  void* memory = nullptr;
  ~Owner() { cudaFree(memory), puts("a static's destructor ran"); }
} owner;

void memory() {
  float given[4] = {1, 2, 3, 4}, got[8] = {}, *x, *y;
  SHOW(cudaMalloc(&x, sizeof given));
  SHOW(cudaMallocAsync(&y, sizeof got, 0));
  SHOW(cudaMemcpyToSymbol(weights, given, sizeof given));
  SHOW(cudaMemcpyToSymbol(weights, given, sizeof(float), 3 * sizeof(float)));
  apply<<<1, 4>>>(2, Line{1, 0.5, 10}, x);
  SHOW(cudaMemset(y, 0, sizeof got));
  SHOW(cudaMemcpy(y + 2, x, sizeof given, cudaMemcpyDeviceToDevice));
  SHOW(cudaMemcpy(got, y, sizeof got, cudaMemcpyDefault));
  for (float value : got) printf("%g ", value);
  size_t pitch, size;
  SHOW(cudaMallocPitch(&owner.memory, &pitch, 8, 2));
  SHOW(cudaMemcpy2D(owner.memory, pitch, given, 8, 8, 2, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(got, (char*)owner.memory + pitch, 8, cudaMemcpyDeviceToHost));
  SHOW(cudaGetSymbolSize(&size, weights));
  printf("pitch %zu, second row %g %g, symbol %zu\n", pitch, got[0], got[1], size);
  int *pinned, *shared;
  SHOW(cudaMallocHost(&pinned, 4));
  SHOW(cudaMallocManaged(&shared, 4));
  *pinned = *shared = 1, managed = 3;
  for (int* total : {pinned, shared, (int*)nullptr}) count<<<2, 8>>>(total);
  int total;
  SHOW(cudaMemcpyFromSymbol(&total, counter, 4));
  printf("totals %d %d %d\n", *pinned, *shared, total);
  for (void* pointer : {(void*)x, (void*)pinned, (void*)shared, (void*)got}) {
    cudaPointerAttributes attributes;
    cudaPointerGetAttributes(&attributes, pointer);
    printf("type %d on %d\n", attributes.type, attributes.device);
  }
  SHOW(cudaFreeHost(pinned));
  SHOW(cudaFree(shared));
  SHOW(cudaFree(x));
  SHOW(cudaFreeAsync(y, 0));
  SHOW(cudaFree(nullptr));
  SHOW(cudaMalloc(&x, size_t(1) << 50));
  SHOW(cudaMalloc(&x, 0));
  SHOW(cudaMemcpy(x, got, 0, cudaMemcpyHostToDevice));
  SHOW(cudaHostUnregister(got));
  printf("nothing is at %p\n", x);
}

void launches() {
  int *x, got;
  cudaMalloc(&x, 4);
  SHOW((say<<<0, 1>>>(0), cudaGetLastError()));
  SHOW((say<<<1, 1025>>>(0), cudaGetLastError()));
  SHOW((say<<<dim3(1, 65536), 1>>>(0), cudaGetLastError()));
  SHOW((bounded<<<1, 128>>>(), cudaGetLastError()));
  SHOW((spread<<<1, 1, 90000>>>(x), cudaPeekAtLastError(), cudaGetLastError()));
  SHOW((say<<<0, 1>>>(0), cudaDeviceSynchronize()));
  SHOW(cudaGetLastError());
  SHOW(cudaFuncSetAttribute(spread, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20));
  SHOW(cudaFuncSetAttribute(spread, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000));
  spread<<<dim3(1, 1, 3), 1, 90000>>>(x);
  SHOW(cudaMemcpy(&got, x, 4, cudaMemcpyDeviceToHost));
  void* arguments[] = {&got};
  SHOW((cudaLaunchKernel((void*)say, 1, 1, arguments), cudaDeviceSynchronize()));
  SHOW(cudaLaunchKernel((void*)say, 1, 2000, arguments));
  SHOW((cudaLaunchCooperativeKernel((void*)say, 1, 1, arguments), cudaDeviceSynchronize()));
  cudaLaunchConfig_t config = {1, 1};
  SHOW((cudaLaunchKernelEx(&config, say, 7), cudaDeviceSynchronize()));
  cudaFuncAttributes attributes;
  SHOW(cudaFuncGetAttributes(&attributes, bounded));
  printf("at most %d threads\n", attributes.maxThreadsPerBlock);
  cudaMemset(x, 0, 4);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) threads.emplace_back([x] { count<<<1, 32>>>(x); });
  for (auto& thread : threads) thread.join();
  cudaMemcpy(&got, x, 4, cudaMemcpyDeviceToHost);
  printf("four threads counted %d\n", got);
}

void device() {
  cudaDeviceProp properties;
  int lanes;
  SHOW(cudaGetDeviceProperties(&properties, 0));
  SHOW(cudaDeviceGetAttribute(&lanes, cudaDevAttrWarpSize, 0));
  printf("%d %d %zu\n", lanes, properties.maxGridSize[2], properties.sharedMemPerBlock);
  SHOW(cudaSetDevice(99));
  cudaStream_t stream;
  cudaEvent_t start, end, untimed;
  float time;
  SHOW(cudaStreamCreate(&stream));
  cudaEventCreate(&start), cudaEventCreate(&end);
  cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
  SHOW(cudaEventRecord(start, stream));
  SHOW(cudaEventElapsedTime(&time, start, end));
  SHOW(cudaLaunchHostFunc(stream, [](void* flag) { *(int*)flag = 1; }, &lanes));
  cudaEventRecord(end, stream), cudaEventRecord(untimed, stream);
  SHOW(cudaStreamSynchronize(stream));
  SHOW(cudaEventElapsedTime(&time, start, untimed));
  SHOW(cudaEventElapsedTime(&time, start, end));
  printf("%d %d %s\n", lanes, time >= 0, cudaGetErrorString(cudaErrorMemoryAllocation));
}

int main(int count, char** arguments) {
  memory(), launches(), device();
  exit(count > 1 ? atoi(arguments[1]) : 0);
}
