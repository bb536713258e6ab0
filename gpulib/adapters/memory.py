"""Memory that NumPy or PyTorch works on directly, and that kernels reach through the emulator.

Each allocation has two addresses: its host address, and one in the emulator, which is the one that
programs and kernels see. The bytes are the same, so nothing is copied for a launch.

The emulator sees what kernels write, but not what NumPy or PyTorch does. So an adapter tells the
buffer what each of its library's operations did. A `view` is a NumPy array over part of
`buffer.host`, with any strides. Only its layout counts, so a void type of the right size will do.

    x = empty(4)    x_buffer.mark_unwritten()
    x[:2] = 1       x_buffer.mark_written(x[:2])
    y[:] = x        y_buffer.carry(y, x_buffer, x)              a copy is no use of the values
    y[:] = x[at]    y_buffer.mark_written(y, x_buffer.written_elements(x)[at])
    x.sum()         warn_if_unwritten(x, "float32", x_buffer, array, "was read by `sum`")

An operation whose buffers are all `all_written` has nothing to tell.
"""

import ctypes
import mmap
from functools import cache
from traceback import walk_stack
from typing import Any
from weakref import WeakValueDictionary, finalize

import numpy as np

from gpulib.array.exchange import Borrowed
from gpulib.emulator.memory import Region
from gpulib.emulator.values import address_of
from gpulib.faults import BackendError, Line
from gpulib.runtime.backend import get_backend, opened_backend
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.lines import Site, is_users, locate, user_site
from gpulib.runtime.memory import Buffer
from gpulib.runtime.unwritten import POISON, TO_THE_HOST, warn_unwritten

# New memory is filled with NaN, since zeros would pass for a result. Past this size it is left
# untouched, and so costs no memory until it is used. What counts as written does not depend on it.
MAX_POISONED_BYTES = 256 << 20

_adopted: "WeakValueDictionary[int, SharedBuffer]" = WeakValueDictionary()  # by emulator address


@cache
def emulator() -> CpuBackend:
    """The back end that the adapters run on."""
    backend = get_backend()
    if not isinstance(backend, CpuBackend):
        raise BackendError(
            "this array or kernel belongs to the emulator, and this process uses the GPU. "
            "Copy an array through NumPy, with get()."
        )
    return backend


