"""`torch.cuda` and `torch.accelerator`. Their own Python runs, over stand-ins for its bindings."""

import ctypes
import os
import sys
from collections import defaultdict
from functools import wraps
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import torch
from torch.utils._pytree import tree_leaves

from gpulib.adapters import gpu
from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse, unserved, unserved_method
from gpulib.adapters.torch import glue, storage
from gpulib.adapters.torch.allocator import current_stream, usage
from gpulib.faults import Fault
from gpulib.runtime.compiler import nvrtc_version

_CUDA_TYPE = torch._C._autograd.DeviceType.CUDA.value


class Stream(torch.Stream):
    priority = 0
    cuda_stream = property(lambda stream: stream.stream_id)
    _as_parameter_ = property(lambda stream: ctypes.c_void_p(stream.stream_id))

    def __new__(cls, device: Any = None, priority: int = 0, **identity: Any) -> "Stream":
        with torch.cuda.device(device):
            stream = super().__new__(cls, **identity or {"device": "cuda"})
        stream.priority = priority
        return stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream_id


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        return super().__new__(
            cls, device, stream_id=stream_ptr, device_index=0, device_type=_CUDA_TYPE
        )


class Event(torch.Event):
    cuda_event = property(lambda event: event.event_id)
    ipc_handle = from_ipc_handle = unserved_method("an event that processes share")

    def __new__(cls, enable_timing: bool = False, *args: Any, **kwargs: Any) -> "Event":
        event = super().__new__(cls, "cuda")
        # PyTorch's `elapsed_time` refuses a subclass, so a plain event keeps the time.
        event._timer = torch.Event("cuda", enable_timing=enable_timing)
        return event

    def record(self, stream: Any = None) -> None:
        super().record(stream)
        self._timer.record(stream)

    def elapsed_time(self, end_event: "Event") -> float:
        return self._timer.elapsed_time(end_event._timer)


_events: defaultdict[int, gpu.Event] = defaultdict(gpu.Event)  # by their addresses in `device.cpp`


def _empty_cache() -> None:
    usage.fit_reserve()
    order.host_waits_for_all()  # as `cudaFree` does


def _select(index: int) -> int:
    """Make a device the current one, and give the one that was. -1 selects nothing."""
    if index < 0:
        return -1
    try:
        gpu.check_device(index)
    except RuntimeError as error:
        raise torch.AcceleratorError(f"CUDA error: {error}") from None
    return 0


def _check_device(index: int) -> None:
    _select(index)


# PyTorch's names for the fields of `cudaDeviceProp`.
_PROPERTIES = {
    "major": "major",
    "minor": "minor",
    "total_memory": "totalGlobalMem",
    "multi_processor_count": "multiProcessorCount",
    "max_threads_per_multi_processor": "maxThreadsPerMultiProcessor",
    "max_threads_per_block": "maxThreadsPerBlock",
    "regs_per_multiprocessor": "regsPerMultiprocessor",
    "shared_memory_per_block": "sharedMemPerBlock",
    "shared_memory_per_block_optin": "sharedMemPerBlockOptin",
    "shared_memory_per_multiprocessor": "sharedMemPerMultiprocessor",
    "L2_cache_size": "l2CacheSize",
    "warp_size": "warpSize",
    "is_integrated": "integrated",
    "clock_rate": "clockRate",
    "memory_clock_rate": "memoryClockRate",
    "memory_bus_width": "memoryBusWidth",
    "pci_bus_id": "pciBusId",
    "pci_device_id": "pciDeviceId",
    "pci_domain_id": "pciDomainId",
}


def _properties(index: int) -> SimpleNamespace:
    known = gpu.properties()
    fields = {name: known[field] for name, field in _PROPERTIES.items()}
    names = {"name": gpu.NAME, "gcnArchName": gpu.NAME, "uuid": UUID(int=0)}
    return SimpleNamespace(**fields, **names, is_multi_gpu_board=0)


