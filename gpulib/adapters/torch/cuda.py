"""`torch.cuda` and `torch.accelerator`, as ordinary programs use them."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch

from gpulib.adapters import gpu
from gpulib.adapters.refusals import refuse, unserved
from gpulib.adapters.torch.mode import CUDA
from gpulib.runtime.compiler import nvrtc_version


class Stream:
    synchronize = gpu.synchronize
    wait_event = wait_stream = gpu.ignore
    device, device_index, priority = CUDA, 0, 0

    def __init__(self, device: Any = None, priority: int = 0, **identity: Any) -> None:
        self.cuda_stream = self.stream_id = gpu.new_stream_handle()

    def __enter__(self) -> "Stream":
        _current.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.stack.pop()

    def record_event(self, event: Any = None) -> Any:
        event = event or gpu.Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False


_DEFAULT_STREAM = object.__new__(Stream)
_DEFAULT_STREAM.cuda_stream = _DEFAULT_STREAM.stream_id = 0


class _Current(threading.local):
    def __init__(self) -> None:
        self.stack = [_DEFAULT_STREAM]


_current = _Current()


def _set_stream(stream: Stream) -> None:
    _current.stack[-1] = stream


def _select(place: Any) -> None:
    """Check a device that a program selects. None, -1 and the CPU select nothing."""
    if isinstance(place, str | torch.device):
        place = torch.device(place).index
    if isinstance(place, int) and place >= 0:
        gpu.check_device(place)


class _DeviceContext(nullcontext[None]):
    def __init__(self, place: Any) -> None:
        super().__init__()
        _select(place)


def _properties(place: Any = None) -> SimpleNamespace:
    return SimpleNamespace(
        name=gpu.NAME,
        major=gpu.COMPUTE_CAPABILITY[0],
        minor=gpu.COMPUTE_CAPABILITY[1],
        total_memory=gpu.total_memory(),
        multi_processor_count=gpu.MULTIPROCESSORS,
        max_threads_per_multi_processor=gpu.THREADS_PER_MULTIPROCESSOR,
        max_threads_per_block=1024,
        regs_per_multiprocessor=gpu.REGISTERS,
        shared_memory_per_block=gpu.SHARED_WITHOUT_OPT_IN,
        shared_memory_per_block_optin=gpu.SHARED_WITH_OPT_IN,
        shared_memory_per_multiprocessor=gpu.SHARED_WITH_OPT_IN + 1024,
        L2_cache_size=gpu.L2_BYTES,
        warp_size=32,
        is_integrated=0,
        gcnArchName=gpu.NAME,
    )


def _used_bytes(place: Any = None) -> int:
    free, total = gpu.memory_info()
    return total - free


def _open_driver() -> None:
    """Each function of `torch.cuda` that is not served here begins with a call of this."""
    caller = sys._getframe(1)
    if caller.f_globals["__name__"].startswith("torch.cuda"):
        refuse(f"torch.cuda.{caller.f_code.co_qualname}")
    refuse("a call for which PyTorch needs the CUDA driver")


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))  # one generator serves both devices


@contextmanager
def _range(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


_EITHER_MODULE = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "synchronize": gpu.synchronize,
    "current_stream": lambda device=None: _current.stack[-1],
    "set_stream": _set_stream,
    **dict.fromkeys(("empty_cache", "reset_peak_memory_stats"), gpu.ignore),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated"), _used_bytes),
    **dict.fromkeys(("memory_reserved", "max_memory_reserved"), _used_bytes),
}
_CUDA = {
    **_EITHER_MODULE,
    "_lazy_init": _open_driver,
    "default_generators": (torch.default_generator,),
    "memory_summary": lambda *args, **kwargs: f"{_used_bytes():,} bytes on the {gpu.NAME}",
    "is_initialized": lambda: True,
    "is_bf16_supported": lambda including_emulation=True: True,
    "is_current_stream_capturing": lambda: False,
    "current_device": lambda: 0,
    "set_device": _select,
    "device": _DeviceContext,
    "device_of": lambda tensor: nullcontext(),
    "get_device_name": lambda device=None: gpu.NAME,
    "get_device_capability": lambda device=None: gpu.COMPUTE_CAPABILITY,
    "get_device_properties": lambda device=None: _properties(),
    "mem_get_info": lambda device=None: gpu.memory_info(),
    "Stream": Stream,
    "Event": gpu.Event,
    "default_stream": lambda device=None: _DEFAULT_STREAM,
    "stream": lambda stream: stream or nullcontext(),
    "manual_seed": _seed,
    "manual_seed_all": _seed,
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state_all": lambda states: torch.set_rng_state(states[0]),
    **dict.fromkeys(("init", "_sleep", "ipc_collect", "reset_max_memory_allocated"), gpu.ignore),
    **{
        name: unserved(f"torch.cuda.{name}")
        for name in (
            "CUDAGraph",
            "graph",
            "make_graphed_callables",
            "current_blas_handle",
            "cudart",
            "memory_stats",
            "memory_stats_as_nested_dict",
        )
    },
}
_ACCELERATOR = {
    **_EITHER_MODULE,
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "current_device_index": lambda: 0,
    "set_device_index": _select,
    "device_index": _DeviceContext,
}
_NVTX = {**dict.fromkeys(("range_push", "range_pop", "mark"), gpu.ignore), "range": _range}


class _TensorType(type):
    """The type of the old constructors, such as `torch.cuda.FloatTensor`."""

    is_cuda = True
    dtype = property(lambda cls: getattr(torch, cls.__name__).dtype)

    def __call__(cls, *args: Any, device: Any = None) -> torch.Tensor:
        return getattr(torch, cls.__name__)(*args).cuda()

    def __instancecheck__(cls, value: Any) -> bool:
        return torch.is_tensor(value) and value.is_cuda and value.dtype == cls.dtype


class _DeviceGenerator(torch._C.Generator):
    """A generator on the CPU, which is where it will be used."""

    device = CUDA


class _GeneratorType(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator() if torch.device(device).type == "cpu" else _DeviceGenerator()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)

    def __getattr__(cls, name: str) -> Any:
        return getattr(torch._C.Generator, name)


class _StreamType(type):
    """The type of `torch.Stream` and `torch.Event`, which are the accelerator's by default."""

    original: Any
    served: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        place = args[0] if args else kwargs.get("device")
        on_host = isinstance(place, str | torch.device) and torch.device(place).type == "cpu"
        return (cls.original if on_host else cls.served)(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.original | cls.served)