class SharedBuffer(Buffer):
    """An allocation whose bytes are `host`. It enters the emulator when its address is needed."""

    __slots__ = (
        "__weakref__",
        "_is_borrowed",
        "_origin",
        "_region",
        "host",
        "host_address",
        "made",
        "pool",
    )

    def __init__(self, host: np.ndarray, allocation: Any = None) -> None:
        """`allocation` is given for memory that the emulator has already, and keeps it alive."""
        self.host, self.nbytes, self.memory = host, host.size, "device"
        self.host_address = address_of(host)
        self._allocation, self._parked = allocation, None
        self._is_borrowed = allocation is not None
        self.pool: tuple[object, int] | None = None  # that it goes back to, and for which stream
        self.made: tuple[Site | None, int] | None = None  # see `allocations.stamp`
        self._origin: Site | Line | None = None
        # Says which bytes are written. Once there is an address, it is the emulator's own.
        self._region: Region | None = None
        if allocation is not None:
            self._region = emulator().device.heap.find(allocation.ptr)
            self._origin = emulator().origins.get(allocation.ptr)

    @property
    def identity(self) -> object:
        """The same for each buffer over one allocation, and gone when that is."""
        return self._region if self._is_borrowed and self._region else self

    @property
    def is_pinned(self) -> bool:
        return self._region is not None and self._region.space == "host"

    @property
    def ptr(self) -> int:
        if self._allocation is None:
            if not self.nbytes:
                return 0
            self._allocation = emulator().adopt(self.host_address, self.nbytes)
            _adopted[self._allocation.ptr] = self
            emulator().origins[self._allocation.ptr] = self._origin
            region = emulator().device.heap.find(self._allocation.ptr)
            assert region is not None
            region.written = self._region.written if self._region else None
            self._region = region
        return self._allocation.ptr

    @property
    def origin(self) -> Line | None:
        return self._origin if isinstance(self._origin, Line) else locate(self._origin)

    @property
    def all_written(self) -> bool:
        """A quick test. It may stay false for a while after the last byte has been written."""
        if self._region is not None:
            self._region.settle()
        return self._region is None or self._region.written is None

    def mark_unwritten(self) -> None:
        """This is new memory, as from `empty()`, which the user's current line asked for."""
        if self.nbytes <= MAX_POISONED_BYTES:
            whole = self.nbytes // 4 * 4
            self.host[:whole].view(np.uint32)[:] = POISON
            self.host[whole:] = 0x7F
        self._origin = user_site()
        if self._allocation is not None:
            emulator().origins[self.ptr] = self._origin
        self._tracked().forget()

    def mark_written(self, view: np.ndarray | None = None, written: Any = True) -> None:
        """The elements of `view`, or all bytes, now have values.

        `written` may be an array of bools that broadcasts to `view`. Where it is false, an element
        becomes unwritten.
        """
        view = self.host if view is None else view
        if not np.all(written):
            self._set_marks(view, np.expand_dims(written, -1) * np.uint8(255))
        elif not self.all_written:
            if view.nbytes == self.nbytes and view.flags.forc:
                self._tracked().written = None
            else:
                self._set_marks(view, 255)

    def carry(self, view: np.ndarray, source: "SharedBuffer", source_view: np.ndarray) -> None:
        """`source_view` was copied to `view`, perhaps with broadcasting or a cast."""
        if source.all_written:
            self.mark_written(view)
            return
        self.inherit_origin(source)
        if view.itemsize != source_view.itemsize:
            self.mark_written(view, source.written_elements(source_view))
        elif view.size:
            self._set_marks(view, source._marks(source_view))

    def inherit_origin(self, source: "SharedBuffer") -> None:
        """What is unwritten here came from `source`, so a warning names the line that made that."""
        self._origin = self._origin or source._origin

    def written_elements(self, view: np.ndarray) -> np.ndarray:
        """For each element of `view`, whether it has a value. Do not change the result."""
        if self.all_written or not view.size or self._marks(view).all():
            return np.broadcast_to(True, view.shape)
        marks = self._marks(view)
        # A struct's padding need never be written.
        return np.asarray(marks.any(axis=-1) if view.dtype.fields else marks.all(axis=-1))

    def written(self, offset: int, nbytes: int) -> np.ndarray | None:
        written = self.written_elements(self.host[offset : offset + nbytes])
        return None if self.all_written or written.all() else written

    def _tracked(self) -> Region:
        if self._region is None:
            self._region = Region.over(self.host_address, self.nbytes)
        return self._region

    def _marks(self, view: np.ndarray) -> np.ndarray:
        """The part of `Region.written` that lies as `view` does, with a last axis of bytes."""
        offset = address_of(view) - self.host_address
        shape, strides = (*view.shape, view.itemsize), (*view.strides, 1)
        return np.ndarray(shape, np.uint8, self._tracked().shadow(), offset, strides)

    def _set_marks(self, view: np.ndarray, marks: Any) -> None:
        if view.size:
            self._marks(view)[...] = marks
            self._tracked().stored += view.nbytes

    def wait(self) -> None:
        """Raise the fault of an earlier launch, as any copy to the host does."""
        if backend := opened_backend():
            backend.synchronize()

    def write(self, data: np.ndarray, offset: int = 0) -> None:
        given = np.ascontiguousarray(data).reshape(-1).view("u1")
        self.host[offset : offset + given.size] = given
        self.mark_written(self.host[offset : offset + given.size])

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        self.wait()
        return self.host[offset : offset + nbytes].copy()

    def __getstate__(self) -> Any:
        return self.read(0, self.nbytes), self.written(0, self.nbytes), self.origin

    def __setstate__(self, state: Any) -> None:
        data, written, origin = state
        if hasattr(self, "host"):
            self.write(data)
        else:
            SharedBuffer.__init__(self, data.copy())
        self._origin = origin
        if written is not None:
            self.mark_written(self.host, written)


