"""An array as text. Only what is shown leaves the GPU, and no kernel runs."""

import numpy as np

from gpulib.array.core import Array
from gpulib.array.layout import span

ONE_READ = 2**20  # bytes that are quicker to read whole than in pieces


def _is_abridged(x: Array) -> bool:
    return x.size > np.get_printoptions()["threshold"]


def _read(x: Array, end: int) -> np.ndarray:
    """The first and last `end` elements along each axis."""
    kept = [np.r_[:end, n - end : n] if n > 2 * end else np.arange(n) for n in x.shape]
    low, high = span(x.shape, x.strides, x.itemsize)
    if high - low <= ONE_READ:
        return np.asarray(x.get()[np.ix_(*kept)])
    rest = x.shape[1:], x.dtype, x.strides[1:]
    rows = (Array(x.buffer, *rest, x.offset + int(n) * x.strides[0]) for n in kept[0])
    return np.stack([_read(row, end) for row in rows])


def elements(x: Array, separator: str = " ", prefix: str = "") -> str:
    """The elements as NumPy prints them, under its print options."""
    if not x.shape and not prefix:
        return str(x.get())
    if not _is_abridged(x):
        return np.array2string(_read(x, x.size or 1), separator=separator, prefix=prefix)
    ends = _read(x, np.get_printoptions()["edgeitems"] + 1)  # NumPy leaves out the spare ones
    return np.array2string(ends, separator=separator, prefix=prefix, threshold=0)


def represent(x: Array) -> str:
    shape = f", shape={x.shape}" if _is_abridged(x) or not x.size else ""
    return f"Array({elements(x, ', ', 'Array(')}{shape}, dtype={x.dtype}, memory={x.memory!r})"
