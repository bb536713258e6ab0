"""GPU allocations that lie against unmapped addresses, so that an overrun faults at once."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cuda.bindings import driver

ALIGNMENT = 16  # what vector loads need; up to 15 bytes past an array's end stay mapped
_FENCE = 1 << 28  # unmapped bytes on each side
_QUARANTINE = 4096  # freed ranges that stay reserved, so that a use after free faults too

_freed: deque[tuple[int, int]] = deque()


@contextmanager
def guarded(end: str) -> Iterator[None]:
    """Guard the "end" or the "start" of each device allocation that CuPy or gpulib makes inside."""

    def allocate(nbytes: int) -> Any:
        if not nbytes:
            return usual(0)
        block = _Block(nbytes)
        padded = nbytes + -nbytes % ALIGNMENT
        ptr = block.start + (block.size - padded if end == "end" else 0)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(ptr, nbytes, block, block.device), 0)

    usual = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(allocate)
    try:
        yield
    finally:
        cupy.cuda.set_allocator(usual)


class _Block:
    """Whole pages of device memory, mapped in the middle of a larger reserved range."""

    start = 0

    def __init__(self, nbytes: int) -> None:
        self.device = cupy.cuda.runtime.getDevice()
        cupy.cuda.runtime.free(0)  # this thread may have no context yet
        kind = driver.CUmemAllocationProp()
        kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access = driver.CUmemAccessDesc()
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (kind.location, access.location):
            location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = self.device
        smallest = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        page = _check(driver.cuMemGetAllocationGranularity(kind, smallest))
        self.size = nbytes + -nbytes % page
        pages = _check(driver.cuMemCreate(self.size, kind, 0))
        try:
            base = int(_check(driver.cuMemAddressReserve(self.size + 2 * _FENCE, page, 0, 0)))
            _check(driver.cuMemMap(base + _FENCE, self.size, 0, pages, 0))
            self.start = base + _FENCE
            _check(driver.cuMemSetAccess(self.start, self.size, [access], 1))
        finally:
            driver.cuMemRelease(pages)  # the mapping keeps them

    def __del__(self) -> None:
        if not self.start or driver is None:
            return
        # Errors are left alone here: a fault sticks, and surfaces at the program's next call.
        driver.cuCtxSynchronize()
        driver.cuMemUnmap(self.start, self.size)
        _freed.append((self.start - _FENCE, self.size + 2 * _FENCE))
        if len(_freed) > _QUARANTINE:
            driver.cuMemAddressFree(*_freed.popleft())


def _check(result: tuple[Any, ...]) -> Any:
    if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory. Each guarded array takes at least 2 MiB.")
    cupy.cuda.driver.check_status(int(result[0]))
    return result[-1]
