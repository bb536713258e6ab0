"""Memory that NumPy or PyTorch works on directly, and that kernels reach through the emulator.

Each allocation has two addresses: its host address, and one in the emulator, which is the one that
programs and kernels see. The bytes are the same, so nothing is copied for a launch.

The emulator cannot see what NumPy writes. So `empty()` fills its memory with a poison word, and
before each launch the words that have changed are marked as written. For example:

    x = cp.empty(4, "float32")    # poison, poison, poison, poison
    x[:2] = 1                     # 1, 1, poison, poison: a kernel may now read the first two
"""

import ctypes
from contextlib import ExitStack
from functools import cache
from traceback import walk_stack
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from gpulib.faults import BackendError, Line
from gpulib.runtime.backend import get_backend, opened_backend
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.launch import Launch, LaunchHook, hooked
from gpulib.runtime.lines import is_users, locate, user_site
from gpulib.runtime.memory import Buffer
from gpulib.runtime.unwritten import POISON, warn_unwritten

# Past this, `empty()` stays untouched zeros, which cost no memory until they are used.
MAX_POISONED_BYTES = 256 << 20

_adopted: "WeakValueDictionary[int, SharedBuffer]" = WeakValueDictionary()  # by emulator address
_partly_unwritten: "WeakSet[SharedBuffer]" = WeakSet()
_for_life = ExitStack()


@cache
def emulator() -> CpuBackend:
    """The back end that the adapters run on."""
    backend = get_backend()
    if not isinstance(backend, CpuBackend):
        raise BackendError(
            "this array or kernel belongs to the emulator, and this process uses the GPU. "
            "Copy an array through NumPy, with get()."
        )
    _for_life.enter_context(hooked(_MarkHostWrites()))
    return backend


class SharedBuffer(Buffer):
    """An allocation whose bytes are `host`. It enters the emulator when its address is needed."""

    __slots__ = ("__weakref__", "_origin", "host")

    def __init__(self, host: np.ndarray, allocation: Any = None) -> None:
        """`allocation` is given for memory that the emulator has already, and keeps it alive."""
        self.host, self.nbytes, self.memory = host, host.size, "device"
        self._allocation, self._parked = allocation, None
        self._origin: Line | None = None

    @property
    def host_address(self) -> int:
        return address_of(self.host)

    @property
    def ptr(self) -> int:
        if self._allocation is None:
            if not self.nbytes:
                return 0
            self._allocation = emulator().adopt(self.host_address, self.nbytes)
            _adopted[self._allocation.ptr] = self
            emulator().origins[self._allocation.ptr] = self._origin
            self.mark_written()
        return self._allocation.ptr

    @property
    def origin(self) -> Line | None:
        return self._origin

    def poison(self) -> None:
        """Make this memory count as unwritten."""
        if self.nbytes <= MAX_POISONED_BYTES:
            _words(self.host)[:] = POISON
            self._origin = locate(user_site())

    def has_poison(self) -> bool:
        return self.nbytes <= MAX_POISONED_BYTES and bool((_words(self.host) == POISON).any())

    def written(self, offset: int, nbytes: int) -> np.ndarray | None:
        if not self.has_poison():
            return None
        has_value = (_words(self.host) != POISON).repeat(4)
        written = np.ones(self.nbytes, bool)
        written[: has_value.size] = has_value
        return written[offset : offset + nbytes]

    def mark_written(self) -> None:
        """Tell the emulator that all is written but the words that hold the poison."""
        written = self.written(0, self.nbytes)
        emulator().device.mark(self.ptr, self.nbytes, written)
        if written is None:
            _partly_unwritten.discard(self)
        else:
            _partly_unwritten.add(self)

    def wait(self) -> None:
        """Raise the fault of an earlier launch, as any copy to the host does."""
        if backend := opened_backend():
            backend.synchronize()

    def write(self, data: np.ndarray, offset: int = 0) -> None:
        given = np.ascontiguousarray(data).reshape(-1).view("u1")
        self.host[offset : offset + given.size] = given

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        self.wait()
        return self.host[offset : offset + nbytes].copy()

    def __getstate__(self) -> Any:
        return self.read(0, self.nbytes), self._origin  # the poison says what is unwritten

    def __setstate__(self, state: Any) -> None:
        data, origin = state
        if hasattr(self, "host"):
            self.write(data)
        else:
            SharedBuffer.__init__(self, data.copy())
        self._origin = origin


