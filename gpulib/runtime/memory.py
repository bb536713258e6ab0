"""Allocations, and the strided views of them that kernels take as arguments."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.protocol import Allocation

_State = tuple[str, np.ndarray, np.ndarray | None]  # the memory kind, the bytes, which are written


class Buffer:
    """Bytes in device or unified memory.

    An unpickled buffer keeps its bytes on the host until a kernel needs them, so a notebook can
    hold the arrays that workers send back without opening the GPU.
    """

    __slots__ = ("_allocation", "_parked", "_written", "memory", "nbytes")

    def __init__(self, nbytes: int, memory: str = "device") -> None:
        self.nbytes, self.memory = nbytes, memory
        self._parked: np.ndarray | None = None
        self._allocation: Allocation | None = self._allocate()

    @classmethod
    def borrow(cls, allocation: Allocation, nbytes: int, memory: str) -> "Buffer":
        """Wrap another library's memory. `allocation` has a `ptr` and keeps the memory alive."""
        self = cls.__new__(cls)
        self.nbytes, self.memory, self._parked, self._allocation = nbytes, memory, None, allocation
        return self

    def _allocate(self) -> Allocation:
        backend = get_backend()
        if self.memory == "unified":
            # More than is free would be granted, and then thrash or hang the GPU.
            if self.nbytes > (free := backend.free_memory()):
                raise MemoryError(
                    f"a unified allocation of {self.nbytes:,} bytes is larger than the {free:,} "
                    f"bytes that are free on {backend.device_name}. Use a smaller array."
                )
        elif self.memory != "device":
            raise ValueError(f'memory must be "device" or "unified", not {self.memory!r}.')
        return backend.allocate(self.nbytes, self.memory)

    @property
    def ptr(self) -> int:
        if self._allocation is None:
            allocation = self._allocate()
            if self._parked is not None:
                get_backend().upload(allocation.ptr, self._parked, self._written)
            self._allocation, self._parked = allocation, None
        return self._allocation.ptr

    @property
    def parked(self) -> bool:
        """Whether the bytes are still on the host."""
        return self._parked is not None

    def write(self, data: np.ndarray, offset: int = 0) -> None:
        """Copy the bytes of a host array in, in C order."""
        get_backend().upload(self.ptr + offset, np.ascontiguousarray(data).reshape(-1).view("u1"))

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        """Wait for the GPU, and copy bytes out."""
        if self._parked is not None:
            return self._parked[offset : offset + nbytes].copy()
        return get_backend().download(self.ptr + offset, nbytes)

    def __getstate__(self) -> _State:
        if self._parked is not None:
            return self.memory, self._parked, self._written
        return self.memory, self.read(0, self.nbytes), get_backend().written(self.ptr, self.nbytes)

    def __setstate__(self, state: _State) -> None:
        self.memory, self._parked, self._written = state
        self.nbytes, self._allocation = self._parked.nbytes, None


class Strided:
    """A typed view of a buffer. `offset` and `strides` are in bytes, as in NumPy."""

    __slots__ = ("__weakref__", "buffer", "contiguous", "dtype", "offset", "shape", "strides")

    def __init__(
        self,
        buffer: Buffer,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...] | None = None,
        offset: int = 0,
    ) -> None:
        """Without `strides` the view is in C order."""
        self.buffer, self.shape, self.dtype, self.offset = buffer, shape, dtype, offset
        self.strides = c_strides(shape, dtype.itemsize) if strides is None else strides
        self.contiguous = strides is None or is_contiguous(shape, strides, dtype.itemsize)

    @property
    def ptr(self) -> int:
        return self.buffer.ptr + self.offset

    @property
    def memory(self) -> str:
        return self.buffer.memory

    @property
    def size(self) -> int:
        return prod(self.shape)


@lru_cache(maxsize=4096)
def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return tuple(reversed(strides))


@lru_cache(maxsize=4096)
def is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Whether the elements lie one after another in C order."""
    steps = zip(shape, strides, c_strides(shape, itemsize), strict=True)
    return 0 in shape or all(length == 1 or has == wants for length, has, wants in steps)


def register_host(array: np.ndarray) -> int:
    """Pin a host array so that kernels can reach it, and return its address on the device."""
    if not isinstance(array, np.ndarray) or not array.flags.c_contiguous or not array.size:
        raise ValueError("register_host() takes a contiguous NumPy array that is not empty.")
    return get_backend().register_host(array.ctypes.data, array.nbytes)


def unregister_host(array: np.ndarray) -> None:
    """Undo `register_host`."""
    get_backend().unregister_host(array.ctypes.data)


def synchronize() -> None:
    """Wait for every launch so far, and raise DeviceError if one of them faulted."""
    get_backend().synchronize()
