"""The device memory that a launch can reach through its parameters."""

import ctypes
import gc
import sys
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.ptx.parse import read_source
from gpulib.runtime.backend import get_backend
from gpulib.runtime.memory import Buffer
from gpulib.triage.capture import LIMIT

_SEARCHED = 1 << 20  # bytes; larger allocations are not searched for pointers
_MOST_REGIONS = 64
_MOST_PARAMETERS = 4096


class Span(NamedTuple):
    start: int
    end: int


@dataclass
class SavedAllocation:
    """An allocation. `data` is None where it would pass the limit of a capture."""

    start: int
    size: int
    data: np.ndarray | None = None
    written: np.ndarray | None = None  # which bytes have a value; None if all do, or unknown
    pointers: dict[int, int] = field(default_factory=dict)  # byte offset -> address in a region
    writers: np.ndarray | None = None  # as `Writers.of_region` gives it


def packed_parameters(call: Any) -> bytes | None:
    """The parameter buffer of a launch that CUPTI reports, or None if it cannot be read.

    The driver gets a pointer to each parameter. Only from version 550 does it tell their sizes.
    """
    from cuda.bindings import driver

    if not call.params:
        return None
    params = b""
    for index in range(_MOST_PARAMETERS):
        try:
            status, offset, size = driver.cuFuncGetParamInfo(call.function, index)
            if status == driver.CUresult.CUDA_ERROR_INVALID_HANDLE:  # PyTorch passes a CUkernel
                status, offset, size = driver.cuKernelGetParamInfo(call.function, index)
        except RuntimeError:  # the bindings found no such function in the driver
            return None
        if status:
            # An index past the last one is an invalid value. Anything else is a failure.
            return params if status == driver.CUresult.CUDA_ERROR_INVALID_VALUE else None
        if not call.params[index]:  # the caller gave too few
            return None
        params = params.ljust(offset, b"\0") + ctypes.string_at(call.params[index], size)
    return params


def variables_of(function: int, ptx: str) -> dict[str, bytes]:
    """What the `__device__` and `__constant__` variables of a kernel's module hold on the GPU."""
    from cuda.bindings import driver

    status, module = driver.cuFuncGetModule(function)
    values = {}
    for symbol in [] if status else read_source(ptx).declarations:
        status, address, size = driver.cuModuleGetGlobal(module, symbol.encode())
        if not status:
            values[symbol] = read(int(address), size, on_gpu=True).tobytes()
    return values


def regions_of(params: bytes, on_gpu: bool, room: int = LIMIT) -> list[SavedAllocation]:
    """The allocations that the parameters point into, and those that these point into.

    Any aligned 8 bytes that hold the address of live memory are taken for a pointer.
    """
    spans = _gpu_allocations() if on_gpu else _emulator_allocations()
    starts, ends = np.array(spans or [Span(0, 0)], "u8").T
    wanted = []
    for word in _words(params).tolist():
        span = _span_of(word, spans)
        wanted.append(drivers_span(word) if on_gpu and not span else span)
    regions: dict[int, SavedAllocation] = {}
    for start, end in filter(None, wanted):  # grows as pointers lead to more
        if start in regions or len(regions) == _MOST_REGIONS:
            continue
        region = regions[start] = SavedAllocation(start, end - start)
        if region.size > room:
            continue
        room -= region.size
        region.data = read(start, region.size, on_gpu)
        if not on_gpu:
            region.written = get_backend().written(start, region.size)
        if region.size <= _SEARCHED:
            words = _words(region.data)
            nearest = np.searchsorted(starts, words, "right") - 1
            for index in np.flatnonzero((nearest >= 0) & (words < ends[nearest])).tolist():
                region.pointers[8 * index] = int(words[index])
                wanted.append(spans[nearest[index]])
    return list(regions.values())


def read(start: int, size: int, on_gpu: bool) -> np.ndarray:
    """Bytes of device memory, read without the program's libraries noticing."""
    if not on_gpu:
        return _emulator().read(start, size)
    from cuda.bindings import driver

    data = np.zeros(size, "u1")
    driver.cuCtxSynchronize()
    driver.cuMemcpy(data.ctypes.data, start, size)
    return data


def live(kind: type) -> list[Any]:
    """The objects of a class that were made since the program began."""
    return [value for value in gc.get_objects() if issubclass(type(value), kind)]


def _words(data: Any) -> np.ndarray:
    return np.frombuffer(data, "u8", len(data) // 8)


def _span_of(address: int, spans: list[Span]) -> Span | None:
    """A pointer just past an allocation's end belongs to it too."""
    nearest = bisect_right(spans, address, key=lambda span: span.start) - 1
    return spans[nearest] if nearest >= 0 and address <= spans[nearest].end else None


def drivers_span(address: int) -> Span | None:
    """The driver's allocation around an address. It may be a whole block of a pool."""
    from cuda.bindings import driver

    if address < 1 << 32:  # a size or a count
        return None
    status, start, size = driver.cuMemGetAddressRange(address)
    return None if status else Span(int(start), int(start) + size)


def _emulator() -> Any:
    return get_backend().device  # type: ignore[attr-defined]


def _emulator_allocations() -> list[Span]:
    regions = list(_emulator().heap.regions.values())
    return sorted(Span(region.base, region.base + region.size) for region in regions)


def _gpu_allocations() -> list[Span]:
    """The extent of every live array's memory, in order. A pool hides these from the driver."""
    buffers = [buffer for buffer in live(Buffer) if getattr(buffer, "address", None)]
    spans = [Span(buffer.address, buffer.address + buffer.nbytes) for buffer in buffers]
    if cupy := sys.modules.get("cupy"):
        owners = [array if array.base is None else array.base for array in live(cupy.ndarray)]
        dense = [array for array in owners if array.flags.forc]
        spans += [Span(array.data.ptr, array.data.ptr + array.nbytes) for array in dense]
    if torch := sys.modules.get("torch"):
        tensors = [each for each in live(torch.Tensor) if each.layout == torch.strided]
        stores = [tensor.untyped_storage() for tensor in tensors if tensor.is_cuda]
        spans += [Span(store.data_ptr(), store.data_ptr() + store.nbytes()) for store in stores]
    merged: list[Span] = []
    for span in sorted(span for span in spans if span.start):
        if merged and span.start < merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged
