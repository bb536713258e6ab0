// What PyTorch's CUDA headers need from its libc10_cuda and libtorch_cuda. Devices and streams are
// those of the `cuda` device that adapters/torch has registered, and the rest is the runtime's.

#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>

#include <atomic>

extern "C" uint64_t gpulib_call(const char* name, const uint64_t* words);

namespace {
const c10::Device GPU(c10::kCUDA, 0);

const c10::impl::DeviceGuardImplInterface& guard() {
  static int index, asked = cudaGetDevice(&index);  // outside gpulib, this says what is wrong
  return *c10::impl::getDeviceGuardImpl(c10::kCUDA);
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  const uint64_t words[] = {uint64_t(error)};
  auto* reason = reinterpret_cast<const char*>(gpulib_call("gpulib_explain", words));
  TORCH_CHECK(false, "CUDA error: ", cudaGetErrorString(error), "\n", reason);
}

// Stands for an object of an abstract class, and refuses each of its methods.
struct UnservedAllocator {
  static void refuse() { check(cudaError_t(gpulib_call("c10::cuda::CUDACachingAllocator", nullptr))); }
  void (**table)() = methods;
  void (*methods[128])();
  UnservedAllocator() { std::fill(std::begin(methods), std::end(methods), refuse); }
} unserved_allocator;
}  // namespace

namespace c10::cuda {
namespace CUDACachingAllocator {
std::atomic<void*> allocator = &unserved_allocator;
}

// Where a function is here twice, its parameters differ between PyTorch's releases.
void c10_cuda_check_implementation(int32_t error, const char*, const char*, uint32_t, bool) {
  check(cudaError_t(error));
}
void c10_cuda_check_implementation(int32_t error, const char*, const char*, int, bool) {
  check(cudaError_t(error));
}

DeviceIndex device_count() noexcept { return 1; }
DeviceIndex device_count_ensure_non_zero() { return 1; }
DeviceIndex current_device() { return 0; }
void set_device(DeviceIndex index, bool) { check(cudaSetDevice(index)); }
void set_device(DeviceIndex index) { check(cudaSetDevice(index)); }
void device_synchronize() { check(cudaDeviceSynchronize()); }
void warn_or_error_on_sync() {}
cudaError_t GetDeviceCount(int* count) { return cudaGetDeviceCount(count); }
cudaError_t GetDevice(DeviceIndex* index) {
  *index = 0;
  return cudaSuccess;
}
cudaError_t SetDevice(DeviceIndex index, bool) { return cudaSetDevice(index); }
cudaError_t SetDevice(DeviceIndex index) { return cudaSetDevice(index); }
cudaError_t MaybeSetDevice(DeviceIndex index) { return index ? cudaSetDevice(index) : cudaSuccess; }
DeviceIndex ExchangeDevice(DeviceIndex index) {
  check(MaybeSetDevice(index));
  return 0;
}
DeviceIndex MaybeExchangeDevice(DeviceIndex index) { return ExchangeDevice(index); }

cudaStream_t CUDAStream::stream() const { return reinterpret_cast<cudaStream_t>(id()); }
CUDAStream getCurrentCUDAStream(DeviceIndex) { return CUDAStream(guard().getStream(GPU)); }
CUDAStream getDefaultCUDAStream(DeviceIndex) { return CUDAStream(guard().getDefaultStream(GPU)); }
CUDAStream getStreamFromPool(int, DeviceIndex) { return CUDAStream(guard().getNewStream(GPU)); }
CUDAStream getStreamFromPool(bool, DeviceIndex) { return CUDAStream(guard().getNewStream(GPU)); }
CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex) {
  return CUDAStream(Stream(Stream::UNSAFE, GPU, reinterpret_cast<StreamId>(stream)));
}
void setCurrentCUDAStream(CUDAStream stream) { guard().exchangeStream(stream); }
}  // namespace c10::cuda

// Two methods of CUDAStream, by their symbols: older releases define them in the header.
bool query_stream(const c10::cuda::CUDAStream*) asm("_ZNK3c104cuda10CUDAStream5queryEv");
bool query_stream(const c10::cuda::CUDAStream* stream) { return !cudaStreamQuery(*stream); }
void wait_for_stream(const c10::cuda::CUDAStream*) asm("_ZNK3c104cuda10CUDAStream11synchronizeEv");
void wait_for_stream(const c10::cuda::CUDAStream* stream) { check(cudaStreamSynchronize(*stream)); }

namespace at::cuda {
cudaDeviceProp* getDeviceProperties(c10::DeviceIndex index) {
  static cudaDeviceProp properties;
  if (index > 0 || !properties.warpSize) check(cudaGetDeviceProperties(&properties, index > 0));
  return &properties;
}
cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
int warp_size() { return getCurrentDeviceProperties()->warpSize; }
c10::Allocator* getCUDADeviceAllocator() { return c10::GetAllocator(c10::kCUDA); }
}  // namespace at::cuda
