// Orders all its work, but for the wait that its argument names. The step after that is at fault.
#include <string>

__global__ void add_one(float* x) { x[threadIdx.x] += 1; }

int main(int, char** arguments) {
  std::string missing = arguments[1];
  float *device, *pinned, result[64];
  cudaStream_t first, second, blocking;
  cudaEvent_t done;
  cudaMalloc(&device, 256), cudaMallocHost(&pinned, 256), cudaEventCreate(&done);
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaStreamCreate(&blocking);

  cudaMemset(device, 0, 256);
  if (missing != "fill") cudaStreamSynchronize(0);
  add_one<<<1, 64, 0, first>>>(device);  // fill
  cudaEventRecord(done, first);
  if (missing != "event") cudaStreamWaitEvent(second, done);
  cudaMemcpyAsync(pinned, device, 256, cudaMemcpyDeviceToHost, second);  // event
  cudaStreamSynchronize(second);

  cudaMemcpyAsync(device, pinned, 256, cudaMemcpyHostToDevice, first);  // upload
  cudaEventRecord(done, first);
  if (missing != "upload") cudaEventSynchronize(done);
  pinned[0] = -1;
  cudaStreamSynchronize(first);

  add_one<<<1, 64, 0, blocking>>>(device);  // the legacy default stream waits for this by itself
  cudaMemcpy(result, device, 256, cudaMemcpyDeviceToHost);  // none
  add_one<<<1, 64, 0, second>>>(device);
  return cudaDeviceSynchronize() || result[0] != 2;
}
