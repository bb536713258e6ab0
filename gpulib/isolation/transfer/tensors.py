"""Sending PyTorch's storages, the memory under its tensors.

Their own pickles go through `torch.save`, once for each tensor. Views then no longer share memory,
and an emulated "cuda" tensor cannot be loaded where there is no GPU.
"""

from typing import Any, NamedTuple

import numpy as np

from gpulib import adapters
from gpulib.adapters.memory import buffer_at
from gpulib.faults import Line

_EMULATED, _PINNED = "the emulator", "pinned for the emulator"


class Contents(NamedTuple):
    data: bytes
    written: np.ndarray | None = None  # for each byte, if the emulator knows that some are not
    origin: Line | None = None  # where those were allocated


def reduce_typed_storage(storage: Any) -> tuple[Any, ...]:
    """PyTorch wraps the real storage in a new one of these for each tensor that it pickles."""
    return _typed_storage, (storage._untyped_storage, storage.dtype)


def reduce_storage(storage: Any) -> tuple[Any, ...]:
    return _storage, (storage.nbytes(), read_storage(storage), _place(storage))


def reduce_with_grad(tensor: Any) -> tuple[Any, ...] | None:
    """Pickle alone would drop a tensor's gradient."""
    if not tensor.is_leaf or tensor.grad is None:
        return None
    return _with_grad, (*tensor.__reduce_ex__(5)[:2], tensor.grad)


def read_storage(storage: Any) -> Contents:
    if _is_emulated(storage):
        return _read_emulated(storage)
    if storage.device.type == "meta":  # it has a size, and no contents
        return Contents(b"")
    gaps = getattr(storage, "_gpulib_gaps", ())
    return Contents(_as_tensor(storage).cpu().numpy().tobytes(), *gaps)


def write_storage(storage: Any, contents: Contents) -> None:
    import torch

    data, written, origin = contents
    if not data:
        return
    if storage.nbytes() != len(data):  # as `out=` can make it
        storage.resize_(len(data))
    if _is_emulated(storage):
        buffer_at(storage.data_ptr()).__setstate__((np.frombuffer(data, "u1"), written, origin))
    else:
        _as_tensor(storage).copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        storage._gpulib_gaps = written, origin


def _is_emulated(storage: Any) -> bool:
    return storage.is_cuda and adapters.installed()


def _read_emulated(storage: Any) -> Contents:
    """Not with `cpu()`, which would count as a use of the bytes that nothing wrote."""
    if not storage.nbytes():
        return Contents(b"")
    buffer = buffer_at(storage.data_ptr())
    start, nbytes = storage.data_ptr() - buffer.ptr, storage.nbytes()
    data, written = buffer.host[start : start + nbytes].tobytes(), buffer.written(start, nbytes)
    return Contents(data) if written is None else Contents(data, written, buffer.origin)


def _as_tensor(storage: Any) -> Any:
    import torch

    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _place(storage: Any) -> str:
    if _is_emulated(storage):
        return _EMULATED
    if adapters.installed() and storage.device.type == "cpu" and storage.is_pinned():
        return _PINNED
    return getattr(storage, "_gpulib_place", str(storage.device))


def _storage(nbytes: int, contents: Contents, place: str) -> Any:
    import torch

    if place not in (_EMULATED, _PINNED):
        storage = torch.UntypedStorage(nbytes, device=place)
    elif not adapters.installed():  # it waits on the CPU, until it is sent to a worker again
        storage = torch.UntypedStorage(nbytes, device="cpu")
        storage._gpulib_place = place
    elif place == _PINNED:
        storage = torch.UntypedStorage(nbytes, device="cpu").pin_memory()
    else:
        storage = torch.UntypedStorage(nbytes, device="cuda")
    write_storage(storage, contents)
    return storage


def _typed_storage(storage: Any, dtype: Any) -> Any:
    import torch

    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _with_grad(rebuild: Any, args: tuple[Any, ...], grad: Any) -> Any:
    tensor = rebuild(*args)
    tensor.grad = grad
    return tensor
