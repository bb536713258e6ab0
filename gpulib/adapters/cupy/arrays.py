"""`cupy.ndarray`: a NumPy array in memory that the emulator shares.

It wraps the NumPy array and is no subclass of it, since programs tell the two apart to decide
where their data lives. Its operators and most of its methods come from `members.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from math import prod
from typing import Any, Self

import numpy as np

from gpulib.adapters import dlpack, imports, ordering
from gpulib.adapters.cupy import pools
from gpulib.adapters.cupy.pointers import BaseMemory, MemoryPointer
from gpulib.adapters.cupy.streams import LEGACY_STREAM, Device, handle_of
from gpulib.adapters.memory import (
    SharedBuffer,
    address_of,
    emulator,
    view_of,
    view_of_interface,
    warn_if_unwritten,
)
from gpulib.adapters.ordering import Use, uses_at
from gpulib.runtime.memory import c_strides


@dataclass(frozen=True)
class Flags:
    c_contiguous: bool
    f_contiguous: bool
    owndata: bool

    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    forc = property(lambda self: self.f_contiguous or self.c_contiguous)

    def __getitem__(self, name: Any) -> Any:
        return {field.upper(): value for field, value in vars(self).items()}[name]


class _Flags(Flags):
    """As in CuPy, any other flag, such as NumPy's `writeable`, can be set, to no effect.

    A frozen dataclass refuses any attribute, but its subclass only the fields.
    """


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_buffer", "_host", "_owner", "base")  # CuPy's takes no others
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    _host: np.ndarray
    _buffer: SharedBuffer
    _owner: Any  # keeps alive the memory that another library lent
    base: "ndarray | None"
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
        shape, dtype = as_shape(shape), as_dtype(dtype)
        if is_fortran(order) and strides is None:
            strides = c_strides(shape[::-1], dtype.itemsize)[::-1]
        if memptr is None:
            check_dtype(dtype)
            memptr = pools.alloc(prod(shape) * dtype.itemsize)
        elif not isinstance(memptr, MemoryPointer):
            raise TypeError(f"memptr is a MemoryPointer, and not a {type(memptr).__name__}.")
        self._buffer, self._owner, self.base = memptr.mem._buffer, memptr, None
        offset = memptr.mem._start + memptr._offset
        self._host = view_of(self._buffer, offset, shape, dtype, strides)

    dtype = property(lambda self: self._host.dtype)
    strides = property(lambda self: self._host.strides)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    flags = property(lambda self: _Flags(self._c_contiguous, self._f_contiguous, self.base is None))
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
        # It may have come back to a notebook, whose libraries would ask a real driver.
        if not imports.installed():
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
            "stream": handle_of(None) or LEGACY_STREAM,
            "version": 3,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.DEVICE

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("dl_device") not in (None, dlpack.DEVICE, dlpack.HOST):
            raise BufferError("unsupported device requested. It is this GPU, or the CPU.")
        if options.get("copy") and options.get("dl_device") != dlpack.HOST:
            raise BufferError("CuPy takes copy=True only for a copy to the CPU.")
        if options.get("copy") is False and options.get("dl_device") == dlpack.HOST:
            raise ValueError("a device array reaches the CPU only by a copy.")
        return dlpack.export_array(self._host, self._buffer, self, **options)

    toDlpack = __dlpack__

    def get(
        self, stream: Any = None, order: Any = "C", out: Any = None, blocking: bool = True
    ) -> np.ndarray:
        """Wait for the stream's work so far, and copy the array to the host."""
        with self._downloading("get", stream, out, blocking):
            warn_if_unwritten(self._host, str(self.dtype), self._buffer, self)
            if out is None:
                return self._host.copy(order)
            _check_alike(self, out, out)
            out[...] = self._host
        return out

    def set(self, arr: np.ndarray, stream: Any = None) -> None:
        _check_alike(self, arr, self)
        uses = [*_pinned_uses(arr, writes=False), Use(self._buffer, self._host, writes=True)]
        with ordering.order.copying("set", handle_of(stream), uses, waits=False, owner=arr):
            self._host[...] = arr
        self._buffer.mark_written(self._host)

    @contextmanager
    def _downloading(self, name: str, stream: Any, out: Any, blocking: bool) -> Iterator[None]:
        """Tell `ordering`, and raise the fault of an earlier launch."""
        if blocking and not ordering.order.is_following:
            self._buffer.wait()
            yield
            return
        pinned = _pinned_uses(out, writes=True)
        uses, waits = [Use(self._buffer, self._host), *pinned], blocking or not pinned
        with ordering.order.copying(name, handle_of(stream), uses, waits, owner=out):
            emulator().raise_fault()
            yield

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. Copy it to the host with .get()."
        )

    def __len__(self) -> int:
        return len(self._host)

    def __repr__(self) -> str:
        with self._downloading("repr", None, None, blocking=True):
            return repr(self._host)

    def __reduce__(self) -> Any:
        """As CuPy pickles an array, so that either can load what the other wrote."""
        if not imports.installed():  # a notebook that a worker sent this to
            return self._reduce_as_view()
        return import_module("cupy._core.core").array, (self.get(order="A"),)

    def _reduce_as_view(self) -> Any:
        """For a worker: views still share their memory, and what is unwritten stays so."""
        return _rebuild, (self._buffer, self._offset, self.shape, self.dtype, self.strides)


