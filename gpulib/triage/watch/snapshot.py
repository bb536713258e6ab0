"""A launch as it stood just before it ran: its kernel, its parameters and the memory they reach."""

import ctypes
import gc
import sys
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulib.faults import Dim3
from gpulib.runtime.backend import get_backend
from gpulib.runtime.kernel import Kernel, LibraryKernel
from gpulib.runtime.launch import Launch
from gpulib.runtime.memory import Buffer
from gpulib.triage.capture import LIMIT
from gpulib.triage.watch.cupti import demangle
from gpulib.triage.watch.headers import self_contained

_SEARCHED = 1 << 20  # bytes; larger allocations are not searched for pointers
_MOST_REGIONS = 64


@dataclass
class Region:
    """An allocation. `data` is None where it would pass the limit of a capture."""

    start: int
    size: int
    data: np.ndarray | None
    written: np.ndarray | None
    pointers: dict[int, int]  # byte offset -> an address in some region


@dataclass
class Snapshot:
    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared_mem: int
    params: bytes
    regions: list[Region]


def of_launch(launch: Launch, on_gpu: bool) -> Snapshot | None:
    """A launch of the user's gpulib.Kernel. gpulib's own make sense only within their program."""
    if isinstance(launch.kernel, LibraryKernel):
        return None
    sizes = launch.grid, launch.block, launch.shared_mem
    kernel = self_contained(launch.kernel)
    return Snapshot(kernel, *sizes, launch.params, _regions(launch.params, on_gpu))


def of_driver_call(symbol: str, call: Any) -> Snapshot | None:
    """A launch that CUPTI reports, if it is a cupy.RawKernel's. A RawModule hands those out too."""
    from cuda.bindings import driver

    if "cupy" not in sys.modules or not call.params:
        return None
    raw = [k for k in _live(sys.modules["cupy"].RawKernel) if k.code and k.name == symbol]
    # `kernel` compiles one that was never called, so it is asked only to tell namesakes apart.
    found = next((k for k in raw if len(raw) == 1 or k.kernel.ptr == call.function), None)
    if found is None:
        return None
    params = b""
    for index in range(4096):
        status, offset, size = driver.cuFuncGetParamInfo(call.function, index)
        if status:
            break
        params = params.ljust(offset, b"\0") + ctypes.string_at(call.params[index], size)
    kernel, sizes = self_contained(Kernel(found.code, demangle(symbol), found.options)), call.sizes
    grid, block = tuple(sizes.grid), tuple(sizes.block)
    return Snapshot(kernel, grid, block, sizes.shared_mem, params, _regions(params, True))


def _regions(params: bytes, on_gpu: bool) -> list[Region]:
    """The allocations that the parameters point into, and those that these point into."""
    spans = _allocations()
    starts, ends = np.array(spans or [(0, 0)], "u8").T
    wanted = _words(params).tolist()
    if on_gpu:
        wanted_spans = [_span_of(word, spans) or _drivers_span(word) for word in wanted]
    else:
        wanted_spans = [_span_of(word, spans) for word in wanted]
    regions: dict[int, Region] = {}
    room = LIMIT
    for start, end in filter(None, wanted_spans):
        if start in regions or len(regions) == _MOST_REGIONS:
            continue
        region = regions[start] = Region(start, end - start, None, None, {})
        if region.size > room:
            continue
        room -= region.size
        region.data, region.written = _read(start, region.size, on_gpu)
        if region.size <= _SEARCHED:
            words = _words(region.data)
            nearest = np.searchsorted(starts, words, "right") - 1
            for index in np.flatnonzero((nearest >= 0) & (words < ends[nearest])).tolist():
                region.pointers[8 * index] = int(words[index])
                wanted_spans.append(spans[nearest[index]])
    return list(regions.values())


def _words(data: Any) -> np.ndarray:
    return np.frombuffer(data, "u8", len(data) // 8)


def _span_of(address: int, spans: list[tuple[int, int]]) -> tuple[int, int] | None:
    at = bisect_right(spans, (address, 1 << 64)) - 1
    return spans[at] if at >= 0 and address <= spans[at][1] else None


def _drivers_span(address: int) -> tuple[int, int] | None:
    from cuda.bindings import driver

    status, start, size = driver.cuMemGetAddressRange(address)
    return None if status else (int(start), int(start) + size)


def _allocations() -> list[tuple[int, int]]:
    """The extent of every live array's memory, in order. A pool hides these from the driver."""
    spans = [(b.ptr, b.ptr + b.nbytes) for b in _live(Buffer) if _is_allocated(b)]
    if cupy := sys.modules.get("cupy"):
        owners = [a if a.base is None else a.base for a in _live(cupy.ndarray)]
        spans += [(a.data.ptr, a.data.ptr + a.nbytes) for a in owners if a.flags.forc]
    if torch := sys.modules.get("torch"):
        dense = [t for t in _live(torch.Tensor) if t.is_cuda and t.layout == torch.strided]
        stores = [tensor.untyped_storage() for tensor in dense]
        spans += [(s.data_ptr(), s.data_ptr() + s.nbytes()) for s in stores]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0]):
        if merged and start < merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def _is_allocated(buffer: Buffer) -> bool:
    return getattr(buffer, "_allocation", None) is not None


def _live(kind: type) -> list[Any]:
    return [value for value in gc.get_objects() if issubclass(type(value), kind)]


def _read(start: int, size: int, on_gpu: bool) -> tuple[np.ndarray, np.ndarray | None]:
    if not on_gpu:
        return get_backend().download(start, size), get_backend().written(start, size)
    from cuda.bindings import driver

    data = np.zeros(size, "u1")
    driver.cuCtxSynchronize()
    driver.cuMemcpy(data.ctypes.data, start, size)
    return data, None
