"""Which tensors are on the device, and their addresses in the emulator.

The mark is an attribute of a tensor's storage, so views and `.data` share it, as they would share
a real device.
"""

import threading
import weakref
from typing import Any

import torch

from gpulib.adapters.memory import SharedBuffer, bytes_at


class _State(threading.local):
    # Autograd makes gradients in C++, where nothing marks them. While it runs for tensors on the
    # device, a tensor that is seen for the first time is taken to be on the device too.
    in_backward = False


state = _State()


def _holder(tensor: torch.Tensor) -> Any:
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # as inside `vmap`
            tensor = torch._C._functorch.get_unwrapped(tensor)
        try:
            return tensor.untyped_storage()
        except (NotImplementedError, RuntimeError):  # a sparse tensor
            return tensor


def is_on_device(tensor: torch.Tensor) -> bool:
    return vars(_holder(tensor)).setdefault("_gpulib_device", state.in_backward)


def place(tensor: torch.Tensor, on_device: bool) -> None:
    """Say where a new tensor is. One that is a view of an older one stays where that is."""
    vars(_holder(tensor)).setdefault("_gpulib_device", on_device)


def move(tensor: torch.Tensor, on_device: bool) -> None:
    _holder(tensor)._gpulib_device = on_device


def is_pinned(tensor: torch.Tensor) -> bool:
    return getattr(_holder(tensor), "_gpulib_pinned", False)


def pin(tensor: torch.Tensor) -> None:
    _holder(tensor)._gpulib_pinned = True


class _StorageBuffer(SharedBuffer):
    """A storage's bytes. `resize_` may move them, and then this buffer is stale."""

    __slots__ = ("_storage",)

    def __init__(self, storage: torch.UntypedStorage) -> None:
        super().__init__(bytes_at(storage.data_ptr(), storage.nbytes()))
        self._storage = weakref.ref(storage)

    @property
    def is_stale(self) -> bool:
        storage = self._storage()
        if storage is None or storage.nbytes() != self.nbytes:
            return True
        return bool(self.nbytes) and storage.data_ptr() != self.host_address

    def scan(self) -> None:
        if not self.is_stale:
            super().scan()


def buffer_of(tensor: torch.Tensor) -> SharedBuffer:
    storage = _holder(tensor)
    buffer = getattr(storage, "_gpulib_buffer", None)
    if buffer is None or (isinstance(buffer, _StorageBuffer) and buffer.is_stale):
        buffer = storage._gpulib_buffer = _StorageBuffer(storage)
    return buffer


def device_address(tensor: torch.Tensor) -> int:
    """What `data_ptr()` gives for a tensor on the device."""
    buffer = buffer_of(tensor)
    with torch._C.DisableTorchFunction():
        return buffer.ptr + tensor.data_ptr() - buffer.host_address if tensor.numel() else 0


def lend(tensor: torch.Tensor, buffer: SharedBuffer) -> None:
    """Mark a tensor that was made over another library's device array."""
    move(tensor, True)
    _holder(tensor)._gpulib_buffer = buffer


def _location(storage: Any) -> str | None:
    return "cuda:0" if getattr(storage, "_gpulib_device", False) else None


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    storage._gpulib_device = True
    return storage


def adapt() -> None:
    """Let `torch.save`, `torch.load` and pickle keep a tensor's device."""
    torch.serialization.register_package(1, _location, _restore)
