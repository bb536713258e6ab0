"""The bytes that a step uses, each allocation's recent uses, and which of them race."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpulib.adapters.memory import SharedBuffer
from gpulib.emulator.stretches import Marks, Stretches, stretches_of
from gpulib.runtime.clocks import Clock, Clocks
from gpulib.runtime.lines import Site

_RECENT = 64  # an allocation's reads on one stream that are kept, and as many writes


class Layout(NamedTuple):
    """Where the elements of a view lie. The strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def of_bytes(cls, address: int, nbytes: int) -> "Layout":
        return cls(address, (), (), nbytes)

    def bounds(self) -> tuple[int, int]:
        axes = zip(self.strides, self.shape, strict=True)
        reaches = [stride * (size - 1) for stride, size in axes]
        start = self.address + sum(reach for reach in reaches if reach < 0)
        return start, start + sum(map(abs, reaches)) + self.itemsize


Place = np.ndarray | Marks | Layout


class Use(NamedTuple):
    """On the emulator."""

    buffer: SharedBuffer
    place: Place  # a view of `buffer.host`, or host addresses within it
    writes: bool = False
    is_partial: bool = False  # it reaches only some of `place`, as `x[indices]` does
    is_atomic: bool = False  # or volatile
    argument: str | None = None  # the kernel's name for the array


class GpuUse(NamedTuple):
    """The same on a GPU, as plain data for a journal."""

    allocation: int  # the start of the driver's
    place: Layout
    writes: bool = False
    is_partial: bool = False
    is_atomic: bool = False
    argument: str | None = None
    is_guess: bool = False  # it may not have reached `place` at all


class Step(NamedTuple):
    """A launch, a copy, or an operation of a library."""

    name: str
    site: Site | None
    stream: int
    tick: int


class Past(NamedTuple):
    """A use that has been made. It does not keep its buffer alive."""

    step: Step
    place: Place
    writes: bool
    is_partial: bool
    released: Clock | None  # an atomic use's: all that came before it
    argument: str | None
    is_guess: bool = False


class History:
    """One allocation's. It goes when the allocation does."""

    __slots__ = ("_by_kind", "before_free", "on_free")

    def __init__(self) -> None:
        self._by_kind: dict[tuple[int, bool], deque[Past]] = {}  # by stream, and by `writes`
        self.before_free: list[Step] = []  # the last uses of the array that had this memory
        self.on_free: tuple[dict[object, list[Step]], object] | None = None  # a table, and a key

    def acquire(self, step: Step, use: Use | GpuUse, clocks: Clocks) -> None:
        """Kernels that meet in an atomic may hand data over through it, so that orders them."""
        for past in list(self._unordered(step.stream, False, clocks)):
            if past.released is not None and _meet(past.place, use.place):
                clocks.stream_waits(step.stream, past.released)

    def racing(self, step: Step, use: Use | GpuUse, clocks: Clocks) -> Iterator[Past]:
        """The earlier uses that may race with this one. `is_sure` tells which do."""
        for past in self._unordered(step.stream, use.writes, clocks):
            are_atomic = use.is_atomic and past.released is not None
            if not are_atomic and _meet(past.place, use.place):
                yield past

    def add(self, step: Step, use: Use | GpuUse, clocks: Clocks, is_guess: bool = False) -> None:
        kind = step.stream, use.writes
        if kind not in self._by_kind:
            self._by_kind[kind] = deque(maxlen=_RECENT)
        released = clocks.record(step.stream) if use.is_atomic else None
        past = Past(step, use.place, use.writes, use.is_partial, released, use.argument, is_guess)
        self._by_kind[kind].append(past)

    def _unordered(self, stream: int, writes: bool, clocks: Clocks) -> Iterator[Past]:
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


def is_sure(past: Past, use: Use | GpuUse) -> bool:
    """Whether two uses whose places meet have a byte in common."""
    if past.is_partial and use.is_partial:
        return False
    if past.is_partial:
        return _stretches(use.place).covers(_stretches(past.place))
    if use.is_partial:
        return _stretches(past.place).covers(_stretches(use.place))
    return True


def _meet(first: Place, second: Place) -> bool:
    return _bounds_meet(first, second) and _stretches(first).meets(_stretches(second))


def _bounds_meet(first: Place, second: Place) -> bool:
    """A quick test, which settles it for the chunks of a pipeline."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.may_share_memory(first, second)
    (a, b), (c, d) = (
        x[:2] if isinstance(x, Marks) else _layout(x).bounds() for x in (first, second)
    )
    return a < d and c < b


def _stretches(place: Place) -> Stretches:
    return place.stretches() if isinstance(place, Marks) else stretches_of(*_layout(place))


def _layout(place: np.ndarray | Layout) -> Layout:
    if isinstance(place, Layout):
        return place
    return Layout(place.ctypes.data, place.shape, place.strides, place.itemsize)
