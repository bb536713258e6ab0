// What PyTorch takes only from C++, for a "cuda" device with no GPU: an allocator, a device guard,
// a generator and the hooks. All decisions are made in Python, which `call_python` reaches.

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#include <torch/library.h>

#include <chrono>
#include <cstring>

// Declared here, so that Python's headers need not be installed.
extern "C" {
int Py_IsInitialized();
int PyGILState_Ensure();
void PyGILState_Release(int);
void Py_DecRef(void*);
}

namespace {
using namespace c10;
using at::Tensor;
using std::optional;

const Device GPU(kCUDA, 0);
const Stream DEFAULT_STREAM(Stream::DEFAULT, GPU);

// Python's functions are registered as operators, so their exceptions pass through C++ unchanged.
Stack call_python(const char* name, Stack arguments = {}) {
  Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxedForDispatchKey(
      DispatchKey::CUDA, arguments);
  return arguments;
}

void release(void* owner) {
  if (owner == nullptr || !Py_IsInitialized()) return;
  int state = PyGILState_Ensure();
  Py_DecRef(owner);
  PyGILState_Release(state);
}

// Memory that lives as long as the Python object `owner`. This takes over one reference to it.
DataPtr owned_memory(int64_t address, int64_t owner, Device device) {
  return {reinterpret_cast<void*>(address), reinterpret_cast<void*>(owner), release, device};
}

struct PythonAllocator : Allocator {
  Device device;
  explicit PythonAllocator(Device device) : device(device) {}
  DataPtr allocate(size_t nbytes) override {
    auto found = call_python("gpulib::allocate", {int64_t(nbytes), device.is_cpu()});
    return owned_memory(found[0].toInt(), found[1].toInt(), device);
  }
  void copy_data(void* to, const void* from, size_t nbytes) const override {
    call_python("gpulib::copy_bytes", {int64_t(to), int64_t(from), int64_t(nbytes)});
  }
};
auto* const device_allocator = new PythonAllocator(GPU);
auto* const pinned_allocator = new PythonAllocator(kCPU);

// Each operation ends before it returns. So a stream is only a number, and an event only a time.
// Python is told who waits for whom, to find races.
thread_local Stream current_stream = DEFAULT_STREAM;

struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return GPU; }
  void setDevice(Device device) const override {
    if (device.index() > 0) call_python("gpulib::check_device", {int64_t(device.index())});
  }
  Device exchangeDevice(Device device) const override {
    setDevice(device);
    return GPU;
  }
  void uncheckedSetDevice(Device) const noexcept override {}
  void synchronizeDevice(DeviceIndex) const override { call_python("gpulib::synchronize"); }

  Stream getStream(Device) const override { return current_stream; }
  Stream getDefaultStream(Device) const override { return DEFAULT_STREAM; }
  Stream getNewStream(Device, int) const override {
    return Stream(Stream::UNSAFE, GPU, call_python("gpulib::new_stream")[0].toInt());
  }
  Stream getStreamFromGlobalPool(Device, bool) const override { return getNewStream(GPU, 0); }
  Stream exchangeStream(Stream next) const override { return std::exchange(current_stream, next); }
  void* getStreamNativeHandle(const Stream stream) const override { return (void*)stream.id(); }
  bool queryStream(const Stream& stream) const override {
    return call_python("gpulib::query_stream", {stream.id()})[0].toBool();
  }
  void synchronizeStream(const Stream& stream) const override {
    call_python("gpulib::synchronize_stream", {stream.id()});
  }
  void recordDataPtrOnStream(const DataPtr& memory, const Stream&) const override {
    call_python("gpulib::record_stream", {int64_t(memory.get())});
  }

  using Clock = std::chrono::steady_clock;
  static Clock::time_point* time_of(void* event) { return static_cast<Clock::time_point*>(event); }
  void record(void** event, const Stream& stream, DeviceIndex, EventFlag) const override {
    delete time_of(*event);
    *event = new Clock::time_point(Clock::now());
    call_python("gpulib::record_event", {int64_t(*event), stream.id()});
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override { delete time_of(event); }
  void block(void* event, const Stream& stream) const override {
    call_python("gpulib::wait_event", {int64_t(event), stream.id()});
  }
  bool queryEvent(void* event) const override {
    return call_python("gpulib::query_event", {int64_t(event)})[0].toBool();
  }
  void synchronizeEvent(void* event) const override {
    call_python("gpulib::synchronize_event", {int64_t(event)});
  }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(*time_of(end) - *time_of(start)).count();
  }
};

