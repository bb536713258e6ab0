"""The device memory that a launch can reach through its parameters."""

import gc
import sys
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpulib.capture.stored import LIMIT
from gpulib.runtime.memory import Buffer

# What triage fills a GPU's new memory with. It is finite as a float of any width, and far out of
# range as an index.
POISON = 0x5AFE6BAD

_MOST_REGIONS = 64


class Span(NamedTuple):
    start: int
    end: int


@dataclass(eq=False)
class Region:
    """An allocation. `data` is None where it would pass the limit of a capture."""

    start: int
    size: int
    data: np.ndarray | None = None
    written: np.ndarray | None = None  # which bytes have a value; None if all do, or unknown
    pointers: dict[int, int] = field(default_factory=dict)  # byte offset -> address in a region
    writers: np.ndarray | None = None  # for each 4 bytes, the launch that wrote them, or 0

    @property
    def lead(self) -> int:
        """The padding before it in a new allocation, which keeps its alignment."""
        return self.start % 16


class Memory:
    """A device's allocations at one moment. A subclass knows how to read them."""

    searched = 1 << 20  # bytes; larger allocations are not searched for pointers

    def __init__(self, spans: Iterable[Span], room: float = LIMIT) -> None:
        self._spans, self._room = merged(spans), room

    def read(self, start: int, size: int) -> np.ndarray:
        raise NotImplementedError

    def written(self, start: int, data: np.ndarray) -> np.ndarray | None:
        return None

    def span_of(self, address: int) -> Span | None:
        """A pointer just past an allocation's end belongs to it too."""
        spans = self._spans
        nearest = bisect_right(spans, address, key=lambda span: span.start) - 1
        return spans[nearest] if nearest >= 0 and address <= spans[nearest].end else None

    def regions(self, words: Iterable[int]) -> list[Region]:
        """The allocations that `words` point into, and those that these point into.

        Any aligned 8 bytes that hold the address of live memory are taken for a pointer.
        """
        wanted, room = list(map(self.span_of, words)), self._room
        regions: dict[int, Region] = {}
        for start, end in filter(None, wanted):  # grows as pointers lead to more
            if start in regions or len(regions) == _MOST_REGIONS:
                continue
            region = regions[start] = Region(start, end - start)
            if region.size > room:
                continue
            room -= region.size
            region.data = self.read(start, region.size)
            region.written = self.written(start, region.data)
            if region.size <= self.searched and self._spans:
                region.pointers = self._pointers_in(region.data)
                wanted += map(self.span_of, set(region.pointers.values()))
        return list(regions.values())

    def _pointers_in(self, data: np.ndarray) -> dict[int, int]:
        words, (starts, ends) = words_of(data), np.array(self._spans, "u8").T
        nearest = np.searchsorted(starts, words, "right") - 1
        inside = np.flatnonzero((nearest >= 0) & (words < ends[nearest]))
        return dict(zip((8 * inside).tolist(), words[inside].tolist(), strict=True))


class EmulatorMemory(Memory):
    def __init__(self, device: Any, room: float = LIMIT) -> None:
        regions = list(device.heap.regions.values())
        super().__init__((Span(each.base, each.base + each.size) for each in regions), room)
        self._device = device

    def read(self, start: int, size: int) -> np.ndarray:
        return self._device.read(start, size)

    def written(self, start: int, data: np.ndarray) -> np.ndarray | None:
        return self._device.written(start, data.size)


class GpuMemory(Memory):
    """It is read through the driver, so that the program's libraries do not notice."""

    def __init__(self, room: float = LIMIT) -> None:
        super().__init__(_live_arrays(), room)

    def span_of(self, address: int) -> Span | None:
        """An array may outlive its memory, so the driver has the last word."""
        whole = drivers_span(address) or drivers_span(address - 1)
        return whole and (super().span_of(address) or whole)

    @staticmethod
    def read(start: int, size: int) -> np.ndarray:
        from cuda.bindings import driver

        data = np.zeros(size, "u1")
        driver.cuCtxSynchronize()
        # Not `cuMemcpy`, which takes an address that is not mapped for the host's, and crashes.
        driver.cuMemcpyDtoH(data.ctypes.data, start, size)
        return data

    def written(self, start: int, data: np.ndarray) -> np.ndarray | None:
        return without_poison(data)


def without_poison(data: np.ndarray) -> np.ndarray | None:
    """Which bytes are not in a word that still holds POISON, or None if that is all of them."""
    is_poison = data[: data.size // 4 * 4].view("u4") == POISON
    # Among millions of random words, one may equal the poison by chance.
    if np.count_nonzero(is_poison) <= is_poison.size >> 20:
        return None
    written = np.ones(data.size, bool)
    written[: 4 * is_poison.size] = np.repeat(~is_poison, 4)
    return written


def drivers_span(address: int) -> Span | None:
    """The driver's allocation around an address. It may be a whole block of a pool."""
    from cuda.bindings import driver

    if address < 1 << 32:  # a size or a count
        return None
    status, start, size = driver.cuMemGetAddressRange(address)
    return None if status else Span(int(start), int(start) + size)


def words_of(data: Any) -> np.ndarray:
    return np.frombuffer(data, "u8", len(data) // 8)


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap as one."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start < result[-1].end:
            result[-1] = Span(result[-1].start, max(span.end, result[-1].end))
        else:
            result.append(span)
    return result


def _live_arrays() -> list[Span]:
    """The extent of every live array's memory. A pool hides these from the driver."""
    objects = gc.get_objects()

    def live(kind: type) -> list[Any]:
        return [value for value in objects if issubclass(type(value), kind)]

    buffers = [buffer for buffer in live(Buffer) if getattr(buffer, "address", None)]
    spans = [Span(buffer.address, buffer.address + buffer.nbytes) for buffer in buffers]
    if cupy := sys.modules.get("cupy"):
        owners = [array if array.base is None else array.base for array in live(cupy.ndarray)]
        dense = [array for array in owners if array.flags.forc]
        spans += [Span(array.data.ptr, array.data.ptr + array.nbytes) for array in dense]
    if torch := sys.modules.get("torch"):
        # A subclass, such as the FakeTensor of `torch.compile`, may have no memory.
        plain = (torch.Tensor, torch.nn.Parameter)
        tensors = [each for each in live(torch.Tensor) if type(each) in plain]
        dense = [each for each in tensors if each.is_cuda and each.layout == torch.strided]
        stores = [each.untyped_storage() for each in dense if torch._C._has_storage(each)]
        spans += [Span(store.data_ptr(), store.data_ptr() + store.nbytes()) for store in stores]
    return [span for span in spans if span.start]
