"""The GPU that the libraries are told they have: one device, the chosen one of `gpus.py`.

The emulator runs each launch to its end before it returns. So every stream is always idle. A wait
only tells `ordering` of itself, and raises any fault.
"""

import time
from math import prod
from typing import Any

from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse
from gpulib.emulator.gpus import (
    CONSTANT_BYTES,
    REGISTERS,
    SHARED_WITHOUT_OPT_IN,
    chosen_gpu,
    which_would,
)
from gpulib.faults import Dim3
from gpulib.runtime.clocks import Clock
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.compilers.ptxas import Resources
from gpulib.runtime.launch import MAX_BLOCK, MAX_GRID, MAX_THREADS
from gpulib.runtime.loading import KernelDescription

NAME = "gpulib emulator"
MODEL = chosen_gpu()
COMPUTE_CAPABILITY = MODEL.compute_capability
MULTIPROCESSORS = MODEL.multiprocessors
THREADS_PER_MULTIPROCESSOR = MODEL.threads_each
SHARED_WITH_OPT_IN = MODEL.shared_limit


def total_memory() -> int:
    return MODEL.memory


def memory_info(*device: Any) -> tuple[int, int]:
    """The bytes that are free, and the bytes in all. No more are free than the host has."""
    return emulator().free_memory(), total_memory()


def attributes() -> dict[str, int]:
    """As `cudaDeviceGetAttribute` gives them, by their names after "cudaDevAttr"."""
    return {
        "ComputeCapabilityMajor": COMPUTE_CAPABILITY[0],
        "ComputeCapabilityMinor": COMPUTE_CAPABILITY[1],
        "MaxThreadsPerBlock": MAX_THREADS,
        **{f"MaxBlockDim{axis}": size for axis, size in zip("XYZ", MAX_BLOCK, strict=True)},
        **{f"MaxGridDim{axis}": size for axis, size in zip("XYZ", MAX_GRID, strict=True)},
        "MaxSharedMemoryPerBlock": SHARED_WITHOUT_OPT_IN,
        "MaxSharedMemoryPerBlockOptin": SHARED_WITH_OPT_IN,
        "MaxSharedMemoryPerMultiprocessor": MODEL.shared_each,
        "ReservedSharedMemoryPerBlock": MODEL.shared_reserved,
        "TotalConstantMemory": CONSTANT_BYTES,
        "WarpSize": 32,
        "MaxRegistersPerBlock": REGISTERS,
        "MaxRegistersPerMultiprocessor": REGISTERS,
        "MultiProcessorCount": MULTIPROCESSORS,
        "MaxThreadsPerMultiProcessor": THREADS_PER_MULTIPROCESSOR,
        "MaxBlocksPerMultiprocessor": MODEL.blocks_each,
        "L2CacheSize": MODEL.l2_bytes,
        "ClockRate": 1000 * MODEL.clock,  # in kHz
        "MemoryClockRate": 1000 * MODEL.memory_clock,
        "GlobalMemoryBusWidth": MODEL.memory_bus,
        "AsyncEngineCount": 3,
        "SingleToDoublePrecisionPerfRatio": {75: 32, 89: 64}.get(MODEL.capability, 2),
        **dict.fromkeys(("CooperativeLaunch", "ManagedMemory", "ConcurrentManagedAccess"), 1),
        **dict.fromkeys(("CanMapHostMemory", "UnifiedAddressing", "ConcurrentKernels"), 1),
        **dict.fromkeys(("GpuOverlap", "MemoryPoolsSupported", "HostRegisterSupported"), 1),
        **dict.fromkeys(("ComputeMode", "Integrated", "KernelExecTimeout", "TccDriver"), 0),
        **dict.fromkeys(("PageableMemoryAccess", "PciBusId", "PciDeviceId", "PciDomainId"), 0),
    }


def attribute(number: int) -> int:
    """By its number, which the driver and the runtime share."""
    from cuda.bindings.runtime import cudaDeviceAttr

    name, known = cudaDeviceAttr(number).name.removeprefix("cudaDevAttr"), attributes()
    return known[name] if name in known else refuse(f"the device property {name!r}")


def cuda_version() -> int:
    major, minor = nvrtc_version()
    return 1000 * major + 10 * minor


