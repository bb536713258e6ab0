"""Seeded random arrays. A seed gives the same numbers on a GPU and on the emulator."""

import operator
import secrets
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from gpulib.array.core import Array
from gpulib.array.creation import empty
from gpulib.array.dtypes import DType, as_dtype, float_dtype, is_float, wide
from gpulib.array.elementwise import Elementwise

__all__ = ["Generator", "default_rng"]


def _as_given(*dtypes: DType) -> Sequence[DType]:
    return [*dtypes, dtypes[-1]]


def _fill(name: str, expression: str) -> Elementwise:
    """`a` is the seed and `b` the number of the draw. The last operand has the result's type."""
    return Elementwise(name, expression, _as_given, "philox.cuh", "unsafe")


_uniform = _fill("random_uniform", "fma(unit<T>(philox(a, b, i).first, c), e, d)")
_normal = _fill("random_normal", "fma(gaussian<T>(philox(a, b, i)), d, c)")
_integers = _fill("random_integers", "c + below(philox(a, b, i), d)")


class Generator:
    """A stream of random arrays, with the methods of NumPy's. `size=None` gives a 0-d array."""

    def __init__(self, seed: int | None = None) -> None:
        seed = secrets.randbits(64) if seed is None else seed
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
            raise ValueError(f"a seed is an integer from 0 to 2**64 - 1, not {seed!r}.")
        self._seed, self._draws = int(seed), 0

    def _draw(self, fill: Elementwise, size: Any, dtype: DType, memory: str, *args: Any) -> Array:
        out = empty(() if size is None else size, dtype, memory=memory)
        fill(np.uint64(self._seed), np.uint64(self._draws), *args, out=out)
        self._draws += 1
        return out

    def random(
        self, size: Any = None, dtype: DTypeLike = "float64", *, memory: str = "device"
    ) -> Array:
        """Uniform floats in [0, 1)."""
        return self.uniform(0, 1, size, float_dtype("random", dtype), memory=memory)

    def uniform(
        self,
        low: float = 0.0,
        high: float = 1.0,
        size: Any = None,
        dtype: DTypeLike = "float64",
        *,
        memory: str = "device",
    ) -> Array:
        """Uniform floats from `low` to `high`."""
        dtype = float_dtype("uniform", dtype)
        low, high = float(low), float(high)
        if not 0 <= high - low < np.inf:
            raise ValueError(f"uniform() needs finite bounds in order, not {low} and {high}.")
        digits, number = np.int32(ml_dtypes.finfo(dtype).nmant + 1), wide(dtype).type
        return self._draw(_uniform, size, dtype, memory, digits, number(low), number(high - low))

    def standard_normal(
        self, size: Any = None, dtype: DTypeLike = "float64", *, memory: str = "device"
    ) -> Array:
        """Normal floats with mean 0 and standard deviation 1."""
        return self.normal(0, 1, size, float_dtype("standard_normal", dtype), memory=memory)

    def normal(
        self,
        loc: float = 0.0,
        scale: float = 1.0,
        size: Any = None,
        dtype: DTypeLike = "float64",
        *,
        memory: str = "device",
    ) -> Array:
        """Normal floats with mean `loc` and standard deviation `scale`."""
        dtype = float_dtype("normal", dtype)
        loc, scale, number = float(loc), float(scale), wide(dtype).type
        if scale < 0:
            raise ValueError(f"normal(): the scale cannot be negative, and is {scale}.")
        return self._draw(_normal, size, dtype, memory, number(loc), number(scale))

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Any = None,
        dtype: DTypeLike = "int64",
        *,
        memory: str = "device",
    ) -> Array:
        """Uniform integers in [low, high), or in [0, low) if there is no `high`."""
        dtype = as_dtype(dtype)
        if is_float(dtype):
            raise TypeError(f"integers() cannot give {dtype}. Use astype() on its result.")
        low, high = map(operator.index, (0, low) if high is None else (low, high))
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not least <= low < high <= most + 1:
            raise ValueError(f"integers(): [{low}, {high}) is empty, or does not fit in {dtype}.")
        start, span = np.uint64(low % 2**64), np.uint64((high - low) % 2**64)
        return self._draw(_integers, size, dtype, memory, start, span)


def default_rng(seed: int | Generator | None = None) -> Generator:
    """A generator for `seed`, or an unpredictable one. A generator is returned as it is."""
    return seed if isinstance(seed, Generator) else Generator(seed)
