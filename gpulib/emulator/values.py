"""PTX's types, and the values of many threads as Python sees them.

A batch is a grid of lanes, [block, thread]. A value is anything that broadcasts to it: a scalar,
one row that all blocks share, one column, or the whole grid. An undefined one has a third, leading
axis (see `undefined.py`). The functions on bits also take the traced values of `native/`.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Value = Any
Lane = tuple[int, int]

LANE = np.arange(32, dtype=np.int32)  # the numbers within a warp

BOOL, F16, F32, F64 = map(np.dtype, ("bool", "float16", "float32", "float64"))
I8, I16, I32, I64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
U8, U16, U32, U64 = map(np.dtype, ("uint8", "uint16", "uint32", "uint64"))
SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}
UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}

# Untyped bits are held as signed integers, like most indices and addresses, which saves views.
DTYPES: dict[str, np.dtype] = {
    **{f"{kind}{8 * size}": dtype for kind in "bs" for size, dtype in SIGNED.items()},
    **{f"u{8 * size}": dtype for size, dtype in UNSIGNED.items()},
    **{"pred": BOOL, "f16": F16, "f32": F32, "f64": F64, "bf16": I16},
    **{"e4m3": I8, "e5m2": I8, "e4m3x2": I16, "e5m2x2": I16, "s16x2": I32, "u16x2": I32},
    **dict.fromkeys(("f16x2", "bf16x2", "tf32"), I32),
}


def cast(value: Value, dtype: np.dtype) -> Value:
    """The same bits as another type of the same size."""
    return value if value.dtype is dtype else value.view(dtype)


def unsigned(value: Value) -> Value:
    return cast(value, UNSIGNED[value.itemsize])


def resize(value: Value, size: int) -> Value:
    """Cut a value down to `size` bytes, or extend it as its signedness asks."""
    if value.itemsize == size:
        return value
    return (unsigned(value) if value.dtype.kind == "f" else value).astype(SIGNED[size])


def split(value: Value, count: int) -> list[Value]:
    """A value's `count` equal parts, the lowest first."""
    size, bits = value.itemsize // count, unsigned(value)
    return [(bits >> 8 * size * part).astype(SIGNED[size]) for part in range(count)]


def join(*parts: Value) -> Value:
    """The inverse of `split`."""
    size = parts[0].itemsize
    dtype = SIGNED[size * len(parts)]
    whole = unsigned(parts[0]).astype(dtype)
    for index, part in enumerate(parts[1:], 1):
        whole = whole | unsigned(part).astype(dtype) << 8 * size * index
    return whole


def choose(condition: Value, a: Value, b: Value) -> Value:
    """`a` where the condition holds and `b` elsewhere, bit for bit."""
    if not condition.ndim:
        return a if condition else b
    return np.where(condition, a, cast(b, a.dtype))


def spread(value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """A value with an element of its own for every lane."""
    if value.shape == shape:
        return value
    whole = np.empty(shape, value.dtype)
    whole[...] = value
    return whole


def at(value: Value, lane: Lane) -> Any:
    """One lane's value, as a Python number."""
    if not value.ndim:
        return value.item()
    blocks, threads = value.shape
    return value.item(lane[0] % blocks, lane[1] % threads)


def blocks_of(mask: Value) -> Value:
    """A mask of the whole blocks in which `mask` has any lane."""
    return mask.any(axis=1, keepdims=True) if mask.ndim else mask


def same_in_all_blocks(value: Value) -> bool:
    return not value.ndim or value.shape[0] == 1


class lazy:
    """`functools.cached_property`, without the lock that makes it slow in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type) -> Any:
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


class Lanes:
    """Some of a batch's lanes. The mask broadcasts like any value."""

    def __init__(self, shape: tuple[int, int], mask: Value = np.True_) -> None:
        total = shape[0] * shape[1]
        self.shape = shape
        self.count = int(np.count_nonzero(mask) if mask.ndim else mask) * (total // mask.size)
        self.full = self.count == total
        self.mask = np.True_ if self.full else mask

    def where(self, condition: Value) -> "Lanes":
        return Lanes(self.shape, condition if self.full else self.mask & condition)

    def __or__(self, other: "Lanes") -> "Lanes":
        return Lanes(self.shape, self.mask | other.mask)

    @lazy
    def first(self) -> Lane:
        mask = np.atleast_2d(self.mask)
        return divmod(int(mask.argmax()), mask.shape[1])

    @lazy
    def flat(self) -> np.ndarray:
        return spread(self.mask, self.shape).ravel().nonzero()[0]

    @lazy
    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The block and the thread of each lane."""
        blocks = self.flat // self.shape[1]
        return blocks, self.flat - blocks * self.shape[1]

    def pick(self, value: Value) -> np.ndarray:
        """These lanes' values, in a row."""
        if not value.ndim:
            return np.full(self.count, value)
        whole = spread(value, self.shape).ravel()
        return whole if self.full else whole.take(self.flat)

    def place(self, picked: np.ndarray) -> np.ndarray:
        """The inverse of `pick`, with zeros in the other lanes."""
        if self.full:
            return picked.reshape(self.shape)
        whole = np.zeros(self.shape, picked.dtype)
        whole.ravel()[self.flat] = picked
        return whole


def address_of(array: Any) -> int:
    """Of a NumPy array's first element, or of any other buffer that can be written."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # three times faster
    except (TypeError, ValueError):  # it is read-only, empty or not contiguous
        return array.ctypes.data


def compact(value: np.ndarray, mask: Value = np.True_) -> Value:
    """The same in the lanes of the mask, as one number, one row or one column if that will do."""
    if not value.ndim:
        return value
    row = thread = 0
    if mask.ndim:
        value = spread(value, np.broadcast_shapes(value.shape, mask.shape))
        row, thread = Lanes(value.shape, mask).first
    elif (raw := value.tobytes()) == raw[: len(raw) // len(value)] * len(value):  # a quick test
        return value[0, 0] if raw == raw[: value.itemsize] * value.size else value[:1].copy()
    bits = unsigned(value)
    for part in ((row, thread), slice(row, row + 1), (slice(None), slice(thread, thread + 1))):
        differ = bits != bits[part]
        if not np.count_nonzero(differ & mask if mask.ndim else differ):
            return value[part].copy()
    return value


def by_warp(value: Value, threads: int) -> np.ndarray:
    """A value as [..., block, warp, lane], with zeros for lanes past the block's end."""
    outer = value.shape[:-1] or (1,)
    if threads % 32 or value.shape[-1:] != (threads,):
        padded = np.zeros((*outer, -(-threads // 32) * 32), value.dtype)
        padded[..., :threads] = value
        value = padded
    return value.reshape(*outer, -1, 32)


def by_thread(value: np.ndarray, threads: int) -> np.ndarray:
    """The inverse of `by_warp`. One value for a warp goes to each of its lanes."""
    return spread(value, (*value.shape[:-1], 32)).reshape(*value.shape[:-2], -1)[..., :threads]


def ballot(condition: Value, threads: int) -> np.ndarray:
    """For each thread, the lanes of its warp in which the condition holds, as bits."""
    flags = np.ascontiguousarray(by_warp(condition, threads))
    return by_thread(np.packbits(flags, axis=-1, bitorder="little").view(I32), threads)


def coordinate(number: Value, extent: Sequence[int], axis: int) -> Value:
    """The x, y or z of threads or blocks that are numbered with x running fastest."""
    return number // (1, extent[0], extent[0] * extent[1])[axis] % extent[axis]
