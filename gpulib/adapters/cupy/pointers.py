"""CuPy's classes for raw memory: on the device, managed and pinned."""

from typing import Any

import numpy as np

from gpulib.adapters import gpu
from gpulib.adapters.cupy.errors import INVALID_VALUE, OUT_OF_MEMORY, CUDARuntimeError
from gpulib.adapters.cupy.streams import Device, handle_of
from gpulib.adapters.memory import (
    SharedBuffer,
    address_of,
    buffer_at,
    copy_bytes,
    new_memory,
    new_pinned,
)
from gpulib.adapters.ordering import copy_on, fill_on
from gpulib.adapters.refusals import refuse
from gpulib.array.exchange import Borrowed


class BaseMemory:
    """An allocation, or the part of one from `_start` on."""

    device_id = 0
    device = Device(0)

    def __init__(self, buffer: SharedBuffer, start: int = 0, owner: Any = None) -> None:
        self._buffer, self._start, self._keeps = buffer, start, owner
        self.size = buffer.nbytes - start

    @property
    def ptr(self) -> int:
        return self._buffer.ptr + self._start

    @ptr.setter
    def ptr(self, ptr: int) -> None:
        refuse("a subclass of cupy.cuda.BaseMemory", "Wrap the address in an UnownedMemory.")

    def __int__(self) -> int:
        return self.ptr


def _checked(size: int) -> int:
    if size > gpu.memory_info()[0]:
        raise CUDARuntimeError(OUT_OF_MEMORY, f"The device has no {size:,} bytes.")
    return size


class Memory(BaseMemory):
    def __init__(self, size: int) -> None:
        super().__init__(new_memory(_checked(size)))


class ManagedMemory(BaseMemory):
    """The host may write it unseen, so it all counts as written."""

    advise = prefetch = gpu.ignore

    def __init__(self, size: int) -> None:
        host = new_pinned(_checked(size))
        super().__init__(SharedBuffer(host, Borrowed(address_of(host), host) if size else None))


class UnownedMemory(BaseMemory):
    """As in CuPy, `size` is only a note: 0 stands for a size that is not known."""

    def __init__(self, ptr: int, size: int, owner: Any, device_id: int = -1) -> None:
        buffer = buffer_at(ptr, owner) if ptr else SharedBuffer(np.empty(0, np.uint8))
        super().__init__(buffer, ptr - buffer.ptr, owner)
        self.size = size


def memcpy(dst: Any, src: Any, size: int, stream: int | None = None) -> None:
    try:
        if stream is None:
            copy_bytes(dst, src, size)
        else:
            copy_on(stream, dst, src, size)
    except ValueError as error:
        raise CUDARuntimeError(INVALID_VALUE, str(error)) from None


def memset(ptr: int, value: int, size: int, stream: int = 0) -> None:
    try:
        fill_on(stream, ptr, value, size)
    except ValueError as error:
        raise CUDARuntimeError(INVALID_VALUE, str(error)) from None


class MemoryPointer:
    __module__ = "cupy.cuda.memory"

    device_id = 0
    device = Device(0)

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        self.mem, self._offset = mem, offset

    @property
    def ptr(self) -> int:
        return self.mem.ptr + self._offset

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, nbytes: int) -> "MemoryPointer":
        return MemoryPointer(self.mem, self._offset + nbytes)

    __radd__ = __add__

    def __sub__(self, nbytes: int) -> "MemoryPointer":
        return self + -nbytes

    def copy_from(self, mem: Any, size: int) -> None:
        memcpy(self.ptr, mem, size)

    def copy_from_async(self, mem: Any, size: int, stream: Any = None) -> None:
        memcpy(self.ptr, mem, size, handle_of(stream))

    def copy_to_host(self, mem: Any, size: int) -> None:
        memcpy(mem, self.ptr, size)

    def copy_to_host_async(self, mem: Any, size: int, stream: Any = None) -> None:
        memcpy(mem, self.ptr, size, handle_of(stream))

    def memset(self, value: int, size: int) -> None:
        memset(self.ptr, value, size)

    def memset_async(self, value: int, size: int, stream: Any = None) -> None:
        memset(self.ptr, value, size, handle_of(stream))

    copy_from_device = copy_from_host = copy_from
    copy_from_device_async = copy_from_host_async = copy_from_async


def malloc(size: int) -> MemoryPointer:
    return MemoryPointer(Memory(size), 0)


def malloc_managed(size: int) -> MemoryPointer:
    return MemoryPointer(ManagedMemory(size), 0)


class PinnedMemoryPointer(np.ndarray):
    """It is an array only so that `numpy.frombuffer` takes it."""

    ptr = property(address_of)
    mem = property(lambda self: self)
    __repr__ = __str__ = object.__repr__

    def size(self) -> int:  # type: ignore[override]
        return self.nbytes

    def __int__(self) -> int:
        return self.ptr


def alloc_pinned_memory(size: int) -> PinnedMemoryPointer:
    """CuPy's pool rounds a size up to a power of two."""
    rounded = max(512, 1 << (int(size) - 1).bit_length()) if size else 0
    return new_pinned(_checked(rounded)).view(PinnedMemoryPointer)
