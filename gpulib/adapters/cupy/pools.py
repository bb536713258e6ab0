"""CuPy's allocators and pools.

A pool here only keeps CuPy's figures and its limit. Each array is an allocation of its own, of
exactly its size, so that an overrun is seen.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpulib.adapters import allocations, gpu
from gpulib.adapters.cupy import pointers
from gpulib.adapters.cupy.errors import OutOfMemoryError
from gpulib.adapters.cupy.pointers import MemoryPointer
from gpulib.adapters.cupy.streams import handle_of
from gpulib.adapters.memory import SharedBuffer
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse

Allocator = Callable[[int], MemoryPointer]

UNIT = 512  # a pool rounds each size up to a multiple of this


class MemoryPool:
    def __init__(self, allocator: Allocator | None = None) -> None:
        self._allocator = allocator
        self._used = self._total = self._limit = 0

    def malloc(self, size: int) -> MemoryPointer:
        rounded = self._make_room(size)
        pointer = (self._allocator or pointers.malloc)(size)
        self._charge(pointer.mem._buffer, rounded)
        return pointer

    def _make_room(self, size: int) -> int:
        rounded = -(-size // UNIT) * UNIT
        if self._used + rounded > (self._limit or gpu.total_memory()):
            raise OutOfMemoryError(rounded, self._used, self._limit)
        return rounded

    def _charge(self, buffer: SharedBuffer, nbytes: int) -> None:
        self._used += nbytes
        self._total = max(self._total, self._used)
        allocations.stamp(buffer)
        order.allocated(buffer, self, handle_of(None))
        weakref.finalize(buffer, self._release, nbytes).atexit = False

    def _release(self, nbytes: int) -> None:
        self._used -= nbytes

    def used_bytes(self) -> int:
        return self._used

    def total_bytes(self) -> int:
        return self._total

    def free_bytes(self) -> int:
        return self._total - self._used

    def n_free_blocks(self) -> int:
        return int(self._total > self._used)

    def free_all_blocks(self, stream: Any = None) -> None:
        self._total = self._used
        order.host_waits_for_all()  # as `cudaFree` does

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        if size is not None and fraction is not None:
            raise ValueError("Give the limit as a size or as a fraction, and not as both.")
        if (size or 0) < 0 or not 0 <= (fraction or 0) <= 1:
            raise ValueError(f"The limit {size or fraction} is out of range.")
        self._limit = int(size or (fraction or 0) * gpu.total_memory())

    def get_limit(self) -> int:
        return self._limit


class MemoryAsyncPool(MemoryPool):
    def __init__(self, pool_handles: Any = "current") -> None:
        super().__init__()


class PinnedMemoryPool:
    malloc = staticmethod(pointers.alloc_pinned_memory)
    free_all_blocks = gpu.ignore

    def __init__(self, allocator: Any = None) -> None:
        if allocator is not None:
            refuse("a PinnedMemoryPool with an allocator of its own")

    def n_free_blocks(self) -> int:
        return 0


DEFAULT_POOL, DEFAULT_PINNED_POOL = MemoryPool(), PinnedMemoryPool()


class _Allocators(threading.local):
    of_process: Any = DEFAULT_POOL.malloc
    of_thread: Allocator | None = None


_allocators = _Allocators()


def get_allocator() -> Allocator:
    return _allocators.of_thread or _Allocators.of_process


def set_allocator(allocator: Allocator | None = None) -> None:
    if _allocators.of_thread:
        raise ValueError("Can't change the global allocator inside `using_allocator`.")
    _Allocators.of_process = allocator or pointers.malloc


@contextmanager
def using_allocator(allocator: Allocator | None = None) -> Iterator[None]:
    before, _allocators.of_thread = _allocators.of_thread, allocator or pointers.malloc
    try:
        yield
    finally:
        _allocators.of_thread = before


def alloc(size: int) -> MemoryPointer:
    return get_allocator()(size)


def adopt(buffer: SharedBuffer) -> bool:
    """Let NumPy's result stand for an allocation, which spares a copy. Only a plain pool can."""
    pool = getattr(get_allocator(), "__self__", None)
    if type(pool) is not MemoryPool or pool._allocator:
        return False
    pool._charge(buffer, pool._make_room(buffer.nbytes))
    return True
