"""What a launch on a GPU has used, as far as its memory before and after it tells.

What it changed, it has surely written. What it read cannot be seen. A user's kernel is taken to
read some part of each array that it got, and an elementwise one of CuPy's the first element. Any
other pointer is a guess, since a library's parameters may hold stale ones in their padding.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np

from gpulib.adapters.ordering.uses import GpuUse, Layout
from gpulib.runtime.launch import ArrayArgument

_LARGEST = 256 << 20  # bytes that are compared for one pointer
_UFUNC = re.compile(r"cupy_\w+__\w*?(\d*)")  # as in cupy_add__int8_int8_int8

Read = Callable[[int, int], np.ndarray]  # gives the bytes at an address


class Watched:
    """One pointer of a launch. Without `read` nothing is compared."""

    def __init__(self, use: GpuUse, end: int, itemsize: int, read: Read | None) -> None:
        self._use, self._itemsize, self._read = use, itemsize, read
        self._start = use.place.bounds()[0]
        self._size = min(end - self._start, _LARGEST) // itemsize * itemsize
        self._before = read(self._start, self._size) if read else None

    @classmethod
    def of_array(
        cls, array: ArrayArgument, span: tuple[int, int], is_atomic: bool, read: Read | None
    ) -> "Watched":
        place = Layout.of_bytes(array.address, int(np.prod(array.shape)) * array.itemsize)
        if array.strides:
            place = Layout(array.address, tuple(array.shape), tuple(array.strides), array.itemsize)
        name = None if array.name.startswith("argument ") else array.name
        use = GpuUse(span[0], place, is_partial=True, is_atomic=is_atomic, argument=name)
        return cls(use, place.bounds()[1], array.itemsize, read)

    @classmethod
    def of_pointer(
        cls, address: int, span: tuple[int, int], kernel: str, read: Read | None
    ) -> "Watched":
        ufunc = _UFUNC.fullmatch(kernel)
        itemsize = int(ufunc[1] or 8) // 8 if ufunc else 4  # of its output, which comes last
        use = GpuUse(span[0], Layout.of_bytes(address, 1), is_guess=not ufunc)
        return cls(use, span[1], itemsize, read)

    def uses(self, was_alone: bool) -> Iterator[GpuUse]:
        """Once the launch has ended. Unless it ran alone, a change may be another's."""
        use, size = self._use, self._itemsize
        if self._read is None or not was_alone:
            yield from (use, use._replace(writes=True, is_guess=True))
            return
        changed = (self._read(self._start, self._size) != self._before).reshape(-1, size).any(1)
        if not changed.any():
            yield use
            return
        # An element may get the value that it had, so only an unbroken run of changes is sure.
        first, end = int(changed.argmax()), len(changed) - int(changed[::-1].argmax())
        length = int(changed[first:end].argmin()) or end - first
        run = Layout.of_bytes(self._start + first * size, length * size)
        hull = Layout.of_bytes(self._start + first * size, (end - first) * size)
        yield use._replace(place=run, writes=True, is_partial=False, is_guess=False)
        if hull != run:
            yield use._replace(place=hull, writes=True, is_partial=True, is_guess=False)
        yield use._replace(is_guess=True)
