"""Moves a launch from the GPU to an emulator of its own, and its results back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpulib.faults import BackendError
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.launch import ArrayArgument, Launch, LaunchHook, hooked
from gpulib.runtime.loading import KernelDescription, LoadedModule
from gpulib.runtime.naming import array_arguments
from gpulib.runtime.strided import Strided
from gpulib.tracing.touches import extent_of

ALIGNMENT = 256  # a copy keeps its address's remainder, so that its accesses align as before
ADVICE = 'Call trace() under `%%isolate --backend cpu` or `isolate(fn, backend="cpu")`.'


class Mirrored(NamedTuple):
    original: int
    address: int
    data: np.ndarray  # as it was before the launch


class _Intercepted(Exception):
    def __init__(self, launch: Launch) -> None:
        self.launch = launch


class _Interceptor(LaunchHook):
    def before(self, launch: Launch) -> None:
        if not launch.kernel.is_library:
            raise _Intercepted(launch)


def intercept(call: Callable[[], None]) -> Launch:
    """The launch that `call` would make, with its arguments checked and packed."""
    try:
        with hooked(_Interceptor()):
            call()
    except _Intercepted as intercepted:
        return intercepted.launch
    raise ValueError("trace(): the kernel launched nothing.")


@contextmanager
def mirrored(launch: Launch, emulator: CpuBackend) -> Iterator[Launch]:
    """The same launch over copies of its arrays and its module's variables."""
    kernel, gpu = launch.kernel, launch.kernel.backend
    for stream in launch.streams:
        gpu.wait_for_stream(stream)
    arrays = list(array_arguments(launch))
    allocations, copies = [], []
    for start, end in _extents(launch, arrays):
        allocations.append(emulator.allocate(start % ALIGNMENT + end - start, "device"))
        address = allocations[-1].ptr + start % ALIGNMENT
        copies.append(Mirrored(start, address, gpu.download(start, end - start)))
    module = LoadedModule(kernel.source, emulator)
    for symbol in set(kernel.module.plain_variables()) & set(module.plain_variables()):
        original, nbytes = gpu.variable(kernel.module.handle, symbol)
        address, _ = emulator.variable(module.handle, symbol)
        copies.append(Mirrored(original, address, gpu.download(original, nbytes)))
    for copy in copies:
        emulator.upload(copy.address, copy.data)
    params, moved = bytearray(launch.params), []
    for array in arrays:
        inside = (c for c in copies if c.original <= array.address <= c.original + c.data.size)
        home = max(inside, key=lambda c: c.original, default=None)
        if home and array.parameter is not None:
            moved.append(array._replace(address=array.address - home.original + home.address))
            params[array.parameter : array.parameter + 8] = moved[-1].address.to_bytes(8, "little")
        elif array.address and array.parameter in _pointers(kernel):
            raise BackendError(
                f"trace() cannot tell how much memory `{array.name}` points to. {ADVICE}"
            )
    twin = KernelDescription(
        module, kernel.name, symbol=kernel.symbol, cooperative=kernel.cooperative
    )
    yield replace(launch, kernel=twin, params=bytes(params), arrays=moved, streams=frozenset())
    for copy in copies:
        data = emulator.download(copy.address, copy.data.size)
        if not np.array_equal(data, copy.data):
            gpu.upload(copy.original, data)


def _extents(launch: Launch, arrays: list[ArrayArgument]) -> list[tuple[int, int]]:
    """Where the arguments lie. Those that overlap share one copy."""
    buffers = (value.buffer for value in launch.args if isinstance(value, Strided))
    extents = [(buffer.ptr, buffer.ptr + buffer.nbytes) for buffer in buffers]
    extents += [extent_of(array) for array in arrays if array.dtype and all(array.shape)]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(extents):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _pointers(kernel: KernelDescription) -> set[int]:
    """Where the pointers lie in the packed parameters."""
    return {
        slot.offset + field.offset
        for parameter, slot in zip(kernel.parameters, kernel.slots, strict=True)
        for field in parameter.type.fields
        if field.element == "pointer"
    }
