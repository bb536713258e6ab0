"""Sending PyTorch's storages, the memory under its tensors.

Their own pickles go through `torch.save`, once for each tensor. Views then no longer share memory,
and an emulated "cuda" tensor cannot be loaded where there is no GPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def reduce_typed_storage(storage: Any) -> tuple[Any, ...]:
    """PyTorch wraps the real storage in a new one of these for each tensor that it pickles."""
    return _typed_storage, (storage._untyped_storage, storage.dtype)


def reduce_storage(storage: Any) -> tuple[Any, ...]:
    # The adapters mark a "cuda" or a pinned tensor on its storage.
    marks = {name: mark for name, mark in vars(storage).items() if isinstance(mark, bool)}
    return _storage, (storage.nbytes(), read_storage(storage), str(storage.device), marks)


def reduce_with_grad(tensor: Any) -> tuple[Any, ...] | None:
    """Pickle alone would drop a tensor's gradient."""
    if not tensor.is_leaf or tensor.grad is None:
        return None
    return _with_grad, (*tensor.__reduce_ex__(5)[:2], tensor.grad)


def read_storage(storage: Any) -> bytes:
    if storage.device.type == "meta":  # it has a size, and no contents
        return b""
    with _as_tensor(storage) as tensor:
        return tensor.cpu().numpy().tobytes()


def write_storage(storage: Any, data: bytes) -> None:
    import torch

    if data:
        if storage.nbytes() != len(data):  # as `out=` can make it
            storage.resize_(len(data))
        with _as_tensor(storage) as tensor:
            tensor.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))


@contextmanager
def _as_tensor(storage: Any) -> Iterator[Any]:
    """A storage's bytes, with the adapters' pretence of a GPU turned off."""
    import torch

    with torch._C.DisableTorchFunction():
        yield torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _storage(nbytes: int, data: bytes, device: str, marks: dict[str, bool]) -> Any:
    import torch

    storage = torch.UntypedStorage(nbytes, device=device)
    write_storage(storage, data)
    vars(storage).update(marks)
    return storage


def _typed_storage(storage: Any, dtype: Any) -> Any:
    import torch

    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _with_grad(rebuild: Any, args: tuple[Any, ...], grad: Any) -> Any:
    tensor = rebuild(*args)
    tensor.grad = grad
    return tensor
