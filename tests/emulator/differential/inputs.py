"""The words of a `// launch(...)` line: element types, and seeded arrays of them.

Random bits come from SHAKE-256 and become numbers by exact steps, so that the inputs are the same
under every NumPy and on every machine.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan, pi

import numpy as np

# NumPy has no bfloat16, so its bits travel in a dtype that marks them.
BF16 = np.dtype([("bfloat16", "u2")])
TYPES = {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}").type
    for kind, sizes in (("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)), ("f", (2, 4, 8)))
    for size in sizes
} | {"bf16": BF16}

PAIRED = 16  # two `edges` arrays hold every pair of their first so many edge values


@dataclass(frozen=True)
class Draw:
    """What an array's maker is given. `rank` counts the `edges` arrays before this one."""

    seed: str
    size: int
    rank: int

    def bits(self, stream=""):
        digest = hashlib.shake_256((self.seed + stream).encode()).digest(8 * self.size)
        return np.frombuffer(digest, "<u8")

    def below(self, limit, stream=""):
        return (self.bits(stream) % np.uint64(limit)).astype("i8")


@dataclass(frozen=True)
class Spec:
    """An array argument: `n` elements, or `rows` for each thread. An output has no maker."""

    dtype: np.dtype
    make: Callable | None
    n: int | None
    rows: int = 1
    is_edges: bool = False


def out(dtype, rows=1, n=None):
    """Memory that starts unwritten, and that the kernel must fill."""
    return Spec(np.dtype(dtype), None, n, rows)


def zeros(dtype, n):
    return Spec(np.dtype(dtype), lambda draw: np.zeros(n, dtype), n)


def ints(dtype, low, high, n=None):
    """Whole numbers from `low` to just below `high`, in any type."""
    return Spec(np.dtype(dtype), lambda draw: cast(draw.below(high - low) + low, dtype), n)


def uniform(dtype, low, high, n=None):
    def make(draw):
        return cast(draw.below(2**53) / 2**53 * (high - low) + low, dtype)

    return Spec(np.dtype(dtype), make, n)


def edges(dtype, n=None):
    """The values at which arithmetic goes wrong, then random ones of every size."""
    dtype = np.dtype(dtype)

    def make(draw):
        special, values = (_integers if dtype.kind in "iu" else _floats)(dtype, draw)
        i = np.arange(PAIRED**2)
        pairs = special[(i, i // PAIRED, 5 * i + i // PAIRED)[draw.rank] % PAIRED]
        lead = np.concatenate([pairs, np.roll(special, 7 * draw.rank)])
        if draw.size < len(lead):
            lead = special[: draw.size // 2]
        values[: len(lead)] = lead
        return values

    return Spec(dtype, make, n, is_edges=True)


def struct(*fields):
    """A struct by value, with C's padding."""
    layout = np.dtype([(f"field{k}", type(field)) for k, field in enumerate(fields)], align=True)
    packed = np.zeros(1, layout)
    packed[0] = fields
    return packed[0]


def cast(values, dtype):
    with np.errstate(over="ignore"):
        if dtype == BF16:
            return (values.astype("f4").view("u4") >> 16).astype("u2").view(BF16)
        return values.astype(dtype)


def as_numbers(array):
    """`array` in a type that NumPy can compute with."""
    return (array.view("u2").astype("u4") << 16).view("f4") if array.dtype == BF16 else array


def _integers(dtype, draw):
    bits = 8 * dtype.itemsize
    top, half = 1 << bits - 1, 1 << bits // 2
    special = [0, 1, -1, 2, -2, 7, top, top - 1, top + 1, half, half - 1, -half, top // 2]
    special += [0x5555555555555555, 0x807F80FF7F80017F, 0x7FFF80008000FFFF]
    # Ties, and their neighbours, for rounding to 8, 11, 24 and 53 bits.
    for tie in (257, 2049, 65519, 2**24 + 1, 2**40 + 2**16, 2**53 + 1, 2**62 + 2**38):
        special += [tie, tie + 1, tie + 2, -tie, -tie - 2]
    random = draw.bits().view("i8") >> (64 - bits + draw.below(bits, "size") * draw.below(2, "all"))
    return np.array([value % 2**64 for value in special], "u8").astype(dtype), random.astype(dtype)


def _floats(dtype, draw):
    info = np.finfo("f4" if dtype == BF16 else dtype)
    eps = 2.0**-7 if dtype == BF16 else float(info.eps)
    tiny, largest = float(info.tiny), (2 - eps) * 2.0 ** (info.maxexp - 1)
    special = [0.0, -0.0, 1, -1, inf, -inf, nan, largest, -largest, tiny, tiny * eps]
    special += [-tiny * (1 - eps), 1 + eps, eps / 2, -3, 0.5]
    for value in (
        *(0.5 - eps / 4, 1.5, 2.5, pi, 88.5, 127.5, 255.5, 448, 32767.5, 65504, 65519, 65520),
        *(2**23 + 1, 2**31 - 0.5, 2**31, 2**32, 2**52 + 1, 2**63, 2**64, 2**128 - 2**103),
        *(1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-11 + 2**-40, 1 + 2**-24),
        *(2**-25, 3 * 2**-25, 2**-150, 3 * 2**-150),
    ):
        special += [value, -value]
    random = np.ldexp(draw.below(2**53) / 2**52 - 1, (draw.below(20, "size") - 8).astype("i4"))
    values = cast(random, dtype)
    values[::4] = draw.bits("any").astype(f"u{dtype.itemsize}").view(dtype)[::4]
    return cast(np.array(special, "f8"), dtype), values
