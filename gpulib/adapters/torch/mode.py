"""A torch function mode that turns "cuda" into marked tensors on the CPU.

It sees each call of a PyTorch function, method or property. In general it replaces a "cuda" device
by the CPU, makes the call, and marks the results as on the device if any input was. `SPECIAL` has
the calls that need more. PyTorch switches the mode off while it handles a call, so its own code
sees nothing but CPU tensors.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device as default_device

from gpulib.adapters import dlpack, gpu
from gpulib.adapters.hooks import after_import
from gpulib.adapters.memory import view_of_interface, warn_if_unwritten
from gpulib.adapters.refusals import refuse
from gpulib.adapters.torch import storage
from gpulib.adapters.torch.storage import buffer_of, is_on_device

CUDA = torch.device("cuda", 0)

NO_CPU_KERNEL = re.compile(r"Could not run '(aten::\S+)' with arguments from the 'CPU' backend")

UNINITIALIZED = {
    *(torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted),
    *(Tensor.new_empty, Tensor.new_empty_strided),
}

# These bring values to the host, so a kernel's fault surfaces in them.
WAITING = {
    *(Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__int__, Tensor.__float__),
    *(Tensor.__index__, Tensor.__complex__, Tensor.__format__, Tensor.is_nonzero),
    *(torch.equal, Tensor.equal, torch.allclose, Tensor.allclose, torch.isclose, Tensor.isclose),
}


class EmulatedDevice(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return SPECIAL.get(func, _general)(func, *args, **(kwargs or {}))


def active() -> AbstractContextManager[Any]:
    """A context with the mode on, for the user's code that PyTorch calls back."""
    is_on = any(isinstance(each, EmulatedDevice) for each in _get_current_function_mode_stack())
    return nullcontext() if is_on else EmulatedDevice()


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def _is_cuda(place: Any) -> bool:
    """Whether a device, as PyTorch takes one, is the GPU. A bare number means a GPU."""
    place = torch.device("cuda", place) if isinstance(place, int) else torch.device(place)
    if place.type == "cuda":
        gpu.check_device(place.index or 0)
    return place.type == "cuda"


def _asked_place(func: Any, kwargs: dict[str, Any]) -> bool | None:
    """Whether the call asks for the device, if it says. "cuda" becomes "cpu" in `kwargs`."""
    place = kwargs.get("device")
    if place is None and func in default_device._device_constructors():
        place = default_device.CURRENT_DEVICE
    if place is None:
        return None
    if _is_cuda(place):
        kwargs["device"] = "cpu"
        return True
    return False