def buffer_at(address: int, owner: Any = None) -> SharedBuffer:
    """The allocation that an emulator address lies in. `owner` keeps another's memory alive."""
    region = emulator().device.heap.find(address)
    if region is None or not region.base <= address <= region.base + region.size:
        raise ValueError(f"{address:#x} is not the address of device memory, or that was freed.")
    if region.base in _adopted:
        return _adopted[region.base]
    return SharedBuffer(region.data[0, : region.size], Borrowed(region.base, owner))


def pinned_at(host_address: int) -> SharedBuffer | None:
    """The pinned allocation that a host address lies in."""
    region = emulator().device.heap.find(host_address)
    return buffer_at(host_address) if region and region.space == "host" else None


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


def new_memory(nbytes: int) -> SharedBuffer:
    """Device memory that nothing has written."""
    buffer = SharedBuffer(np.zeros(nbytes, np.uint8))
    buffer.mark_unwritten()
    return buffer


def new_pinned(nbytes: int) -> np.ndarray:
    """Host memory that kernels reach at the same address, for as long as the array lives."""
    # Memory after its end stays unused, so that an overrun cannot land in the next allocation.
    pages = mmap.mmap(-1, 2 * nbytes + mmap.PAGESIZE, mmap.MAP_PRIVATE)
    host = np.frombuffer(pages, np.uint8, nbytes)
    if nbytes:
        device = emulator().device
        device.register_host(address_of(host), nbytes)
        finalize(host, device.unregister_host, address_of(host)).atexit = False
    return host


def copy_bytes(to: Any, source: Any, nbytes: int) -> None:
    """As `cudaMemcpy`: either address may be the host's or the device's. It waits."""
    emulator().synchronize()
    move_bytes(to, source, nbytes)


def move_bytes(to: Any, source: Any, nbytes: int) -> None:
    target, target_buffer = _memory_at(to, nbytes)
    data, source_buffer = _memory_at(source, nbytes)
    target[:] = data
    target_buffer.carry(target, source_buffer, data)


def set_bytes(address: Any, value: int, nbytes: int) -> None:
    target, buffer = _memory_at(address, nbytes)
    target[:] = value & 0xFF
    buffer.mark_written(target)


def bytes_at(host_address: int, nbytes: int) -> np.ndarray:
    """Host memory as an array, which does not keep it alive."""
    if not nbytes:
        return np.empty(0, np.uint8)
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(host_address))


def address_in(pointer: Any) -> int:
    return (pointer.value or 0) if isinstance(pointer, ctypes.c_void_p) else int(pointer)


def _memory_at(pointer: Any, nbytes: int) -> tuple[np.ndarray, SharedBuffer]:
    """The bytes at a host or device address, for a copy. A device address is checked."""
    address = address_in(pointer)
    if not nbytes or not emulator().reaches(address):
        host = bytes_at(address, nbytes)
        return host, SharedBuffer(host)
    buffer = buffer_at(address)
    start = address - buffer.ptr
    if start + nbytes > buffer.nbytes:
        raise ValueError(
            f"a copy of {nbytes:,} bytes, from byte {start:,} on, passes the end of an "
            f"allocation of {buffer.nbytes:,} bytes."
        )
    return buffer.host[start : start + nbytes], buffer


def warn_if_unwritten(
    view: np.ndarray, dtype: str, buffer: SharedBuffer, array: Any, use: str = TO_THE_HOST
) -> None:
    """Warn if a library uses the elements of `view`, and nothing wrote some of them.

    `array` is the object that the user knows it as, and `use` is like "was read by `sum`".
    """
    if buffer.all_written or emulator().has_faulted:  # a kernel that faulted left its output so
        return
    written = buffer.written_elements(view)
    if not written.all():
        warn_unwritten(~written, dtype, buffer.origin, _variable_holding(array), use=use)


def _variable_holding(array: Any) -> str | None:
    for frame, _ in walk_stack(None):
        if is_users(frame.f_code.co_filename):
            names = (name for name, value in frame.f_locals.items() if value is array)
            return next(names, None)
    return None
