"""`cupy.ndarray`: a NumPy array in memory that the emulator shares.

It wraps the NumPy array and is no subclass of it, since programs tell the two apart to decide
where their data lives. Its operators and most of its methods come from `members.py`.
"""

from operator import index
from typing import Any, Self

import numpy as np

from gpulib.adapters import dlpack, installed
from gpulib.adapters.cupy.pointers import BaseMemory, Device, MemoryPointer
from gpulib.adapters.memory import (
    SharedBuffer,
    address_of,
    view_of,
    view_of_interface,
    warn_if_unwritten,
)
from gpulib.runtime.memory import c_strides


class ndarray:
    __module__ = "cupy"
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    _host: np.ndarray
    _buffer: SharedBuffer
    _owner: Any = None  # keeps alive the memory that another library lent
    base: "ndarray | None" = None
    device = Device(0)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """As in NumPy, the array is made here, so that a subclass's `__new__` can return a view."""
        array = super().__new__(cls)
        array._allocate(*args, **kwargs)
        array.__array_finalize__(None)
        return array

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __array_finalize__(self, template: "ndarray | None") -> None:
        """Where a subclass sets the attributes of each new array of its type."""

    def _allocate(
        self,
        shape: Any,
        dtype: Any = float,
        memptr: MemoryPointer | None = None,
        strides: tuple[int, ...] | None = None,
        order: Any = "C",
    ) -> None:
        shape = tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)
        if memptr is None:
            if strides is not None:
                raise ValueError("memptr is required if strides is given.")
            self._host, self._buffer = _owned(np.zeros(shape, dtype, order or "C"))
            self._buffer.poison()
            return
        dtype = np.dtype(dtype)
        if strides is None and order == "F":
            strides = c_strides(shape[::-1], dtype.itemsize)[::-1]
        self._buffer, self._owner = memptr.mem.buffer, memptr
        self._host = view_of(self._buffer, memptr.mem.start + memptr.offset, shape, dtype, strides)

    dtype = property(lambda self: self._host.dtype)
    strides = property(lambda self: self._host.strides)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    flags = property(lambda self: self._host.flags)
    _c_contiguous = property(lambda self: self._host.flags.c_contiguous)
    _f_contiguous = property(lambda self: self._host.flags.f_contiguous)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._host.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._host.shape = shape

    @property
    def _offset(self) -> int:
        return address_of(self._host) - self._buffer.host_address if self.size else 0

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(BaseMemory(self._buffer, owner=self), self._offset)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not installed():  # it came back to a notebook, whose libraries would ask a real driver
            raise TypeError(
                "this array lies in the emulator's memory, which CuPy and other libraries reach "
                "only in a %%isolate cell. Move this code into one, or take the values with .get()."
            )
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self._c_contiguous else self.strides,
            "data": (self.data.ptr if self.size else 0, False),
            "stream": None,
            "version": 3,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.DEVICE

    def __dlpack__(self, **options: Any) -> Any:
        array = self.copy() if options.get("copy") else self  # type: ignore[attr-defined]
        twin = array._host.view(_Twin)
        twin.array = array
        return dlpack.export(twin, array._buffer, **options)

    toDlpack = __dlpack__

    def get(
        self, stream: Any = None, order: Any = "C", out: Any = None, blocking: bool = True
    ) -> np.ndarray:
        """Wait for the launches so far, and copy the array to the host."""
        self._buffer.wait()
        warn_if_unwritten(self._host, str(self.dtype), self._buffer, self)
        if out is None:
            return self._host.copy(order)
        _check_alike(self, out)
        out[...] = self._host
        return out

    def set(self, arr: np.ndarray, stream: Any = None) -> None:
        _check_alike(self, arr)
        self._host[...] = arr

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. Copy it to the host with .get()."
        )

    def __len__(self) -> int:
        return len(self._host)

    def __repr__(self) -> str:
        self._buffer.wait()
        return repr(self._host)

    def __reduce__(self) -> Any:
        return _rebuild, (self._buffer, self._offset, self.shape, self.dtype, self.strides)


class _Twin(np.ndarray):
    """A capsule keeps this alive, and this the device array, whose address then stays valid."""

    array: ndarray


def _rebuild(buffer: SharedBuffer, offset: int, *layout: Any) -> ndarray:
    return view(view_of(buffer, offset, *layout), buffer)


def _check_alike(array: ndarray, host: Any) -> None:
    if not isinstance(host, np.ndarray):
        raise TypeError(f"only a numpy.ndarray can be copied here, and not {type(host)}.")
    if host.dtype != array.dtype:
        raise TypeError(f"the host array is {host.dtype}, and the device array {array.dtype}.")
    if host.shape != array.shape:
        raise ValueError(f"the host array has shape {host.shape}, and the device's {array.shape}.")


def view(host: np.ndarray, buffer: SharedBuffer, base: ndarray | None = None) -> ndarray:
    """The device array for `host`, which lies in `buffer`."""
    array = object.__new__(ndarray)
    array._host, array._buffer, array.base = host, buffer, base
    return array


def view_as(kind: type[ndarray], array: ndarray, template: ndarray) -> ndarray:
    """`array`, which is new, as one of a subclass, with its attributes taken from `template`."""
    if type(array) is kind:
        return array
    result = object.__new__(kind)
    result._host, result._buffer, result.base = array._host, array._buffer, array.base
    result.__array_finalize__(template)
    return result


def new_array(host: np.ndarray) -> ndarray:
    """A device array that takes `host` over, as an allocation of exactly its size."""
    return view(*_owned(host))


def _owned(host: np.ndarray) -> tuple[np.ndarray, SharedBuffer]:
    if host.dtype.hasobject or host.dtype.kind in "SUTmM":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    if not host.dtype.isnative:
        host = host.astype(host.dtype.newbyteorder("="))
    # An array that NumPy allocated for itself is dense, and aligned as the emulator needs.
    if not host.flags.owndata or not host.flags.writeable:
        host = np.array(host, order="K")
    return host, SharedBuffer(host.ravel("K").view(np.uint8))


def from_dlpack(producer: Any, *, device: Any = None, copy: bool | None = None) -> ndarray:
    taken = dlpack.Taken(producer)
    if taken.buffer is None:
        raise BufferError("this DLPack tensor is not on the GPU. Copy it with cupy.asarray().")
    host = np.from_dlpack(taken)  # read-only, so only its layout is used
    if copy:
        return new_array(host.copy())
    offset = address_of(host) - taken.buffer.host_address
    array = view(view_of(taken.buffer, offset, host.shape, host.dtype, host.strides), taken.buffer)
    array._owner = host
    return array


def from_interface(owner: Any) -> ndarray:
    """A view of another library's device array."""
    array = view(*view_of_interface(owner))
    array._owner = owner
    return array