class _MarkHostWrites(LaunchHook):
    """A kernel may reach an allocation through a table of pointers, so all are looked at."""

    def before(self, launch: Launch) -> None:
        for buffer in list(_partly_unwritten):
            buffer.mark_written()


class _Borrowed:
    def __init__(self, ptr: int, owner: Any) -> None:
        self.ptr, self.owner = ptr, owner


def unwritten_buffer(nbytes: int) -> SharedBuffer:
    buffer = SharedBuffer(np.zeros(nbytes, np.uint8))
    buffer.poison()
    return buffer


def buffer_at(address: int, owner: Any = None) -> SharedBuffer:
    """The allocation that an emulator address lies in. `owner` keeps another's memory alive."""
    region = emulator().device.heap.find(address)
    if region is None or not region.base <= address <= region.base + region.size:
        raise ValueError(f"{address:#x} is not the address of device memory, or that was freed.")
    if region.base in _adopted:
        return _adopted[region.base]
    host = emulator().device.view(region.base, region.size)
    return SharedBuffer(host, _Borrowed(region.base, owner))


def view_of(
    buffer: SharedBuffer,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    strides: tuple[int, ...] | None = None,
) -> np.ndarray:
    """A NumPy array over part of a buffer. NumPy refuses one that would reach outside it."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, buffer.host, offset, strides)


def view_of_interface(array: Any) -> tuple[np.ndarray, SharedBuffer]:
    """A NumPy array over any library's device array, which the caller must keep alive."""
    interface = array.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V" and interface.get("descr"):
        dtype = np.dtype(interface["descr"])
    if 0 in shape:
        return np.empty(shape, dtype), SharedBuffer(np.empty(0, np.uint8))
    address, _ = interface["data"]
    buffer = buffer_at(address, array)
    return view_of(buffer, address - buffer.ptr, shape, dtype, interface.get("strides")), buffer


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def copy_bytes(to: Any, source: Any, nbytes: int, *ignored: Any) -> None:
    """As `cudaMemcpy`: either address may be the host's or the device's. It waits."""
    emulator().synchronize()
    _memory_at(to, nbytes)[:] = _memory_at(source, nbytes)


def set_bytes(address: Any, value: int, nbytes: int, *ignored: Any) -> None:
    _memory_at(address, nbytes)[:] = value & 0xFF


def bytes_at(host_address: int, nbytes: int) -> np.ndarray:
    """Host memory as an array, which does not keep it alive."""
    if not nbytes:
        return np.empty(0, np.uint8)
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(host_address))


def _memory_at(pointer: Any, nbytes: int) -> np.ndarray:
    """The bytes at a host or device address, for a copy. A device address is checked."""
    address = (pointer.value or 0) if isinstance(pointer, ctypes.c_void_p) else int(pointer)
    if not nbytes or not emulator().reaches(address):
        return bytes_at(address, nbytes)
    buffer = buffer_at(address)
    start = address - buffer.ptr
    if start + nbytes > buffer.nbytes:
        raise ValueError(
            f"a copy of {nbytes:,} bytes, from byte {start:,} on, passes the end of an "
            f"allocation of {buffer.nbytes:,} bytes."
        )
    return buffer.host[start : start + nbytes]


def warn_if_unwritten(data: np.ndarray, dtype: str, buffer: SharedBuffer, array: Any) -> None:
    """Warn if `data`, which lies in `buffer` and is on its way to the host, holds the poison.

    `array` is the object that the user knows it as.
    """
    if not data.size or not buffer.has_poison():
        return
    offset = address_of(data) - buffer.host_address
    missing = ~np.ndarray(data.shape, bool, buffer.written(0, buffer.nbytes), offset, data.strides)
    if missing.any():
        warn_unwritten(missing, dtype, buffer.origin, _variable_holding(array))


def _variable_holding(array: Any) -> str | None:
    for frame, _ in walk_stack(None):
        if is_users(frame.f_code.co_filename):
            names = (name for name, value in frame.f_locals.items() if value is array)
            return next(names, None)
    return None


def _words(data: np.ndarray) -> np.ndarray:
    """Whole 4-byte words. Up to three last bytes are left out, and count as written."""
    return data[: data.size // 4 * 4].view(np.uint32)