# By their names in `torch._C`. Any other `_cuda_*` there is refused.
_BINDINGS = {
    "_has_cuda": True,
    "_has_cudnn": False,
    "_is_flash_attention_available": lambda: True,
    "_cuda_getDeviceCount": lambda: 1,
    "_cuda_getDevice": lambda: 0,
    "_cuda_hasPrimaryContext": lambda device: torch.cuda.is_initialized(),
    "_cuda_getArchFlags": lambda: "sm_{}{}".format(*gpu.COMPUTE_CAPABILITY),
    "_cuda_setDevice": _check_device,
    "_cuda_exchangeDevice": _select,
    "_cuda_maybeExchangeDevice": _select,
    "_cuda_synchronize": gpu.synchronize,
    "_cuda_getCurrentRawStream": current_stream,
    "_cuda_getCurrentStream": lambda device: (current_stream(), 0, _CUDA_TYPE),
    "_cuda_getDefaultStream": lambda device: (0, 0, _CUDA_TYPE),
    "_cuda_getStreamFromExternal": lambda handle, device: (handle, 0, _CUDA_TYPE),
    "_cuda_setStream": lambda **identity: torch._C._accelerator_setStream(Stream(**identity)),
    "_cuda_getAllocatorBackend": lambda: "native",
    "_cuda_getMemoryFraction": lambda device: usage.fraction,
    "_cuda_setMemoryFraction": lambda fraction, device: setattr(usage, "fraction", fraction),
    "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
    "_accelerator_getMemoryInfo": gpu.memory_info,
    **dict.fromkeys(("_cuda_memoryStats", "_accelerator_getDeviceStats"), usage.stats),
    **dict.fromkeys(("_cuda_emptyCache", "_accelerator_emptyCache"), _empty_cache),
    "_cuda_resetPeakMemoryStats": usage.reset_peaks,
    "_accelerator_resetPeakStats": usage.reset_peaks,
    "_cuda_resetAccumulatedMemoryStats": usage.reset_totals,
    "_accelerator_resetAccumulatedStats": usage.reset_totals,
    **dict.fromkeys(("_cuda_init", "_cuda_sleep", "_cuda_ipc_collect"), gpu.ignore),
    **dict.fromkeys(("_host_emptyCache", "_accelerator_emptyHostCache"), gpu.ignore),
    "_cuda_clearCublasWorkspaces": gpu.ignore,
    "_accelerator_getDeviceCapability": unserved("torch.accelerator.get_device_capability"),
}
# By their names in `torch.cuda`, which has bound some of the above already.
_CUDA = {
    "Stream": Stream,
    "ExternalStream": ExternalStream,
    "Event": Event,
    "device_count": lambda: 1,  # PyTorch's own asks NVML, which would find a real GPU
    "_exchange_device": _select,
    "_maybe_exchange_device": lambda index: _select(index),  # Dynamo needs two functions
    "_get_device_properties": _properties,
    "_cudart": unserved("torch.cuda.cudart()"),
    "_get_pynvml_handler": unserved("NVML, which `torch.cuda.utilization` and its kin ask,"),
    "mem_get_info": lambda device=None: gpu.memory_info(),
    "memory_summary": usage.summary,
    **{
        name: unserved(f"torch.cuda.{name}")
        for name in ("CUDAGraph", "graph", "graph_pool_handle", "make_graphed_callables", "MemPool")
    },
}


def _unserved_binding(name: str) -> Any:
    """The `__getattr__` of `torch._C`. A refusal names the public function that met it."""
    if not name.startswith("_cuda_"):
        raise AttributeError(f"module 'torch._C' has no attribute '{name}'")

    def binding(*args: Any, **kwargs: Any) -> None:
        caller = sys._getframe(1)
        if caller.f_globals["__name__"].startswith("torch.cuda"):
            refuse(f"{caller.f_globals['__name__']}.{caller.f_code.co_qualname}")
        refuse(f"torch._C.{name}")

    return binding


def _after_fork() -> None:
    """A forked process cannot use its parent's GPU, as in a `DataLoader`'s workers."""
    if torch.cuda._initialized:
        torch.cuda._is_in_bad_fork = lambda: True


def _as_with_cudnn(forward: Any) -> Any:
    """A GPU runs a recurrent layer through cuDNN, which keeps nothing for a gradient in `eval`."""

    def fail(_grad: Any) -> None:
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    @wraps(forward)
    def run(layer: Any, *args: Any, **kwargs: Any) -> Any:
        results = forward(layer, *args, **kwargs)
        if not layer.training and torch.backends.cudnn.enabled:
            for each in tree_leaves(results):
                if torch.is_tensor(each) and each.is_cuda and each.requires_grad:
                    each.register_hook(fail)
        return results

    return run


_OLD_TYPES = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")


def _set_default_tensor_type(kind: Any) -> None:
    if "cuda" in str(kind):
        refuse("a default tensor type on `cuda`", "Use torch.set_default_device.")
    torch._C._set_default_tensor_type(kind)