def properties() -> dict[str, Any]:
    """The fields of `cudaDeviceProp`. Most have an attribute's name, with a small first letter."""
    known = attributes()
    return {name[0].lower() + name[1:]: value for name, value in known.items()} | {
        "name": NAME.encode(),
        "major": COMPUTE_CAPABILITY[0],
        "minor": COMPUTE_CAPABILITY[1],
        "totalGlobalMem": total_memory(),
        "totalConstMem": known["TotalConstantMemory"],
        "sharedMemPerBlock": known["MaxSharedMemoryPerBlock"],
        "sharedMemPerBlockOptin": known["MaxSharedMemoryPerBlockOptin"],
        "sharedMemPerMultiprocessor": known["MaxSharedMemoryPerMultiprocessor"],
        "regsPerBlock": known["MaxRegistersPerBlock"],
        "regsPerMultiprocessor": known["MaxRegistersPerMultiprocessor"],
        "maxBlocksPerMultiProcessor": known["MaxBlocksPerMultiprocessor"],
        "memoryBusWidth": known["GlobalMemoryBusWidth"],
        "maxThreadsDim": MAX_BLOCK,
        "maxGridSize": MAX_GRID,
    }


def blocks_that_fit(kernel: KernelDescription, threads: int, dynamic_shared: int = 0) -> int:
    """On one multiprocessor at once."""
    function = kernel.function
    return MODEL.blocks_that_fit(
        threads, function.static_shared + dynamic_shared, function.registers
    )


class GridTooLarge(ValueError):
    """For a cooperative launch, all of whose blocks must be on the GPU at once."""


def check_cooperative(kernel: KernelDescription, grid: Dim3, block: Dim3, dynamic: int) -> None:
    if not kernel.cooperative:
        return
    function, blocks = kernel.function, prod(grid)
    needs = prod(block), function.static_shared + dynamic, function.registers
    room = MODEL.room(*needs)
    if blocks > room:
        others = which_would("take it", lambda other: blocks <= other.room(*needs))
        raise GridTooLarge(
            f"{kernel.name}(): a cooperative grid of {blocks:,} blocks exceeds the limit of "
            f"{room:,} on {MODEL.title}. Launch no more, and let each block loop over its "
            f"work. {others}."
        )


def filling_launch(kernel: KernelDescription, dynamic_shared: int, limit: int) -> tuple[int, int]:
    """The blocks that fill the device, and their threads: the largest block that fills it best."""
    most = min(kernel.function.max_threads, limit or MAX_THREADS)
    sizes = [most, *range((most - 1) // 32 * 32, 0, -32)]
    threads = max(sizes, key=lambda size: size * blocks_that_fit(kernel, size, dynamic_shared))
    return MULTIPROCESSORS * blocks_that_fit(kernel, threads, dynamic_shared), threads


def resources(kernel: KernelDescription) -> Resources:
    if kernel.function.resources is None:
        cure = 'Install gpulib\'s "nvcc" extra, if it is missing.'
        refuse(f"a count of `{kernel.name}`'s registers, which ptxas did not give,", cure)
    return kernel.function.resources


def synchronize(*args: Any, **kwargs: Any) -> None:
    emulator().synchronize()


def synchronize_stream(stream: int) -> None:
    order.host_waits_for_stream(stream)
    emulator().raise_fault()


def query_stream(stream: int) -> bool:
    """As `Event.query`."""
    order.host_waits_for_stream(stream)
    return True


def ignore(*args: Any, **kwargs: Any) -> None:
    """Stands for a call that only tunes a GPU, such as emptying a pool or a profiler's mark."""


def check_device(index: int) -> None:
    if index != 0:
        raise RuntimeError(f"invalid device ordinal: the emulator has device 0, and no {index}.")


class Event:
    """Records the host's clock. A time on the emulator says nothing of the time on a GPU."""

    def __init__(self, is_timed: bool = True) -> None:
        self._is_timed, self.has_time = is_timed, False
        self._seconds = time.perf_counter()
        self._after: Clock = {}

    def record_on(self, stream: int) -> None:
        self._seconds, self._after = time.perf_counter(), order.record(stream)
        self.has_time = self._is_timed

    def hold(self, stream: int) -> None:
        """Make a stream wait for this event."""
        order.stream_waits(stream, self._after)

    def synchronize(self) -> None:
        self.query()
        emulator().raise_fault()

    def query(self) -> bool:
        """The answer is always yes, which the program may rely on as on a wait."""
        order.host_waits(self._after)
        return True

    def elapsed_time(self, end: "Event") -> float:
        """Milliseconds from this event to `end`."""
        return 1000 * (end._seconds - self._seconds)