def _general(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    inputs = [each for each in tensors_in((args, *kwargs.values())) if is_on_device(each)]
    asked = _asked_place(func, kwargs)
    on_device = bool(inputs) if asked is None else asked
    is_pinned = kwargs.pop("pin_memory", False)
    if func in WAITING:
        for tensor in inputs:
            _bring_to_host(tensor)
    try:
        result = func(*args, **kwargs)
    except NotImplementedError as error:
        if on_device and (missing := NO_CPU_KERNEL.match(str(error))):
            refuse(f"PyTorch's {missing[1]}, which has no CPU version,")
        raise
    for tensor in tensors_in(result):
        storage.place(tensor, on_device and not tensor.is_meta)
    if is_pinned:
        storage.pin(result)
    if on_device and func in UNINITIALIZED and "out" not in kwargs and is_on_device(result):
        buffer_of(result).poison()
    return result


def _bring_to_host(tensor: Tensor) -> None:
    gpu.synchronize()
    if tensor.layout is not torch.strided or not torch._C._has_storage(tensor):
        return
    buffer = buffer_of(tensor)
    if tensor.numel():
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        offset = tensor.data_ptr() - buffer.host_address
        data = np.ndarray(tensor.shape, f"V{tensor.element_size()}", buffer.host, offset, strides)
        warn_if_unwritten(data, str(tensor.dtype).removeprefix("torch."), buffer, tensor)


def _to(func: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """`to(device, dtype)`, `to(dtype)` or `to(other)`. Between host and device, it copies."""
    target = args[0] if args else kwargs.get("device", kwargs.get("other"))
    was_on_device = on_device = is_on_device(tensor)
    if isinstance(target, Tensor):
        on_device = is_on_device(target)
    elif isinstance(target, str | int | torch.device):
        on_device = _is_cuda(target)
        if on_device and args:
            args = ("cpu", *args[1:])
        elif on_device:
            kwargs["device"] = "cpu"
    if was_on_device and not on_device:
        _bring_to_host(tensor)
    result = Tensor.to(tensor, *args, **kwargs)
    if result is tensor and on_device != was_on_device:
        result = tensor.clone()
    storage.place(result, on_device)
    return result


def _cuda(func: Any, tensor: Tensor, device: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    return _to(func, tensor, CUDA if device is None else device, **kwargs)


def _type(func: Any, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The old names of types, such as "torch.cuda.FloatTensor", tell the device too."""
    if dtype is None:
        return func(tensor).replace("torch.", "torch.cuda." if is_on_device(tensor) else "torch.")
    if isinstance(dtype, torch.dtype):
        return _to(func, tensor, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    module, _, kind = name.rpartition(".")
    dtype = torch.get_default_dtype() if kind == "Tensor" else getattr(torch, kind).dtype
    return _to(func, tensor, CUDA if module == "torch.cuda" else "cpu", dtype)


def _as_tensor(func: Any, data: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    """These share memory with their argument where they can, which host and device cannot."""
    on_device = _asked_place(func, kwargs)
    if not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = from_interface(data)
    if on_device is None:
        return _general(func, data, *args, **kwargs)
    converted = func(data, *args, **kwargs)
    if isinstance(data, Tensor):
        storage.place(converted, is_on_device(data))
    return _to(func, converted, CUDA if on_device else converted.device)


def from_interface(array: Any) -> Tensor:
    """A tensor over another library's device array."""
    host, buffer = view_of_interface(array)
    tensor = torch.from_numpy(host)
    storage.lend(tensor, buffer)
    tensor.untyped_storage()._gpulib_owner = array
    return tensor


def _interface(func: Any, tensor: Tensor) -> dict[str, Any]:
    if not is_on_device(tensor):
        raise AttributeError("a tensor on the CPU has no __cuda_array_interface__.")
    if tensor.requires_grad:
        raise RuntimeError("a tensor that requires grad cannot be shared. Use tensor.detach().")
    size = tensor.element_size()
    is_known = tensor.dtype is not torch.bfloat16
    return {
        "shape": tuple(tensor.shape),
        "typestr": np.dtype(str(tensor.dtype).removeprefix("torch.")).str if is_known else "<V2",
        "strides": None if tensor.is_contiguous() else tuple(size * s for s in tensor.stride()),
        "data": (storage.device_address(tensor), False),
        "version": 2,
    }


def _dlpack(func: Any, tensor: Tensor, /, **options: Any) -> Any:
    if not is_on_device(tensor):
        return func(tensor, **options)
    if options.get("copy"):
        tensor = _general(Tensor.clone, tensor)
    return dlpack.export(tensor, buffer_of(tensor), **options)


def _if_on_device(answer: Callable[..., Any]) -> Callable[..., Any]:
    """A handler that answers for a tensor on the device, and leaves the others to PyTorch."""

    def handle(func: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return answer(tensor) if is_on_device(tensor) else func(tensor, *args, **kwargs)

    return handle


def _numpy(func: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    if is_on_device(tensor):
        if not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu().")
        tensor = _to(func, tensor, "cpu")
    return func(tensor, *args, **kwargs)


def _repr(tensor: Tensor) -> str:
    gpu.synchronize()
    return f"{repr(tensor).removesuffix(')')}, device='{CUDA}')"


def _grad(func: Any, tensor: Tensor) -> Tensor | None:
    grad = func(tensor)
    if grad is not None:
        storage.move(grad, is_on_device(tensor))
    return grad


def _copy(func: Any, target: Tensor, source: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    if isinstance(source, Tensor) and is_on_device(source) and not is_on_device(target):
        _bring_to_host(source)
    return func(target, source, *args, **kwargs)


def _product(func: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    """Only a GPU takes `out_dtype`, with which it multiplies halves into floats."""
    if kwargs.get("out_dtype") and all(map(is_on_device, tensors_in(args))):
        dtype = kwargs.pop("out_dtype")
        args = tuple(_to(func, arg, dtype) for arg in args)
    return _general(func, *args, **kwargs)


def _pin(func: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    pinned = tensor if storage.is_pinned(tensor) else tensor.clone()
    storage.place(pinned, False)
    storage.pin(pinned)
    return pinned


def _name_device(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For the calls that only parse a device. With no GPU, PyTorch would refuse a bare number."""
    if args and type(args[0]) is int:
        args = (torch.device("cuda", args[0]), *args[1:])
    return func(*args, **kwargs)


def _getter(name: str) -> Any:
    return getattr(Tensor, name).__get__


SPECIAL: dict[Any, Callable[..., Any]] = {
    Tensor.to: _to,
    Tensor.type_as: _to,
    Tensor.type: _type,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda func, tensor, **kwargs: _to(func, tensor, "cpu", **kwargs),
    Tensor.copy_: _copy,
    **dict.fromkeys((torch.mm, torch.bmm, torch.addmm, torch.baddbmm), _product),
    torch.as_tensor: _as_tensor,
    torch.asarray: _as_tensor,
    _getter("device"): _if_on_device(lambda tensor: CUDA),
    _getter("is_cuda"): _if_on_device(lambda tensor: True),
    _getter("is_cpu"): _if_on_device(lambda tensor: False),
    _getter("grad"): _grad,
    _getter("__cuda_array_interface__"): _interface,
    Tensor.get_device: _if_on_device(lambda tensor: 0),
    Tensor.data_ptr: _if_on_device(storage.device_address),
    Tensor.__repr__: _if_on_device(_repr),
    Tensor.__dlpack__: _dlpack,
    Tensor.__dlpack_device__: _if_on_device(lambda tensor: dlpack.DEVICE),
    Tensor.numpy: _numpy,
    Tensor.__array__: _numpy,
    Tensor.pin_memory: _pin,
    Tensor.is_pinned: lambda func, tensor, *args, **kwargs: storage.is_pinned(tensor),
    torch.device: _name_device,
    torch._C._nn._parse_to: _name_device,
}


def _adapt_backward() -> None:
    run_backward = torch.autograd._engine_run_backward

    @wraps(run_backward)
    def run(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        before = storage.state.in_backward
        storage.state.in_backward = any(
            map(is_on_device, tensors_in((outputs, args, *kwargs.values())))
        )
        try:
            with active():
                return run_backward(outputs, *args, **kwargs)
        finally:
            storage.state.in_backward = before

    torch.autograd._engine_run_backward = run


def _adapt_threads() -> None:
    """A mode belongs to one thread, so each new one needs its own."""
    start = threading.Thread.start

    @wraps(start)
    def start_with_mode(thread: threading.Thread) -> None:
        run = thread.run

        def run_with_mode() -> None:
            with active():
                run()

        thread.run = run_with_mode  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_with_mode  # type: ignore[assignment, method-assign]


def _adapt_dlpack() -> None:
    from_dlpack = torch.from_dlpack

    @wraps(from_dlpack)
    def share(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
        if isinstance(ext_tensor, np.ndarray):  # a read-only one needs the newer kind of capsule
            tensor = from_dlpack(ext_tensor)
        else:
            taken = dlpack.Taken(ext_tensor)
            tensor = from_dlpack(taken.capsule)
            if taken.buffer is not None:
                storage.lend(tensor, taken.buffer)
        return tensor.to(device or tensor.device, copy=bool(copy))

    def to_dlpack(tensor: Tensor) -> Any:
        return tensor.detach().__dlpack__()

    torch.from_dlpack = torch.utils.dlpack.from_dlpack = share
    torch.to_dlpack = torch.utils.dlpack.to_dlpack = to_dlpack


def _adapt_scripts() -> None:
    """TorchScript runs in C++, where the mode does not see its calls."""
    for kind in (torch.ScriptMethod, torch.jit.ScriptFunction):
        kind.__call__ = _placing_results(kind.__call__)


def _placing_results(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def call_and_place(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = call(script, *args, **kwargs)
        on_device = any(map(is_on_device, tensors_in((args, *kwargs.values()))))
        for tensor in tensors_in(result):
            storage.place(tensor, on_device)
        return result

    return call_and_place


def _adapt_checkpoint(checkpoint: Any) -> None:
    """It compares a tensor's device with that of its recomputed twin, one with the mode off."""
    checks = checkpoint._allowed_determinism_checks_to_fns
    checks["default"] = lambda tensor: {"shape": tensor.shape, "dtype": tensor.dtype}


def adapt() -> None:
    after_import("torch.utils.checkpoint", _adapt_checkpoint)
    _adapt_backward()
    _adapt_threads()
    _adapt_dlpack()
    _adapt_scripts()
    EmulatedDevice().__enter__()