class _TensorType(type):
    """The type of the old constructors, such as `torch.cuda.FloatTensor`."""

    is_cuda = True
    dtype = property(lambda cls: cls.on_host.dtype)
    on_host: Any

    def __call__(cls, *args: Any, device: Any = None) -> torch.Tensor:
        return cls.on_host(*args).cuda()

    def __instancecheck__(cls, value: Any) -> bool:
        return torch.is_tensor(value) and value.is_cuda and value.dtype == cls.dtype


def _adapt_storages() -> None:
    """Their C++ goes straight to the allocator of a CUDA build."""
    base = torch._C.StorageBase

    def new(cls: type, *args: Any, **options: Any) -> Any:
        device = options.get("device")
        if device is None or torch.device(device).type != "cuda":
            return base.__new__(cls, *args, **options)
        if args and not isinstance(args[0], int):
            return base.__new__(cls, *args).cuda()
        return storage.new_storage(args[0] if args else 0)

    def resize(self: Any, nbytes: int) -> Any:
        return storage.resize_storage(self, nbytes) if self.is_cuda else base.resize_(self, nbytes)

    torch.UntypedStorage.__new__, torch.UntypedStorage.resize_ = staticmethod(new), resize
    torch.UntypedStorage._share_cuda_ = unserved_method("a CUDA tensor that processes share")


def _profile_host_only(profile: Any) -> None:
    usual, host_only = profile.__init__, {"use_device": None, "use_cuda": False, "use_cpu": True}

    def start(self: Any, *args: Any, **options: Any) -> None:
        if options.get("use_device") or options.get("use_cuda"):
            emulator().warn(Fault("unchecked", "PyTorch's profiler sees only the host here."))
        usual(self, *args, **{name: host_only.get(name, each) for name, each in options.items()})

    profile.__init__ = start


def adapt() -> None:
    glue.serve("synchronize() -> ()", gpu.synchronize)
    glue.serve("new_stream() -> int", lambda: order.new_stream(non_blocking=True))
    glue.serve("synchronize_stream(int stream) -> ()", gpu.synchronize_stream)
    glue.serve("query_stream(int stream) -> bool", gpu.query_stream)
    glue.serve("record_event(int event, int stream) -> ()", lambda e, s: _events[e].record_on(s))
    glue.serve("wait_event(int event, int stream) -> ()", lambda e, s: _events[e].hold(s))
    glue.serve("synchronize_event(int event) -> ()", lambda event: _events[event].synchronize())
    glue.serve("query_event(int event) -> bool", lambda event: _events[event].query())
    glue.serve("check_device(int index) -> ()", _check_device)
    for name in [name for name in vars(torch._C) if name.startswith("_cuda_")]:
        delattr(torch._C, name)
    vars(torch._C).update(_BINDINGS, __getattr__=_unserved_binding)
    for module in torch.cuda, torch.cuda.streams, torch.cuda.memory, torch.cuda.graphs:
        vars(module).update({name: _CUDA[name] for name in _CUDA.keys() & vars(module).keys()})
    vars(torch.cuda).update(_CUDA, default_generators=(torch.ops.gpulib.default_generator(),))
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    torch.cuda.nvtx._nvtx = SimpleNamespace(**dict.fromkeys(marks, gpu.ignore))
    if not torch.version.cuda:  # what a CPU build leaves out
        torch.version.cuda = "{}.{}".format(*nvrtc_version())
        for kind in (f"{name}Tensor" for name in _OLD_TYPES):
            members = {"on_host": getattr(torch, kind)}
            setattr(torch.cuda, kind, _TensorType(f"torch.cuda.{kind}", (), members))
        torch.set_default_tensor_type = _set_default_tensor_type
    for layer in torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU:
        layer.forward = _as_with_cudnn(layer.forward)
    _adapt_storages()
    _profile_host_only(torch.autograd.profiler.profile)
    os.register_at_fork(after_in_child=_after_fork)
    # `DataParallel` deals a batch out to the devices, of which there is one.
    torch.nn.parallel.comm.scatter = lambda tensor, *args, **kwargs: (tensor.cuda(),)
    torch.accelerator.Graph = unserved("torch.accelerator.Graph")
    vars(torch.backends.cudnn.m).update(_init=lambda: False, is_acceptable=lambda tensor: False)
    plans = torch.backends.cuda.cuFFTPlanCache
    plans.clear = no_plans = unserved_method("torch.backends.cuda.cufft_plan_cache")
    plans.size = plans.max_size = property(no_plans, no_plans)
    torch._C._jit_override_can_fuse_on_gpu(False)  # TorchScript would compile for a real GPU
    # In autograd's own thread, a fault's stack would lack the line that called `backward()`.
    torch.autograd.set_multithreading_enabled(False)
