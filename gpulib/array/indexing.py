"""Indices that hold masks or arrays of positions. They pick a copy, and not a view."""

from typing import Any, NamedTuple

import numpy as np

from gpulib.array import tape
from gpulib.array.core import Array, allocate
from gpulib.array.creation import arange, asarray, assign, empty, zeros
from gpulib.array.dtypes import C_NAMES, is_float, wide
from gpulib.array.elementwise import Elementwise
from gpulib.array.layout import check_writable
from gpulib.array.templates import for_each
from gpulib.array.ufuncs import where
from gpulib.array.views import broadcast_to, check_position, subscript

INT64 = np.dtype("int64")

_advance = Elementwise("advance", "a + (b < 0 ? b + c : b) * d", lambda *_: [INT64] * 5)


class Places(NamedTuple):
    """What an index picks: each element lies `offsets` bytes after that of `starts`."""

    starts: Array
    offsets: Array


def get_items(x: Array, index: Any) -> Array:
    """`x[index]`."""
    items = index if isinstance(index, tuple) else (index,)
    if not any(map(_picks, items)):
        return subscript(x, index)
    # The gradient needs the positions as they are now, so it gets a copy.
    return gather(x, tuple(_as_positions(item).copy() if _picks(item) else item for item in items))


def set_items(x: Array, index: Any, value: Any) -> None:
    """`x[index] = value`."""
    items = index if isinstance(index, tuple) else (index,)
    if not any(map(_picks, items)):
        assign(subscript(x, index), value)
        return
    tape.check_write(x, (value,))
    check_writable(x.shape, x.strides)
    places = _locate(x, items)
    _move("SCATTER", assign(empty(places.starts.shape, x.dtype), value), places)


@tape.recorded
def gather(x: Array, items: tuple[Any, ...], /) -> Array:
    places = _locate(x, items)
    return _move("GATHER", allocate(places.starts.shape, x.dtype, x.memory), places)


def scattered_sum(values: Array, like: Array, items: tuple[Any, ...]) -> Array:
    """Zeros in the shape of `like`, with each of the float `values` added at its place."""
    total = zeros(like.shape, wide(values.dtype), memory=like.memory)
    _move("ADD", values.astype(total.dtype, copy=False), _locate(total, items))
    return total


def _move(move: str, values: Array, places: Places) -> Array:
    element = C_NAMES[values.dtype] if move == "ADD" else f"u{8 * values.itemsize}"
    for_each("index.cu", "indexed", (f"gpulib::{move}", element), (values, *places))
    return values


def _picks(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or (
        hasattr(item, "__dlpack__") and bool(item.shape)
    )


def _as_positions(item: Any) -> Array:
    array = asarray(item)
    if is_float(array.dtype) and (array.size or hasattr(item, "dtype")):
        raise IndexError(f"an array in an index holds integers or booleans, not {array.dtype}.")
    return array.astype(INT64) if is_float(array.dtype) else array  # an empty list


def _locate(x: Array, items: tuple[Any, ...]) -> Places:
    items = tuple(_as_positions(item) if _picks(item) else item for item in items)
    widths = [item.ndim if _picks(item) and item.dtype == bool else 1 for item in items]
    unnamed = x.ndim - sum(widths) + sum(item is None or item is ... for item in items)
    if unnamed < 0:
        raise IndexError(f"{x.ndim - unnamed} indices are too many for the shape {x.shape}.")
    # `starts` is `x` at position 0 of each picked axis. Integers count as picks, as in NumPy.
    plain: list[Any] = []
    picks: list[tuple[int, Array]] = []
    numbers, axis, kept, place = [], 0, 0, 0
    for number, (item, width) in enumerate(zip(items, widths, strict=True)):
        if item is None or item is ... or isinstance(item, slice):
            plain.append(item)
            kept += unnamed if item is ... else 1
            axis += unnamed if item is ... else int(item is not None)
            continue
        numbers.append(number)
        place = kept
        if _picks(item):
            plain += [0] * width
            picks += enumerate(_unmask(item, x, axis) if item.dtype == bool else [item], axis)
        else:
            plain.append(item)
        axis += width
    if numbers[-1] - numbers[0] >= len(numbers):  # picks that are not neighbours go first
        place = 0

    picked = dict(picks)
    stand_in = tuple(1 if n in picked else length for n, length in enumerate(x.shape))
    starts = subscript(Array(x.buffer, stand_in, x.dtype, x.strides, x.offset), tuple(plain))
    offsets = _offsets(x, picked)
    shape = (*starts.shape[:place], *offsets.shape, *starts.shape[place:])
    strides = (*starts.strides[:place], *[0] * offsets.ndim, *starts.strides[place:])
    offsets = offsets.reshape(offsets.shape + (1,) * (starts.ndim - place))
    starts = Array(x.buffer, shape, x.dtype, strides, starts.offset)
    return Places(starts, broadcast_to(offsets, shape))


def _offsets(x: Array, picked: dict[int, Array]) -> Array:
    """The bytes from position 0 of the picked axes to each pick. This waits, to check them."""
    shapes = [positions.shape for positions in picked.values()]
    try:
        count = np.prod(np.broadcast_shapes(*shapes))
    except ValueError:
        raise IndexError(f"the shapes {shapes} of this index's arrays do not broadcast.") from None
    offsets: Any = 0
    for axis, positions in picked.items():
        for extreme in (positions.min(), positions.max()) if count else ():
            check_position(extreme.item(), axis, x.shape[axis])
        offsets = _advance(offsets, positions, x.shape[axis], x.strides[axis])
    return offsets


def _unmask(mask: Array, x: Array, axis: int) -> list[Array]:
    """The positions at which `mask` holds, along each of its axes."""
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexError(
            f"a mask of shape {mask.shape} does not fit the shape {x.shape} from axis {axis}."
        )
    flat = mask.reshape(-1)
    ranks, step = flat.astype(INT64), 1
    while step < flat.size:  # a running count, whose reach doubles each round
        ranks[step:] = ranks[step:] + ranks[:-step]
        step *= 2
    slots = allocate((1 + (ranks[-1].item() if flat.size else 0),), INT64, "device")
    spread = Places(broadcast_to(slots[0], flat.shape), where(flat, ranks * INT64.itemsize, 0))
    _move("SCATTER", arange(flat.size), spread)  # slot 0 takes those that are left out
    rest, positions = slots[1:], []
    for length in mask.shape[:0:-1]:
        positions.append(rest % length)
        rest = rest // length
    return [rest, *reversed(positions)]
