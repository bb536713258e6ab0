"""Moves a launch from the GPU to an emulator of its own, and its results back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf

import numpy as np

from gpulib.capture.launch import CapturedLaunch, KernelCode
from gpulib.capture.memory import Memory, Span
from gpulib.capture.placing import Placed
from gpulib.faults import BackendError
from gpulib.runtime.backends.cpu import CpuBackend
from gpulib.runtime.launch import ArrayArgument, Launch, LaunchHook, hooked
from gpulib.runtime.loading import KernelDescription
from gpulib.runtime.naming import array_arguments
from gpulib.runtime.strided import Strided
from gpulib.tracing.touches import extent_of

ALIGNMENT = 256  # a copy starts at a multiple of this, so that its accesses align as before
ADVICE = 'Call trace() under `%%isolate --backend cpu` or `isolate(fn, backend="cpu")`.'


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
    memory = _ArgumentsMemory(launch, arrays)
    for array in arrays:
        if (
            array.address
            and array.parameter in _pointers(kernel)
            and not memory.span_of(array.address)
        ):
            raise BackendError(
                f"trace() cannot tell how much memory `{array.name}` points to. {ADVICE}"
            )
    places = {s: gpu.variable(kernel.module.handle, s) for s in kernel.module.plain_variables()}
    variables = {symbol: gpu.download(*place).tobytes() for symbol, place in places.items()}
    sizes = launch.grid, launch.block, launch.shared_mem
    captured = CapturedLaunch.take(memory, sizes, launch.params, arrays, variables)
    placed = Placed(KernelCode.of(kernel), captured, emulator)
    yield replace(placed.launch, args=launch.args)
    for region in captured.regions:
        data = emulator.download(placed.moved(region.start), region.size)
        if region.data is not None and not np.array_equal(data, region.data):
            gpu.upload(region.start, data)
    for symbol in placed.variables:
        data = emulator.download(*emulator.variable(placed.launch.kernel.module.handle, symbol))
        if data.tobytes() != variables[symbol]:
            gpu.upload(places[symbol][0], data)


class _ArgumentsMemory(Memory):
    """Only what the arguments cover is known."""

    searched = 0  # what is copied back must not hold the emulator's addresses

    def __init__(self, launch: Launch, arrays: list[ArrayArgument]) -> None:
        buffers = (value.buffer for value in launch.args if isinstance(value, Strided))
        extents = [(buffer.ptr, buffer.ptr + buffer.nbytes) for buffer in buffers]
        extents += [extent_of(array) for array in arrays if array.dtype and all(array.shape)]
        super().__init__((Span(start - start % ALIGNMENT, end) for start, end in extents), inf)
        self._gpu = launch.kernel.backend

    def read(self, start: int, size: int) -> np.ndarray:
        return self._gpu.download(start, size)


def _pointers(kernel: KernelDescription) -> set[int]:
    """Where the pointers lie in the packed parameters."""
    return {
        slot.offset + field.offset
        for parameter, slot in zip(kernel.parameters, kernel.slots, strict=True)
        for field in parameter.type.fields
        if field.element == "pointer"
    }
