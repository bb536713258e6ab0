"""Allocations, and the address space in which an address names the one that it came from.

Each allocation lies in the middle of a window of its own, 2**40 bytes wide, so even a pointer that
an overflowing index threw far off still tells its origin. Shared and local variables have narrower
windows, since their addresses must fit 32 bits.
"""

import ctypes
import itertools
from collections import deque
from typing import Any

import numpy as np

from gpulib.emulator.values import address_of, lazy

WINDOW_BITS, ON_CHIP_BITS = 40, 21
HOST_WINDOWS = 256  # every host address lies in one of these
ON_CHIP_WINDOW = HOST_WINDOWS << WINDOW_BITS  # a generic pointer to shared or local memory
CODE_WINDOW = (HOST_WINDOWS + 1) << WINDOW_BITS
HEAP_WINDOWS = range(HOST_WINDOWS + 2, 1 << 63 - WINDOW_BITS)
ON_CHIP_WINDOWS = range(1, 1 << 31 - ON_CHIP_BITS)
ON_CHIP = ("shared", "local", "param")
OFF_CHIP = ("global", "host", "const")
DESCRIPTOR_BITS = 18  # of a shared address, that `wgmma` is told
ON_CHIP_LIMIT = 512 << 10  # bytes of one variable; also the most local memory that a GPU grants


class Region:
    """An allocation or a variable. `data` has a row for each block or thread that has a copy.

    `written` has a 1 for each bit that has a value, or is None once all have.
    """

    def __init__(self, base: int, size: int, space: str, name: str = "", copies: int = 1) -> None:
        self.base, self.size, self.space, self.name = base, size, space, name
        pitch = -(-size // 16) * 16
        self.data = np.zeros((copies, pitch), np.uint8)
        self.written: Any = np.zeros((copies, pitch), np.uint8) if size else None
        self.stored = 0  # bytes stored since `written` was last looked over
        self.align = 16  # that a shared or local variable is declared with
        self.internal = False  # CUDA's own, or a cluster's view: not for `checks/races/`
        self.skip = 0  # host memory starts this far past `base`, which is aligned
        self.view_of: tuple[Region, int] | None = None  # see `seen_from_cluster`

    @classmethod
    def over(cls, address: int, nbytes: int) -> "Region":
        """A region that is stored in the host's memory, and is all written."""
        region = cls(0, 0, "global")
        region.size, region.data = nbytes, _host_bytes(address, nbytes)
        return region

    @lazy
    def host_address(self) -> int:
        return address_of(self.data)

    def seen_from_cluster(self, rank: int, base: int) -> "Region":
        """One block's copy of a shared variable, as all blocks of its cluster reach it."""
        view = Region(base, 0, "shared", self.name)
        view.size, view.data, view.align = self.size, self.data[rank : rank + 1], self.align
        view.written = None if self.written is None else self.written[rank : rank + 1]
        view.view_of, view.internal = (self, rank), True
        return view

    def forget(self) -> None:
        """Make it all unwritten. The system gives the zeros no memory until they are changed."""
        self.written = np.zeros((1, self.data.shape[1]), np.uint8) if self.size else None
        self.stored = 0

    def settle(self) -> None:
        """Drop `written` if it is all ones. Looking costs no more than the stores since did."""
        if self.written is not None and self.stored >= self.size * len(self.written):
            self.stored = 0
            if self.written[:, : self.size].min() == 255:
                self.written = None

    def shadow(self) -> np.ndarray:
        """`written`, made real."""
        if self.written is None:
            self.written = np.full(self.data.shape, 255, np.uint8)
        return self.written

    def mark(self, start: int, nbytes: int, written: np.ndarray | None = None) -> None:
        """Record the host's write."""
        if written is not None:
            self.shadow()[0, start : start + nbytes] = written * np.uint8(255)
        elif nbytes == self.size:
            self.written = None
        elif self.written is not None:
            self.written[0, start : start + nbytes] = 255
            self.stored += nbytes


# Bases are staggered, so that an index that is off by a round number hits no other window's data.
def on_chip_base(window: int) -> int:
    return (window << ON_CHIP_BITS) + (1 << ON_CHIP_BITS - 1) + window * 0x3D400 % (1 << 19)


def heap_base(window: int) -> int:
    return (window << WINDOW_BITS) + (1 << WINDOW_BITS - 1) + (window * 0x9E3779 % (1 << 24) << 12)


def _host_bytes(address: int, nbytes: int) -> np.ndarray:
    # Rounding out to 16 bytes stays within the same pages, and no access goes there.
    memory = (ctypes.c_uint8 * (-(-nbytes // 16) * 16)).from_address(address)
    return np.ctypeslib.as_array(memory)[None]


class Heap:
    """`free` may interrupt any other method, so each change is one step on a built-in container."""

    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}
        self.host: dict[int, Region] = {}
        self.freed: deque[tuple[int, int]] = deque(maxlen=4096)  # recent bases and sizes
        self.unregistered: deque[tuple[int, int]] = deque(maxlen=4096)
        self.counter = itertools.count()
        self.issued = 0
        self.from_malloc: dict[int, int] = {}  # what kernels have allocated, with its size
        self.malloc_total = 0

    def allocate(self, nbytes: int, space: str = "global", name: str = "") -> Region:
        if not 0 <= nbytes < 1 << WINDOW_BITS - 2:
            raise MemoryError(f"the emulator cannot allocate {nbytes:,} bytes.")
        while True:
            number = next(self.counter)
            window = HEAP_WINDOWS[number % len(HEAP_WINDOWS)]
            if window not in self.regions:
                self.issued = number + 1
                region = self.regions[window] = Region(heap_base(window), nbytes, space, name)
                return region

    def adopt(self, address: int, nbytes: int) -> Region:
        if address % 16:
            raise ValueError(f"host memory at {address:#x} is not aligned to 16 bytes.")
        region = self.allocate(0)
        region.size, region.data = nbytes, _host_bytes(address, nbytes)
        return region

    def free(self, address: int) -> None:
        region = self.regions.pop(address >> WINDOW_BITS, None)
        if region is not None:
            self.freed.append((region.base, region.size))

    def was_issued(self, address: int) -> bool:
        return address >> WINDOW_BITS in HEAP_WINDOWS[: self.issued]

    def register(self, address: int, nbytes: int) -> None:
        region = Region(address & ~15, 0, "host")
        region.skip = address - region.base
        region.size = region.skip + nbytes
        region.data = _host_bytes(region.base, region.size)
        self.host[address] = region

    def unregister(self, address: int) -> None:
        region = self.host.pop(address, None)
        if region is None:
            raise ValueError(f"host memory at {address:#x} is not registered.")
        self.unregistered.append((address, region.size - region.skip))

    def find(self, address: int) -> Region | None:
        """The allocation that an address came from, even if it now points outside it."""
        if address >> WINDOW_BITS >= HOST_WINDOWS:
            return self.regions.get(address >> WINDOW_BITS)
        for start, region in list(self.host.items()):
            if start <= address < region.base + region.size:
                return region
        return None
