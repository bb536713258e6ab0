"""Allocations in device or unified memory, and host memory that kernels can reach."""

from typing import NamedTuple

import numpy as np

from gpulib.faults import Line
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.protocol import Allocation
from gpulib.runtime.strided import Strided, c_strides
from gpulib.runtime.unwritten import POISON

__all__ = ["POISON", "Strided", "c_strides"]


class Contents(NamedTuple):
    """A buffer on its way between processes."""

    memory: str
    data: np.ndarray
    written: np.ndarray | None  # which bytes have a value; None if all have
    origin: Line | None


class Buffer:
    """Bytes in device or unified memory.

    An unpickled buffer keeps its bytes on the host until a kernel needs them, so a notebook can
    hold the arrays that workers send back without opening the GPU.
    """

    __slots__ = ("_allocation", "_parked", "memory", "nbytes")

    def __init__(self, nbytes: int, memory: str = "device") -> None:
        self.nbytes, self.memory = nbytes, memory
        self._parked: Contents | None = None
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
        origin = self._parked.origin if self._parked else None
        return backend.allocate(self.nbytes, self.memory, origin)

    @property
    def ptr(self) -> int:
        return self.unpark().ptr if self._allocation is None else self._allocation.ptr

    def unpark(self) -> Allocation:
        """Put the bytes on the device, if they are not there."""
        if self._allocation is None:
            allocation = self._allocate()
            if self._parked is not None:
                get_backend().upload(allocation.ptr, self._parked.data, self._parked.written)
            self._allocation, self._parked = allocation, None
        return self._allocation

    @property
    def address(self) -> int | None:
        """As `ptr`, but None while the bytes are not on the device."""
        return None if self._allocation is None else self._allocation.ptr

    @property
    def origin(self) -> Line | None:
        """The user's line that made it, where the back end keeps that."""
        return self._parked.origin if self._parked else get_backend().origin(self.ptr)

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
            return self._parked.data[offset : offset + nbytes].copy()
        return get_backend().download(self.ptr + offset, nbytes)

    def written(self, offset: int, nbytes: int) -> np.ndarray | None:
        """Which of these bytes hold a value. None if all do, or if the back end cannot tell."""
        if self._parked is None:
            return get_backend().written(self.ptr + offset, nbytes)
        written = self._parked.written
        return None if written is None else written[offset : offset + nbytes]

    def __getstate__(self) -> Contents:
        if self._parked is not None:
            return self._parked
        data, written = self.read(0, self.nbytes), self.written(0, self.nbytes)
        return Contents(self.memory, data, written, None if written is None else self.origin)

    def __setstate__(self, contents: Contents) -> None:
        """A buffer that is on the device takes the contents in place, so its address holds."""
        if getattr(self, "_allocation", None) is not None:
            get_backend().upload(self.ptr, contents.data, contents.written)
        else:
            self.memory, self.nbytes = contents.memory, contents.data.nbytes
            self._parked, self._allocation = contents, None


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
