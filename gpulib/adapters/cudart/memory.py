"""The runtime's allocations and copies.

Device memory has an address in the emulator, which the host cannot read, as on a GPU. Pinned and
managed memory are the host's, and kernels reach them at the same address.
"""

import mmap
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np
from cuda.bindings import runtime

from gpulib.adapters import gpu
from gpulib.adapters.cudart import calls, host_lines, kernels
from gpulib.adapters.cudart.calls import CudaError, Int, Stream, serves, store
from gpulib.adapters.memory import (
    SharedBuffer,
    address_of,
    buffer_at,
    emulator,
    new_pinned,
    warn_if_unwritten,
)
from gpulib.adapters.ordering import copy_on, fill_on
from gpulib.faults import Fault, Line
from gpulib.runtime.lines import locate, user_site

_PITCH = 512
_TO_DEVICE, _TO_HOST, _ON_DEVICE, _ANY = 1, 2, 3, 4  # cudaMemcpyKind

# What the program has allocated, by its address: the kind of memory, and what keeps it alive.
_allocations: dict[int, tuple[str, SharedBuffer | np.ndarray]] = {}
_freed: dict[int, Line | None] = {}  # the latest, with the line that freed each
_FREES_KEPT = 4096


def _fail(message: str) -> NoReturn:
    """A GPU gives only "invalid argument" for these, which most programs never look at."""
    line = next(map(kernels.quote, host_lines.calling_sites()), None)
    fault = Fault("illegal_address", message, calls.code_of("InvalidValue"), cuda_line=line)
    python_line = locate(user_site())
    calls.fail(fault if python_line == line else replace(fault, python_line=python_line))


def _allocate(kind: str, result: int, nbytes: int) -> None:
    """`kind` is as in `cudaMemoryType`."""
    if nbytes > gpu.memory_info()[0]:
        raise CudaError("MemoryAllocation")
    if not nbytes:
        return store(result, 0)
    memory: SharedBuffer | np.ndarray
    if kind == "Device":
        memory = SharedBuffer(np.zeros(nbytes, np.uint8))
        memory.mark_unwritten()
        address = memory.ptr
    else:
        memory = new_pinned(nbytes)
        address = address_of(memory)
    store(result, address)
    _allocations[address] = kind, memory


serves("cudaMalloc", "cudaMallocAsync")(partial(_allocate, "Device"))
serves("cudaMallocManaged")(partial(_allocate, "Managed"))
serves("cudaMallocHost", "cudaHostAlloc")(partial(_allocate, "Host"))