// The state is that of CUDA's generator, a seed and an offset, so that saved ones can be loaded.
struct DeviceGenerator : GeneratorImpl {
  struct {
    uint64_t seed = default_rng_seed_val, offset = 0;
  } state;
  DeviceGenerator() : GeneratorImpl(GPU, DispatchKeySet(DispatchKey::CUDA)) {}
  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return state.seed; }
  void set_offset(uint64_t offset) override { state.offset = offset; }
  uint64_t get_offset() const override { return state.offset; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state.seed;
  }
  intrusive_ptr<TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({sizeof state}, kByte);
    std::memcpy(bytes.data_ptr(), &state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  void set_state(const TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(&state, bytes.data(), sizeof state);
  }
  GeneratorImpl* clone_impl() const override {
    auto* clone = new DeviceGenerator;
    clone->state = state;
    return clone;
  }
};

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return 1; }
  int getNumGPUs() const override { return 1; }
  DeviceIndex current_device() const override { return 0; }
  DeviceIndex getCurrentDevice() const override { return 0; }
  Device getDeviceFromPtr(void*) const override { return GPU; }
  void deviceSynchronize(DeviceIndex) const override { call_python("gpulib::synchronize"); }
  std::string showConfig() const override { return "  - CUDA: gpulib's emulator\n"; }
  Allocator* getCUDADeviceAllocator() const override { return device_allocator; }
  Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator; }
  bool isPinnedPtr(const void* address) const override {
    return call_python("gpulib::is_pinned", {int64_t(address)})[0].toBool();
  }
  at::Generator getNewGenerator(DeviceIndex) const override {
    return at::make_generator<DeviceGenerator>();
  }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override {
    static auto* generator = new at::Generator(getNewGenerator(0));
    return *generator;
  }
};

void check_options(optional<Device> device, optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  Guard().setDevice(device.value_or(GPU));
}

Tensor empty(IntArrayRef shape, optional<ScalarType> dtype, optional<Layout>,
             optional<Device> device, optional<bool> pinned, optional<MemoryFormat> format) {
  check_options(device, pinned);
  return at::detail::empty_generic(
      shape, device_allocator, DispatchKeySet(DispatchKey::CUDA), dtype_or_default(dtype), format);
}

Tensor empty_strided(IntArrayRef shape, IntArrayRef strides, optional<ScalarType> dtype,
                     optional<Layout>, optional<Device> device, optional<bool> pinned) {
  check_options(device, pinned);
  return at::detail::empty_strided_generic(
      shape, strides, device_allocator, DispatchKeySet(DispatchKey::CUDA), dtype_or_default(dtype));
}

int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const optional<Tensor>& mask, double dropout, bool is_causal,
                         optional<double> scale, bool enable_gqa) {
  Stack arguments{query, key, value, mask, dropout, is_causal, scale, enable_gqa};
  return call_python("aten::_fused_sdp_choice", arguments)[0].toInt();
}

// Never freed, since that would take its kernels away again.
torch::Library& kernels_for(DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
}

// The rest is called from Python, as `torch.ops.gpulib.*`.

Storage storage_at(int64_t address, int64_t nbytes, int64_t owner, bool on_device) {
  Device device = on_device ? GPU : Device(kCPU);
  return Storage(Storage::use_byte_size_t(), nbytes, owned_memory(address, owner, device),
                 on_device ? device_allocator : GetAllocator(kCPU), /*resizable=*/true);
}

// `storage` takes the memory of `other`, and so each of its views does.
void take_memory(Storage storage, Storage other) {
  storage.set_data_ptr_noswap(other.set_data_ptr(DataPtr(nullptr, other.device())));
  storage.set_nbytes(other.nbytes());
}

// A tensor like `like` in all but its storage, and so perhaps on the other side.
Tensor tensor_over(Storage storage, const Tensor& like) {
  DispatchKeySet keys(storage.device().is_cuda() ? DispatchKey::CUDA : DispatchKey::CPU);
  DispatchKeySet signs({DispatchKey::Conjugate, DispatchKey::Negative});
  auto tensor = at::detail::make_tensor<TensorImpl>(
      std::move(storage), keys | (like.key_set() & signs), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.strides(), like.storage_offset());
  return tensor;
}

struct Redispatch : OperatorKernel {
  DispatchKeySet keys;
  explicit Redispatch(DispatchKey key) : keys(key) {}
  void operator()(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
    op.redispatchBoxed(keys, stack);
  }
};

// The host's kernel gets the device's tensors as they are, so it must not touch their memory itself.
void share_kernel(std::string name, std::string device_key, std::string host_key) {
  auto kernel = std::make_unique<Redispatch>(parseDispatchKey(host_key));
  kernels_for(parseDispatchKey(device_key))
      .impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

struct Silence : WarningHandler {
  void process(const Warning&) override {}
};

void take_over() {
  Silence silence;  // a CUDA build warns, once, that its kernels are replaced
  WarningUtils::WarningHandlerGuard silenced(&silence);
  // PyTorch made its hooks as it was imported, and keeps them. So ours are built in their place.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
  impl::device_guard_impl_registry[size_t(kCUDA)].store(new Guard);
  SetAllocator(kCUDA, device_allocator, /*priority=*/255);
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
  // DistributedDataParallel does without a timer. That of a CUDA build would call the runtime.
  c10d::TimerRegistry()->Register(kCUDA, [](Device) { return nullptr; }, REGISTRY_PREFERRED);
  kernels_for(DispatchKey::CUDA).impl("empty.memory_format", empty);
  kernels_for(DispatchKey::CUDA).impl("empty_strided", empty_strided);
}

TORCH_LIBRARY(gpulib, library) {
  library.def("take_over", take_over);
  library.def("share_kernel", share_kernel);
  library.def("storage_at", storage_at);
  library.def("take_memory", take_memory);
  library.def("tensor_over", tensor_over);
  library.def("default_generator", [] { return Hooks().getDefaultGenerator(0); });
}
}  // namespace
