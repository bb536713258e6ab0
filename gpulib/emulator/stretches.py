"""A set of bytes, as the stretches that it is made of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Stretches(NamedTuple):
    """There is at least one. They are in order, and may overlap only if they have one length."""

    starts: np.ndarray
    ends: np.ndarray

    def meets(self, other: "Stretches") -> bool:
        if self.starts[0] >= other.ends[-1] or other.starts[0] >= self.ends[-1]:
            return False
        # For each of the other's, the first of these that ends after its start.
        nearest = np.searchsorted(self.ends, other.starts, "right")
        exists = nearest < len(self.ends)
        return bool((self.starts[nearest[exists]] < other.ends[exists]).any())

    def covers(self, other: "Stretches") -> bool:
        """Whether each of the other's lies within one of these."""
        nearest = np.searchsorted(self.starts, other.starts, "right") - 1
        return bool(nearest[0] >= 0 and (self.ends[nearest] >= other.ends).all())


class Marks(NamedTuple):
    """All bytes from `start` to `end`, or those of them that have a bit. Quick to make."""

    start: int
    end: int
    bits: np.ndarray | None = None  # packed

    def stretches(self) -> Stretches:
        if self.bits is None:
            return Stretches(np.array([self.start]), np.array([self.end]))
        flags = np.unpackbits(self.bits).view(bool)
        turns = self.start + np.flatnonzero(np.diff(flags, prepend=False, append=False))
        return Stretches(turns[::2], turns[1::2])


def stretches_of(
    address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> Stretches:
    """The bytes of a view that has elements. `address` is that of its first."""
    axes = [(stride, size) for stride, size in zip(strides, shape, strict=True) if stride]
    lowest = address + sum(stride * (size - 1) for stride, size in axes if stride < 0)
    starts, length = np.array([lowest]), itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in axes):
        if len(starts) == 1 and stride <= length:  # this axis leaves no gap
            length += stride * (size - 1)
        else:
            starts = np.add.outer(stride * np.arange(size), starts).ravel()
    starts.sort(kind="stable")  # quick where they are in order, as they nearly always are
    return Stretches(starts, starts + length)