@serves("cudaMallocPitch")
def _allocate_rows(result: int, pitch: int, width: int, height: int) -> None:
    width = -(-width // _PITCH) * _PITCH
    store(pitch, width)
    _allocate("Device", result, width * height)


def _kind_at(address: int) -> str | None:
    return _allocations[address][0] if address in _allocations else None


@serves("cudaFree", "cudaFreeAsync")
def _free(address: int) -> None:
    _release(address, "cudaFree", "cudaMalloc", kinds=("Device", "Managed"))


@serves("cudaFreeHost")
def _free_pinned(address: int) -> None:
    _release(address, "cudaFreeHost", "cudaMallocHost", kinds=("Host",))


def _release(address: int, name: str, maker: str, kinds: tuple[str, ...]) -> None:
    gpu.synchronize()
    if not address:
        return
    if _kind_at(address) not in kinds:
        _fail(f"{name} got {_describe(address)}. It takes a pointer that {maker} gave, once.")
    del _allocations[address]
    _freed[address] = locate(user_site())
    if len(_freed) > _FREES_KEPT:
        del _freed[next(iter(_freed))]


def _describe(address: int) -> str:
    region = emulator().device.heap.find(address)
    if region is None:
        if address in _freed:
            return f"memory that was freed at {_freed[address]}"
        if address < mmap.PAGESIZE:
            return "a null pointer"
        return "a pointer to no allocation" if emulator().reaches(address) else "a host pointer"
    kind = "a device" if emulator().reaches(address) else "a pinned or managed"
    origin = emulator().origin(region.base)
    made = f", made at {origin}" if origin else ""
    offset, size = address - region.base - region.skip, region.size - region.skip
    start = f"byte {offset:,}" if offset else "the start"
    return f"{start} of {kind} allocation of {size:,} bytes{made}"


def _check_span(what: str, address: int, nbytes: int, on_device: bool) -> None:
    """Of plain host memory, nothing is known but that it is not the device's."""
    region = emulator().device.heap.find(address)
    if region is None:
        if on_device or emulator().reaches(address):
            _fail(f"{what} is {_describe(address)}{', and not device memory' * on_device}.")
    elif not 0 <= address - region.base <= region.size - nbytes:
        _fail(f"{what} is {_describe(address)}. {nbytes:,} bytes from there do not fit in it.")


@serves("cudaMemcpyAsync")
def _copy(to: int, source: int, nbytes: int, kind: Int, stream: Stream) -> None:
    if not 0 <= kind <= _ANY:
        raise CudaError("InvalidMemcpyDirection")
    if not nbytes:
        return
    name = f"a copy ({runtime.cudaMemcpyKind(kind).name})"
    _check_span(f"the destination of {name}", to, nbytes, kind in (_TO_DEVICE, _ON_DEVICE))
    _check_span(f"the source of {name}", source, nbytes, kind in (_TO_HOST, _ON_DEVICE))
    region = emulator().device.heap.find(source)
    copy_on(stream, to, source, nbytes, owner=region and _allocations.get(region.base))
    if calls.this_thread().pending:  # a launch has not run, which is why its output is unwritten
        return
    if emulator().reaches(source) and not emulator().reaches(to):
        buffer = buffer_at(source)
        start = source - buffer.ptr
        warn_if_unwritten(buffer.host[start : start + nbytes], "byte", buffer, buffer)


@serves("cudaMemcpy2DAsync")
def _copy_rows(
    to: int,
    to_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    kind: Int,
    stream: Stream,
) -> None:
    if width > min(to_pitch, source_pitch):
        raise CudaError("InvalidPitchValue")
    for row in range(height):
        _copy(to + row * to_pitch, source + row * source_pitch, width, kind, stream)


@serves("cudaMemsetAsync")
def _set(address: int, value: Int, nbytes: int, stream: Stream) -> None:
    if nbytes:
        _check_span("the destination of cudaMemset", address, nbytes, on_device=True)
        fill_on(stream, address, value, nbytes)


@serves("cudaMemset2DAsync")
def _set_rows(
    address: int, pitch: int, value: Int, width: int, height: int, stream: Stream
) -> None:
    for row in range(height):
        _set(address + row * pitch, value, width, stream)


def _variable(symbol: int) -> tuple[int, int]:
    if found := kernels.variable(symbol):
        return found
    _fail(
        'the symbol is no __device__ or __constant__ variable. Pass the variable, with no & or "".'
    )


@serves("cudaMemcpyToSymbolAsync")
def _copy_to_symbol(
    symbol: int, source: int, nbytes: int, offset: int, kind: Int, stream: Stream
) -> None:
    _copy(_variable(symbol)[0] + offset, source, nbytes, kind, stream)


@serves("cudaMemcpyFromSymbolAsync")
def _copy_from_symbol(
    to: int, symbol: int, nbytes: int, offset: int, kind: Int, stream: Stream
) -> None:
    _copy(to, _variable(symbol)[0] + offset, nbytes, kind, stream)


@serves("cudaGetSymbolAddress")
def _get_symbol_address(result: int, symbol: int) -> None:
    store(result, _variable(symbol)[0])


@serves("cudaGetSymbolSize")
def _get_symbol_size(result: int, symbol: int) -> None:
    store(result, _variable(symbol)[1])


@serves("cudaHostRegister")
def _register(address: int, nbytes: int) -> None:
    if emulator().device.heap.find(address):
        raise CudaError("HostMemoryAlreadyRegistered")
    emulator().register_host(address, nbytes)


@serves("cudaHostUnregister")
def _unregister(address: int) -> None:
    try:
        emulator().unregister_host(address)
    except ValueError:
        raise CudaError("HostMemoryNotRegistered") from None


@serves("cudaHostGetDevicePointer")
def _get_device_pointer(result: int, address: int) -> None:
    if emulator().device.heap.find(address) is None:
        raise CudaError("InvalidValue")
    store(result, address)


@serves("cudaPointerGetAttributes")
def _get_pointer_attributes(result: int, address: int) -> None:
    region = emulator().device.heap.find(address)
    if region is None:
        kind = "Unregistered"
    elif emulator().reaches(address):
        kind = "Device"
    else:
        kind = _kind_at(region.base) or "Host"
    attributes = runtime.cudaPointerAttributes(_ptr=result)
    attributes.type = getattr(runtime.cudaMemoryType, f"cudaMemoryType{kind}")
    attributes.device = 0 if region else -2  # cudaInvalidDeviceId
    attributes.devicePointer = address if region else 0
    attributes.hostPointer = 0 if kind == "Device" else address


@serves("cudaMemGetInfo")
def _get_info(free: int, total: int) -> None:
    for address, nbytes in zip((free, total), gpu.memory_info(), strict=True):
        store(address, nbytes)


@serves("cudaDeviceReset")
def _reset() -> None:
    gpu.synchronize()
    _allocations.clear()
