"""The bytes that a step uses, and each allocation's recent uses."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpulib.adapters.memory import SharedBuffer
from gpulib.emulator.stretches import Marks, Stretches, stretches_of
from gpulib.runtime.clocks import Clock, Clocks
from gpulib.runtime.lines import Site

_RECENT = 64  # an allocation's reads on one stream that are kept, and as many writes


class Use(NamedTuple):
    buffer: SharedBuffer
    place: np.ndarray | Marks  # a view of `buffer.host`, or host addresses within it
    writes: bool = False
    is_partial: bool = False  # it reaches only some of `place`, as `x[indices]` does
    is_atomic: bool = False  # or volatile
    argument: str | None = None  # the kernel's name for the array


class Step(NamedTuple):
    """A launch, a copy, or an operation of a library."""

    name: str
    site: Site | None
    stream: int
    tick: int


class Past(NamedTuple):
    """A `Use` that has been made. It does not keep its buffer alive."""

    step: Step
    place: np.ndarray | Marks
    writes: bool
    is_partial: bool
    released: Clock | None  # an atomic use's: all that came before it
    argument: str | None


class History:
    """One allocation's. It goes when the allocation does."""

    __slots__ = ("_by_kind", "before_free", "on_free")

    def __init__(self) -> None:
        self._by_kind: dict[tuple[int, bool], deque[Past]] = {}  # by stream, and by `writes`
        self.before_free: list[Step] = []  # the last uses of the array that had this memory
        self.on_free: tuple[dict[object, list[Step]], object] | None = None  # a table, and a key

    def add(self, past: Past) -> None:
        kind = past.step.stream, past.writes
        if kind not in self._by_kind:
            self._by_kind[kind] = deque(maxlen=_RECENT)
        self._by_kind[kind].append(past)

    def unordered(self, stream: int, writes: bool, clocks: Clocks) -> Iterator[Past]:
        """The uses that could race with the latest step of `stream`, if their bytes meet."""
        for (other, has_written), uses in list(self._by_kind.items()):
            if other == stream:
                continue
            if clocks.is_done(other, uses[-1].step.tick):
                del self._by_kind[other, has_written]
            elif writes or has_written:
                for past in reversed(uses):
                    if clocks.comes_before(other, past.step.tick, stream):
                        break
                    yield past

    def __del__(self) -> None:
        if self.on_free:
            table, key = self.on_free
            table[key] = [uses[-1].step for uses in self._by_kind.values()]


def surely_meet(past: Past, use: Use) -> bool:
    """Whether two uses have a byte in common. Of two partial ones, that is not known."""
    if past.is_partial and use.is_partial:
        return False
    first, second = past.place, use.place
    if not _bounds_meet(first, second):
        return False
    earlier, later = _stretches(first), _stretches(second)
    if past.is_partial:
        return later.covers(earlier)
    if use.is_partial:
        return earlier.covers(later)
    return earlier.meets(later)


def _bounds_meet(first: np.ndarray | Marks, second: np.ndarray | Marks) -> bool:
    """A quick test, which settles it for the chunks of a pipeline."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.may_share_memory(first, second)
    (a, b), (c, d) = (x[:2] if isinstance(x, Marks) else byte_bounds(x) for x in (first, second))
    return a < d and c < b


def _stretches(place: np.ndarray | Marks) -> Stretches:
    if isinstance(place, Marks):
        return place.stretches()
    return stretches_of(place.ctypes.data, place.shape, place.strides, place.itemsize)
