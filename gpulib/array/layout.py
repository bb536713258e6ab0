"""Arithmetic on shapes and strides, and the Layout struct of layout.cuh."""

import operator
import struct
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None

THREADS = 256  # in a block: enough to hide latency, and several blocks fit on a multiprocessor
VECTOR_BYTES = 16  # the widest load that a thread can make
VECTOR_FROM = 2**15  # below this many elements, a vector kernel would not repay its compile


class StridedRun(NamedTuple):
    """An axis that several arrays share, or neighbouring axes that were merged into one."""

    length: int
    strides: tuple[int, ...]  # each array's, in bytes


def as_shape(shape: Any) -> Shape:
    """A length, or a sequence of them, as a tuple of Python integers."""
    try:
        return tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    except TypeError:
        raise TypeError(f"a shape is an integer or a tuple of integers, not {shape!r}.") from None


def as_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """The axes that `axis` names, counted from zero. None names them all."""
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    try:
        return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)
    except TypeError:
        raise TypeError(f"an axis is an integer or a tuple of integers, not {axis!r}.") from None


def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides with which an array of `shape` repeats to fill `target`."""
    added = len(target) - len(shape)
    if added < 0 or any(n not in (1, m) for n, m in zip(shape, target[added:], strict=True)):
        raise ValueError(f"an array of shape {shape} does not broadcast to {target}.")
    return (0,) * added + tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True))


def check_writable(shape: Shape, strides: Shape) -> None:
    if 0 not in shape and any(n > 1 and not step for n, step in zip(shape, strides, strict=True)):
        raise ValueError("a broadcast view repeats its elements, and cannot be written. Copy it.")


def span(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The range of bytes that a view touches, counted from its first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + itemsize


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[StridedRun]:
    """The fewest axes that visit the same elements in the same order, fastest first.

    A dense float32[4, 5, 6] is one run of 120 with stride 4. Its slice [:, :, :3] is a run of 3
    with stride 4 inside a run of 20 with stride 24.
    """
    runs: list[StridedRun] = []
    for axis in reversed(range(len(shape))):
        steps = tuple(each[axis] for each in strides)
        if runs and steps == tuple(step * runs[-1].length for step in runs[-1].strides):
            runs[-1] = StridedRun(runs[-1].length * shape[axis], runs[-1].strides)
        elif shape[axis] != 1:
            runs.append(StridedRun(shape[axis], steps))
    return runs or [StridedRun(1, (0,) * len(strides))]


def in_vectors(runs: list[StridedRun], vector: int) -> list[StridedRun]:
    """The same axes, with the fastest counted in steps of `vector` elements."""
    (length, steps), *slower = runs
    return [StridedRun(length // vector, tuple(step * vector for step in steps)), *slower]


def capacity(runs: list[StridedRun]) -> int:
    """The RANK of a Layout for these axes. Most ranks share one, and so one compiled kernel."""
    return max(4, len(runs))


def pack_layout(runs: list[StridedRun], rank: int) -> bytes:
    numbers = [prod(length for length, _ in runs), len(runs)]
    for length, steps in runs:
        numbers += [length, *steps]
    unused = (rank - len(runs)) * (1 + len(runs[0].strides))
    return struct.pack(f"{len(numbers)}q{8 * unused}x", *numbers)


def index_type(size: int) -> str:
    """The C type for a flat index into `size` elements, with room to step past the end."""
    return "u32" if size < 2**31 else "u64"


def power_of_two(least: int) -> int:
    """The smallest power of two that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()


def ceil_div(count: int, each: int) -> int:
    return -(-count // each)
