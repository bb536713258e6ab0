"""The `cpu` back end: the emulator, behind a model of the driver's late and sticky errors."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpulib.emulator import Device
from gpulib.faults import DeviceError, Fault
from gpulib.runtime.backend import Function
from gpulib.runtime.compiler import Compiled
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import MAX_THREADS, Launch
from gpulib.runtime.lines import Site, locate, user_site
from gpulib.runtime.memory import Strided


class _Allocation:
    __slots__ = ("backend", "nbytes", "ptr")

    def __init__(self, backend: "CpuBackend", ptr: int, nbytes: int) -> None:
        self.backend, self.ptr, self.nbytes = backend, ptr, nbytes
        backend.allocated += nbytes

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # by then the emulator's modules may be gone
            self.backend.allocated -= self.nbytes
            self.backend.device.free(self.ptr)


class CpuBackend:
    name = "cpu"
    device_name = "the emulator"
    arch = "compute_80"
    multiprocessors = 8
    shared_limit = 227 * 1024  # the most that any supported GPU grants

    def __init__(self) -> None:
        self.device = Device()
        self.allocated = 0
        self._fault: Fault | None = None
        self._running: tuple[Launch, Site | None] | None = None

    def allocate(self, nbytes: int, memory: str) -> _Allocation:
        return _Allocation(self, self.device.allocate(nbytes), nbytes)

    def free_memory(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - self.allocated

    def upload(self, ptr: int, data: np.ndarray, written: np.ndarray | None = None) -> None:
        self.synchronize()
        if data.size:
            self.device.write(ptr, data, written=written)

    def download(self, ptr: int, nbytes: int) -> np.ndarray:
        self.synchronize()
        return self.device.read(ptr, nbytes) if nbytes else np.empty(0, "u1")

    def written(self, ptr: int, nbytes: int) -> np.ndarray | None:
        return self.device.written(ptr, nbytes) if nbytes else None

    def register_host(self, address: int, nbytes: int) -> int:
        self.synchronize()
        return self.device.register_host(address, nbytes)

    def unregister_host(self, address: int) -> None:
        self.device.unregister_host(address)
        self.synchronize()

    def load(self, compiled: Compiled, entry: Entry, file: str) -> Function:
        self.synchronize()
        module = self.device.load(compiled.ptx, file)
        return Function(
            handle=(module, compiled.symbol),
            static_shared=module.static_shared(compiled.symbol),
            max_threads=entry.launch_bound or MAX_THREADS,
            launch_bound=entry.launch_bound,
        )

    def launch(self, function: Function, launch: Launch) -> None:
        if self._fault:  # a GPU runs nothing that was queued behind a fault
            return
        module, symbol = function.handle
        site = user_site()
        self._running = launch, site
        sizes = launch.grid, launch.block
        describe = partial(_describe_argument, launch)
        source = "" if launch.kernel.is_ptx else launch.kernel.code
        try:
            self.device.launch(
                module, symbol, *sizes, launch.params, launch.shared_mem, describe, source
            )
        except DeviceError as error:
            self._fault = replace(launch.kernel._blame(error.fault), python_line=locate(site))
        finally:
            self._running = None

    def synchronize(self) -> None:
        if self._fault:
            noticed = locate(user_site())
            self._fault = replace(self._fault, surfaced_at=self._fault.surfaced_at or noticed)
            raise DeviceError(self._fault)

    def stream(self) -> int:
        return 0

    def mark_launches(self) -> None:
        """The emulator always knows."""

    def running(self) -> Fault | None:
        current, position = self._running, self.device.position()
        if current is None or position is None:
            return None
        launch, site = current
        return replace(launch.kernel._blame(position), python_line=locate(site))


def _describe_argument(launch: Launch, start: int, nbytes: int) -> tuple[str, str] | None:
    """The name and type of the first argument that points into an allocation."""
    kernel = launch.kernel
    arguments = zip(kernel._checks.parameters, kernel._loaded.slots, launch.args, strict=True)
    for parameter, slot, value in arguments:
        for field in parameter.type.fields or [None]:
            at = slot.offset + (field.offset if field else 0)
            address = int.from_bytes(launch.params[at : at + 8], "little")
            if slot.size < 8 or not start <= address <= start + nbytes:
                continue
            name = f"{parameter.name}.{field.name if field else ''}".rstrip(".")
            if not isinstance(value, Strided):
                return name, f"{nbytes} bytes"
            described = f"{value.dtype}[{', '.join(map(str, value.shape))}]"
            if value.size * value.dtype.itemsize < nbytes:
                described += f", a view at byte {value.offset} of {nbytes}"
            return name, described
    return None