def _adapt_autocast() -> None:
    """Autocast for "cuda" switches on the CPU's too, since that is where operations run."""
    enter, leave = torch.autocast.__enter__, torch.autocast.__exit__

    @wraps(enter)
    def enter_both(autocast: Any) -> Any:
        if autocast.device == "cuda":
            on_cpu = torch.autocast("cpu", autocast.fast_dtype, autocast._enabled)
            vars(autocast).setdefault("_gpulib_on_cpu", []).append(enter(on_cpu))
        return enter(autocast)

    @wraps(leave)
    def leave_both(autocast: Any, *exception: Any) -> None:
        leave(autocast, *exception)
        if autocast.device == "cuda":
            leave(autocast._gpulib_on_cpu.pop(), *exception)

    torch.autocast.__enter__, torch.autocast.__exit__ = enter_both, leave_both


def adapt() -> None:
    vars(torch.cuda).update(_CUDA)
    for kind in ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"):
        name = f"{kind}Tensor"
        setattr(torch.cuda, name, _TensorType(name, (), {"__module__": "torch.cuda"}))
    torch.version.cuda = torch.version.cuda or "{}.{}".format(*nvrtc_version())
    # `DataParallel` deals a batch out to the devices, of which there is one.
    torch.nn.parallel.comm.scatter = lambda tensor, *args, **kwargs: (tensor.cuda(),)
    torch.nn.parallel._functions._get_stream = lambda device: None
    vars(torch.cuda.nvtx).update(_NVTX)
    if hasattr(torch, "accelerator"):
        vars(torch.accelerator).update(_ACCELERATOR)
    torch.Tensor.record_stream = gpu.ignore  # PyTorch's own takes only its own streams
    torch.Generator = _GeneratorType("Generator", (), {})
    for name, served in (("Stream", Stream), ("Event", gpu.Event)):
        members = {"original": getattr(torch, name), "served": served, "__module__": "torch"}
        setattr(torch, name, _StreamType(name, (), members))
    torch.backends.cudnn.is_acceptable = lambda tensor: False
    _adapt_autocast()
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # `torch.compile` leaves a function as it is
