"""Other ways to see an array's memory: slices, shapes and orders of axes."""

import operator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulib.array.core import Array
from gpulib.array.dtypes import as_dtype, describe, is_float
from gpulib.array.layout import Axes, Shape, as_axes, as_shape, broadcast_strides, merge_axes
from gpulib.array.operands import require_array
from gpulib.array.tape import follows, recorded


@recorded
def subscript(x: Array, index: Any, /) -> Array:
    """The view `x[index]`, for integers, slices, None and `...`."""
    items = index if isinstance(index, tuple) else (index,)
    ellipses = sum(item is ... for item in items)
    unnamed = x.ndim - sum(item is not None for item in items) + ellipses
    if ellipses > 1:
        raise IndexError("an index can hold only one `...`.")
    if unnamed < 0:
        raise IndexError(f"{x.ndim - unnamed} indices are too many for the shape {x.shape}.")
    shape: list[int] = []
    strides: list[int] = []
    offset, axis = x.offset, 0
    for item in items if ellipses else (*items, ...):
        if item is None:
            shape.append(1)
            strides.append(0)
        elif item is ...:
            shape += x.shape[axis : axis + unnamed]
            strides += x.strides[axis : axis + unnamed]
            axis += unnamed
        elif isinstance(item, slice):
            picked = range(x.shape[axis])[item]
            shape.append(len(picked))
            strides.append(x.strides[axis] * (picked.step if len(picked) > 1 else 1))
            offset += x.strides[axis] * (picked.start if picked else 0)
            axis += 1
        else:
            offset += x.strides[axis] * _position(item, axis, x.shape[axis])
            axis += 1
    return Array(x.buffer, tuple(shape), x.dtype, tuple(strides), 0 if 0 in shape else offset)


def _position(item: Any, axis: int, length: int) -> int:
    try:
        position = None if isinstance(item, bool | np.bool_) else operator.index(item)
    except TypeError:
        position = None
    if position is None:
        raise IndexError(
            "an index is an integer, a slice, None, `...`, or an array of integers or booleans "
            f"with at least one axis, not {type(item).__name__}."
        )
    check_position(position, axis, length)
    return position % length


def check_position(position: int, axis: int, length: int) -> None:
    if not -length <= position < length:
        raise IndexError(f"index {position} is outside axis {axis}, whose length is {length}.")


@recorded
def reshape(x: Array, /, shape: Any) -> Array:
    """The same elements in C order: a view where the strides allow one. One length may be -1."""
    size, asked = require_array("reshape", x).size, as_shape(shape)
    shape = asked
    if asked.count(-1) == 1 and (known := -prod(asked)) > 0:
        shape = tuple(size // known if length == -1 else length for length in asked)
    if prod(shape) != size or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {x.shape} has {size} elements, which {asked} has not.")
    if x.contiguous:
        return Array(x.buffer, shape, x.dtype, None, x.offset)
    strides = _reshaped_strides(x, shape)
    if strides is None:
        return Array(x.copy().buffer, shape, x.dtype)
    return Array(x.buffer, shape, x.dtype, strides, x.offset)


def _reshaped_strides(x: Array, shape: Shape) -> Shape | None:
    """Strides for `shape`, if each of its axes falls within one evenly spaced run of `x`."""
    runs = iter(merge_axes(x.shape, x.strides))
    left, stride, strides = 1, 0, []
    for length in reversed(shape):
        if left == 1 and length > 1:
            left, (stride,) = next(runs)
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(strides))


@recorded
def transpose(x: Array, /, axes: Axes = None) -> Array:
    """A view with the axes in the given order, or reversed."""
    require_array("transpose", x)
    if axes is None:
        return Array(x.buffer, x.shape[::-1], x.dtype, x.strides[::-1], x.offset)
    order = as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"transpose(): {axes} must name each axis of the shape {x.shape} once.")
    shape, strides = (tuple(each[axis] for axis in order) for each in (x.shape, x.strides))
    return Array(x.buffer, shape, x.dtype, strides, x.offset)


@recorded
def broadcast_to(x: Array, /, shape: Any) -> Array:
    """A view that repeats `x` to fill `shape`. It cannot be written."""
    require_array("broadcast_to", x)
    shape = as_lengths(shape)
    return Array(x.buffer, shape, x.dtype, broadcast_strides(x.shape, x.strides, shape), x.offset)


def view(x: Array, dtype: DTypeLike | None = None) -> Array:
    """The same bytes as elements of `dtype`. If those have another size, the last axis changes."""
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    if dtype == x.dtype:
        return subscript(x, ...)
    if is_float(dtype) and follows(x):
        raise TypeError("value_and_grad cannot follow view() to another type. Use astype().")
    if dtype.itemsize == x.itemsize:
        return Array(x.buffer, x.shape, dtype, x.strides, x.offset)
    refusal = f"view(): a {describe(x)} array cannot be seen as {dtype}"
    if not x.shape or (x.size and x.shape[-1] > 1 and x.strides[-1] != x.itemsize):
        raise ValueError(f"{refusal}: that needs a last axis whose elements are neighbours.")
    length, rest = divmod(x.shape[-1] * x.itemsize, dtype.itemsize)
    if rest:
        raise ValueError(f"{refusal}: its last axis holds no whole number of them.")
    if any(nbytes % dtype.itemsize for nbytes in (x.ptr, *x.strides[:-1])):
        raise ValueError(f"{refusal}: they would be misaligned. Take a copy() first.")
    shape, strides = (*x.shape[:-1], length), (*x.strides[:-1], dtype.itemsize)
    return Array(x.buffer, shape, dtype, strides, x.offset)


def as_lengths(shape: Any) -> Shape:
    lengths = as_shape(shape)
    if min(lengths, default=0) < 0:
        raise ValueError(f"the shape {lengths} has a negative length.")
    return lengths


def ravel(x: Array) -> Array:
    """The elements along one axis, one after another in memory."""
    return reshape(x if require_array("ravel", x).contiguous else x.copy(), x.size)


def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    """A view with two axes exchanged."""
    order = list(range(require_array("swapaxes", x).ndim))
    (first,), (second,) = as_axes(axis1, x.ndim), as_axes(axis2, x.ndim)
    order[first], order[second] = second, first
    return transpose(x, order)


def expand_dims(x: Array, axis: Any) -> Array:
    """A view with new axes of length 1 at the given places."""
    ndim = require_array("expand_dims", x).ndim + len(as_shape(axis))
    added = as_axes(axis, ndim)
    return x[tuple(None if n in added else slice(None) for n in range(ndim))]


def squeeze(x: Array, axis: Axes = None) -> Array:
    """A view without the given axes of length 1, or without all of them."""
    axes = as_axes(axis, require_array("squeeze", x).ndim)
    if axis is not None and any(x.shape[n] != 1 for n in axes):
        raise ValueError(f"squeeze(): axis {axis} of the shape {x.shape} is not of length 1.")
    return reshape(x, [length for n, length in enumerate(x.shape) if length != 1 or n not in axes])
