"""A typed view of a buffer: what a kernel takes as an array."""

from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gpulib.runtime.memory import Buffer


class Strided:
    """A typed view of a buffer. `offset` and `strides` are in bytes, as in NumPy."""

    __slots__ = ("__weakref__", "buffer", "contiguous", "dtype", "offset", "shape", "strides")

    def __init__(
        self,
        buffer: "Buffer",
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