def _rebuild(buffer: SharedBuffer, offset: int, *layout: Any) -> ndarray:
    return view(view_of(buffer, offset, *layout), buffer)


def _pinned_uses(host: Any, writes: bool) -> list[Use]:
    if not (isinstance(host, np.ndarray) and host.flags.c_contiguous and imports.installed()):
        return []
    return uses_at(address_of(host), host.nbytes, writes)


def _check_alike(array: ndarray, host: Any, target: Any) -> None:
    if not isinstance(host, np.ndarray):
        raise TypeError(f"only a numpy.ndarray can be copied here, and not {type(host)}.")
    if host.dtype != array.dtype:
        raise TypeError(f"the host array is {host.dtype}, and the device array {array.dtype}.")
    if host.shape != array.shape:
        raise ValueError(f"the host array has shape {host.shape}, and the device's {array.shape}.")
    if not target.flags.forc:
        raise RuntimeError("a copy between host and device needs a contiguous target.")


def as_shape(shape: Any) -> tuple[int, ...]:
    return np.empty(shape, dtype=[]).shape  # whose elements take no memory


def as_dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, list | dict):
        raise TypeError(f"CuPy takes no {type(dtype).__name__} as a dtype. Pass numpy.dtype(...).")
    return np.dtype(dtype)


def is_fortran(order: str | None) -> bool:
    """For a new array, CuPy takes every order but "C" as Fortran's."""
    letter = (order or "C")[0].upper()
    if letter not in "CFAK":
        raise ValueError(f"order not understood: {order!r}")
    return letter != "C"


def check_dtype(dtype: np.dtype[Any]) -> None:
    is_one_value = dtype.itemsize and not dtype.shape
    if dtype.hasobject or dtype.char in "SUTmMgG" or not (dtype.isnative and is_one_value):
        raise ValueError(f"Unsupported dtype {dtype}")


def view(
    host: np.ndarray, buffer: SharedBuffer, base: ndarray | None = None, owner: Any = None
) -> ndarray:
    """The device array for `host`, which lies in `buffer`."""
    if not host.flags.writeable:  # NumPy's diagonal, for one. Any of CuPy's views can be written.
        offset = address_of(host) - buffer.host_address
        host = view_of(buffer, offset, host.shape, host.dtype, host.strides)
    array = object.__new__(ndarray)
    array._host, array._buffer, array.base, array._owner = host, buffer, base, owner
    return array


def view_as(kind: type[ndarray], array: ndarray, template: ndarray) -> ndarray:
    """`array`, which is new, as one of a subclass, with its attributes taken from `template`."""
    if type(array) is kind:
        return array
    result = object.__new__(kind)
    result._host, result._buffer, result.base = array._host, array._buffer, array.base
    result._owner = array._owner
    result.__array_finalize__(template)
    return result


def new_array(host: np.ndarray) -> ndarray:
    """A device array that takes `host` over, as an allocation of exactly its size."""
    check_dtype(host.dtype)
    # An array that NumPy allocated for itself is dense, and aligned as the emulator needs.
    if not host.flags.owndata or not host.flags.writeable:
        host = np.array(host, order="K")
    buffer = SharedBuffer(host.ravel("K").view(np.uint8))
    if pools.adopt(buffer):
        return view(host, buffer)
    array = ndarray(host.shape, host.dtype, strides=host.strides)
    array._host[...] = host
    array._buffer.mark_written(array._host)
    return array


def from_dlpack(array: Any, *, device: Any = None, copy: bool | None = None) -> ndarray:
    is_capsule = type(array).__name__ == "PyCapsule"
    if not hasattr(array, "__dlpack__") and not is_capsule:
        raise ValueError(f"this {type(array).__name__} has no __dlpack__, and is no capsule.")
    if is_capsule and "used_dltensor" in repr(array):
        raise ValueError("A DLPack tensor object cannot be consumed multiple times.")
    if device is not None:
        raise NotImplementedError("CuPy's from_dlpack() does not support device yet.")
    taken = dlpack.Taken(array.__dlpack__(copy=True) if copy and not is_capsule else array)
    if taken.buffer is None:
        raise TypeError("this DLPack tensor is not on the GPU. Copy it with cupy.asarray().")
    host = taken.as_array()
    return view(host, taken.buffer, owner=host)


def from_interface(owner: Any) -> ndarray:
    """A view of another library's device array."""
    if owner.__cuda_array_interface__.get("mask") is not None:
        raise ValueError("CuPy does not support masked arrays.")
    if stream := owner.__cuda_array_interface__.get("stream"):
        ordering.order.host_waits_for_stream(stream)
    host, buffer = view_of_interface(owner)
    if not host.dtype.isnative:
        raise ValueError("CuPy does not support the big-endian byte order.")
    return view(host, buffer, owner=owner)


def on_device(value: Any) -> ndarray | None:
    """`value` as a CuPy array, if it is any library's device array."""
    if isinstance(value, ndarray):
        return value
    if isinstance(value, int | float | type):
        return None
    if hasattr(value, "__cupy_get_ndarray__"):
        return value.__cupy_get_ndarray__()
    return from_interface(value) if hasattr(value, "__cuda_array_interface__") else None
