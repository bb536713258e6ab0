"""A set of bytes, as the stretches that it is made of."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Stretches(NamedTuple):
    """There is at least one. They are in order, and may overlap only if they have one length."""

    starts: np.ndarray
    ends: np.ndarray

    def meets(self, other: "Stretches") -> bool:
        if self.starts[0] >= other.ends[-1] or other.starts[0] >= self.ends[-1]:
            return False
        return bool(self.meet_each(other.starts, other.ends).any())

    def meet_each(self, starts: Any, ends: Any) -> Any:
        """For each of some other stretches, in any order, whether it has a byte of these."""
        nearest = np.searchsorted(self.ends, starts, "right")  # the first to end after its start
        return (nearest < len(self.ends)) & (self.starts.take(nearest, mode="clip") < ends)

    def covers(self, other: "Stretches") -> bool:
        """Whether each of the other's lies within one of these."""
        if np.array_equal(self.starts, other.starts):  # as when a kernel uses all of its view
            return bool((self.ends >= other.ends).all())
        nearest = np.searchsorted(self.starts, other.starts, "right") - 1
        return bool(nearest[0] >= 0 and (self.ends[nearest] >= other.ends).all())


class Marks(NamedTuple):
    """All bytes from `start` to `end`, or some of them. Quick to make."""

    start: int
    end: int
    bits: np.ndarray | None = None  # packed, the lowest first
    pitch: int = 0  # or else `size` bytes of each so many
    size: int = 0

    def stretches(self) -> Stretches:
        if self.pitch:
            starts = np.arange(self.start, self.end, self.pitch)
            return Stretches(starts, starts + self.size)
        if self.bits is None:
            return Stretches(np.array([self.start]), np.array([self.end]))
        flags = np.unpackbits(self.bits, bitorder="little").view(bool)
        turns = self.start + np.flatnonzero(np.diff(flags, prepend=False, append=False))
        return Stretches(turns[::2], turns[1::2])


def union(sets: Sequence[Stretches]) -> Stretches:
    """With neighbours joined."""
    if len(sets) == 1 and (sets[0].starts[1:] > sets[0].ends[:-1]).all():
        return sets[0]
    starts, ends = (np.concatenate(each) for each in zip(*sets, strict=True))
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    is_gap = starts[1:] > reach[:-1]
    return Stretches(starts[np.r_[True, is_gap]], reach[np.r_[is_gap, True]])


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
