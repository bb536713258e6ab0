// Makes the mistake that its argument names. The line with that name is at fault.
#include <cstdio>
#include <cstdlib>
#include <string>

__constant__ float table[4];

namespace {
template <typename T>
__global__ void fill(T* data, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= n) data[i] = i;  // overrun
}
}  // namespace

__global__ void reverse(float* data) {
  __shared__ float tile[64];
  tile[threadIdx.x] = data[threadIdx.x];
  data[threadIdx.x] = tile[63 - threadIdx.x];  // race
}

void launch(float* data, int threads, int n) {
  fill<<<1, threads>>>(data, n);  // unread_launch
}

int main(int, char** arguments) {
  std::string mistake = arguments[1];
  float *device, *host = (float*)calloc(128, 4);
  cudaMalloc(&device, 256);
  cudaMemset(device, 0, 256);
  if (mistake == "overrun") launch(device, 128, 64);
  if (mistake == "race") reverse<<<1, 64>>>(device);
  if (mistake == "unread_launch") launch(device, 2048, 63);
  if (mistake == "long_copy") cudaMemcpy(host, device, 512, cudaMemcpyDeviceToHost);  // long_copy
  if (mistake == "swapped") cudaMemcpy(host, device, 256, cudaMemcpyHostToDevice);  // swapped
  if (mistake == "long_memset") cudaMemset(device + 1, 0, 256);  // long_memset
  if (mistake == "long_symbol") cudaMemcpyToSymbol(table, host, 32);  // long_symbol
  if (mistake == "host_free") cudaFree(host);  // host_free
  if (mistake == "inner_free") cudaFree(device + 1);  // inner_free
  if (mistake == "graph") cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal);
  cudaDeviceSynchronize();
  cudaFree(device);
  if (mistake == "double_free") cudaFree(device);  // double_free
  if (mistake == "late_copy") cudaMemcpy(device, host, 4, cudaMemcpyHostToDevice);  // late_copy
  puts("done");
}
