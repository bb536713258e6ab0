"""The `cpu` back end: the emulator, behind a model of the driver's late and sticky errors."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from gpulib.emulator import Device, Module
from gpulib.faults import Checked, CheckOptions, DeviceError, EmulatorRefusal, Fault
from gpulib.runtime.backends.protocol import Function
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import MAX_THREADS, Launch
from gpulib.runtime.lines import Site, locate, user_site
from gpulib.runtime.naming import describe_argument
from gpulib.runtime.source import Compiled

_CHECKS = (
    "illegal_address",
    "misaligned_address",
    "device_assert",
    "race",
    "uninitialized_read",
    "partial_warp",
    "deadlock",
)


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
        self.options = CheckOptions()
        self._launches = 0
        self._warnings: list[Fault] = []
        self.refusal: EmulatorRefusal | None = None  # the last, in case the program swallowed it
        self.progress: Callable[[str, int, int], None] | None = None  # kernel, blocks done, of

    def begin(self, options: CheckOptions) -> None:
        self.options, self._launches, self._warnings = options, 0, []

    def checked(self) -> Checked:
        return Checked(self._launches, _CHECKS if self._launches else (), tuple(self._warnings))

    def warn(self, fault: Fault) -> None:
        """Add a warning to the tally."""
        self._warnings.append(fault)

    def fault(self) -> Fault | None:
        return self._fault

    def reset(self) -> None:
        """Forget the fault, which no GPU can do. Memory stays as the faulty launch left it."""
        self._fault = self.refusal = None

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

    def load(self, compiled: Compiled, file: str) -> Module:
        self.synchronize()
        with self._noting_refusals():
            return self.device.load(compiled.ptx, file)

    def variable(self, module: Module, symbol: str) -> tuple[int, int]:
        return module.symbol(symbol)

    def function(self, module: Module, symbol: str, entry: Entry) -> Function:
        self.synchronize()
        with self._noting_refusals():
            static_shared = module.static_shared(symbol)
        return Function(
            handle=(module, symbol),
            static_shared=static_shared,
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
        describe = partial(describe_argument, launch)
        source = launch.kernel.source.code if launch.kernel.source.compiler else ""
        self._launches += 1
        try:
            with self._noting_refusals():
                self.device.launch(
                    module, symbol, *sizes, launch.params, launch.shared_mem, describe, source
                )
        except DeviceError as error:
            self._fault = replace(launch.kernel.blame(error.fault), python_line=locate(site))
        finally:
            self._running = None

    @contextmanager
    def _noting_refusals(self) -> Iterator[None]:
        try:
            yield
        except EmulatorRefusal as refusal:
            self.refusal = refusal
            raise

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
        return replace(launch.kernel.blame(position), python_line=locate(site))
