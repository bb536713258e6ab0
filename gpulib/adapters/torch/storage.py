"""A device tensor's twin, which is a tensor on the CPU over the same bytes, and the way back."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from gpulib.adapters.memory import SharedBuffer, buffer_at
from gpulib.adapters.ordering import copy_on
from gpulib.adapters.torch.allocator import DeviceMemory, allocate, current_stream, hand_over, usage

_NO_MEMORY = SharedBuffer(np.empty(0, np.uint8))
HOST_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


@cache
def _in_cpp(name: str) -> Callable[..., Any]:
    """A function of `device.cpp`, called past the dispatcher, which would resolve a conjugate."""
    return partial(getattr(torch.ops.gpulib, name).default.redispatch, HOST_KERNEL)


def buffer_of(tensor: Tensor) -> SharedBuffer:
    """The allocation that a dense device tensor lies in."""
    address = tensor.untyped_storage().data_ptr()
    return buffer_at(address) if address else _NO_MEMORY


def layout_in(buffer: SharedBuffer, tensor: Tensor) -> np.ndarray:
    """A tensor's elements as a NumPy view of its buffer, for their places and not their values."""
    size = tensor.element_size()
    strides = [stride * size for stride in tensor.stride()]
    return np.ndarray(
        tensor.shape, f"V{size}", buffer.host, tensor.data_ptr() - buffer.ptr, strides
    )


def new_storage(nbytes: int) -> UntypedStorage:
    address, owner = allocate(nbytes)
    return _in_cpp("storage_at")(address, nbytes, owner, True)


def resize_storage(storage: UntypedStorage, nbytes: int) -> UntypedStorage:
    if not storage.resizable():
        raise RuntimeError("Trying to resize storage that is not resizable")
    resized = new_storage(nbytes)
    if kept := min(nbytes, storage.nbytes()):
        copy_on(current_stream(), resized.data_ptr(), storage.data_ptr(), kept)
    _in_cpp("take_memory")(storage, resized)
    return storage


def _adopt(host: UntypedStorage) -> UntypedStorage:
    """A device storage that takes a CPU storage's memory, with no copy."""
    if not host.nbytes():
        return new_storage(0)
    usage.check_room(host.nbytes())
    memory = DeviceMemory(host)
    return _in_cpp("storage_at")(memory.ptr, memory.nbytes, hand_over(memory), True)


def _host_address(storage: UntypedStorage) -> int:
    if not (address := storage.data_ptr()):
        return 0
    buffer = buffer_at(address)
    return buffer.host_address + address - buffer.ptr


class Twins:
    """The twins of one operation. They share storages just as the device's tensors do."""

    def __init__(self) -> None:
        self._storages: dict[UntypedStorage, UntypedStorage] = {}  # each side's, by the other's

    def on_host(self, value: Any) -> Any:
        """The twin of a device tensor, or of each in a list. Anything else stays as it is."""
        if isinstance(value, Tensor):
            return _by_parts(self._twin, value) if value.is_cuda else value
        return [self.on_host(item) for item in value] if type(value) is list else value

    def on_device(self, value: Any) -> Any:
        """An operation's results, made the device's."""
        if isinstance(value, Tensor):
            return _by_parts(self._adopted, value)
        if isinstance(value, list | tuple):
            return type(value)(map(self.on_device, value))
        return value

    def update(self, tensor: Tensor, twin: Tensor) -> None:
        """An operation has written `twin`, and may have resized it, as `out=` allows."""
        if not is_dense(tensor):
            if not tensor.is_nested:  # a sparse tensor may have got new indices and values
                tensor.resize_as_sparse_(twin := self.on_device(twin)).copy_(twin)
            return
        storage, host = tensor.untyped_storage(), twin.untyped_storage()
        if host.data_ptr() != _host_address(storage):
            _in_cpp("take_memory")(storage, _adopt(host))
        layout = twin.storage_offset(), twin.shape, twin.stride()
        if layout != (tensor.storage_offset(), tensor.shape, tensor.stride()):
            torch.ops.aten.set_.source_Storage_storage_offset(tensor, storage, *layout)

    def _twin(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage not in self._storages:
            host = _in_cpp("storage_at")(_host_address(storage), storage.nbytes(), 0, False)
            self._storages[storage], self._storages[host] = host, storage
        return _in_cpp("tensor_over")(self._storages[storage], tensor)

    def _adopted(self, result: Tensor) -> Tensor:
        host = result.untyped_storage()
        if host not in self._storages:
            self._storages[host] = _adopt(host)
        return _in_cpp("tensor_over")(self._storages[host], result)


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _by_parts(move: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """A sparse or nested tensor is made of dense ones, which change sides one by one."""
    if is_dense(tensor):
        return move(tensor)
    if tensor.is_nested:
        sizes, strides = tensor._nested_tensor_size(), tensor._nested_tensor_strides()
        offsets = tensor._nested_tensor_storage_offsets()
        return torch._nested_view_from_buffer(move(tensor.values()), sizes, strides, offsets)
    if tensor.is_sparse:
        parts = move(tensor._indices()), move(tensor._values())
        moved = torch.ops.aten._sparse_coo_tensor_unsafe(
            *parts, tensor.shape, dtype=tensor.dtype, layout=tensor.layout, device=parts[0].device
        )
        return moved._coalesced_(tensor.is_coalesced())
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        indices = move(tensor.crow_indices()), move(tensor.col_indices())
    else:
        indices = move(tensor.ccol_indices()), move(tensor.row_indices())
    options = {"dtype": tensor.dtype, "layout": tensor.layout, "device": indices[0].device}
    make = torch.ops.aten._sparse_compressed_tensor_unsafe
    return make(*indices, move(tensor.values()), tensor.shape, **options)
