"""The `cpu` back end: the emulator, behind a model of the driver's late and sticky errors."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from gpulib.emulator import Argument, Device, KernelFault, Observer, PtxModule
from gpulib.emulator.debugger import Rewind, with_variables
from gpulib.emulator.footprint import Footprint
from gpulib.emulator.gpus import Gpu, chosen_gpu
from gpulib.emulator.memory import HOST_WINDOWS, WINDOW_BITS
from gpulib.emulator.native.jit import Compiler
from gpulib.emulator.ptx.parse import read_source
from gpulib.emulator.scheduler import Progress
from gpulib.emulator.views import outside_view
from gpulib.faults import CheckOptions, DeviceError, EmulatorRefusal, Fault, Line
from gpulib.runtime.backends.protocol import Function
from gpulib.runtime.backends.verdict import RunTally
from gpulib.runtime.cache import cache_path, read_cached, write_cached
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import MAX_THREADS, Launch, Launched
from gpulib.runtime.layouts import padding_of
from gpulib.runtime.lines import Site, locate, user_calls, user_site
from gpulib.runtime.naming import arguments_into, users_files, users_variable
from gpulib.runtime.source import Compiled
from gpulib.runtime.strided import Strided
from gpulib.runtime.views import ViewSampler


def _cached_code(key: tuple[str, ...], make: Callable[[], bytes]) -> bytes:
    path = cache_path("native", *key)
    code = read_cached(path)
    if code is None:
        write_cached(path, code := make())
    return code


Compiler.cached = _cached_code


class _Allocation:
    __slots__ = ("backend", "nbytes", "ptr")

    def __init__(self, backend: "CpuBackend", ptr: int, nbytes: int, origin: Site | Line | None):
        self.backend, self.ptr, self.nbytes = backend, ptr, nbytes
        backend.allocated += nbytes
        backend.origins[ptr] = origin

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # by then the emulator's modules may be gone
            self.backend.allocated -= self.nbytes
            del self.backend.origins[self.ptr]
            self.backend.device.free(self.ptr)


class CpuBackend(RunTally):
    name = "cpu"
    device_name = "the emulator"

    def __init__(self, gpu: Gpu | None = None) -> None:
        super().__init__()
        gpu = self.gpu = gpu or chosen_gpu()
        self.model: Gpu | None = gpu
        self.arch = gpu.arch
        self.multiprocessors, self.shared_limit = gpu.multiprocessors, gpu.shared_limit
        self.device = Device(gpu)
        self.allocated = 0
        self.launches_ever = 0  # neither `begin` nor `reset` clears this
        self.origins: dict[int, Site | Line | None] = {}  # where each allocation was made
        self.refusal: EmulatorRefusal | None = None  # the last, in case the program swallowed it
        self.interrupted: str | None = None  # the last kernel that Ctrl-C ended
        self.pending: BaseException | None = None  # met under C++, and left for the next wait
        self.progress: Callable[[str, int, int], None] | None = None  # kernel, blocks done, of
        self.on_wait: Callable[[], None] | None = None  # the host has waited for all streams
        self._constants: WeakKeyDictionary[PtxModule, dict[str, _Allocation]] = WeakKeyDictionary()
        self._running: Launched | None = None
        self._views = ViewSampler()
        self._observer_makers: list[Callable[[Launch], Sequence[Observer]]] = []

    def begin(self, options: CheckOptions) -> None:
        super().begin(options)
        self._views = ViewSampler()

    def allocate(self, nbytes: int, memory: str, origin: Line | None = None) -> _Allocation:
        return _Allocation(self, self.device.allocate(nbytes), nbytes, origin or user_site())

    def adopt(self, address: int, nbytes: int) -> _Allocation:
        """An allocation whose bytes are host memory, which the caller keeps alive."""
        return _Allocation(self, self.device.adopt(address, nbytes), nbytes, None)

    def origin(self, ptr: int) -> Line | None:
        origin = self.origins.get(ptr)
        return origin if isinstance(origin, Line) else locate(origin)

    def reaches(self, address: int) -> bool:
        return address == 0 or address >> WINDOW_BITS >= HOST_WINDOWS

    def free_memory(self) -> int:
        host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return min(self.gpu.memory, host) - self.allocated

    def upload(self, ptr: int, data: np.ndarray, written: np.ndarray | None = None) -> None:
        self.synchronize()
        self.device.write(ptr, data, written=written)

    def download(self, ptr: int, nbytes: int) -> np.ndarray:
        self.synchronize()
        return self.device.read(ptr, nbytes)

    def written(self, ptr: int, nbytes: int) -> np.ndarray | None:
        return self.device.written(ptr, nbytes)

    def register_host(self, address: int, nbytes: int) -> int:
        self.synchronize()
        return self.device.register_host(address, nbytes)

    def unregister_host(self, address: int) -> None:
        self.device.unregister_host(address)
        self.synchronize()

    def load(self, compiled: Compiled, file: str, debug_ptx: Callable[[], str | None]) -> PtxModule:
        self.raise_fault()
        with self._noting_refusals():
            own_files = users_files(read_source(compiled.ptx).paths, file)
            return self.device.load(compiled.ptx, file, own_files.get, debug_ptx)

    def variable(self, module: PtxModule, symbol: str) -> tuple[int, int]:
        address, nbytes = module.symbol(symbol)
        region = self.device.heap.find(address)
        if region is None or region.space != "const":
            return address, nbytes
        # Only its own module's kernels see a constant as read-only. To the host, and so to the
        # kernel behind `x[...] = 1`, the driver gives the same bytes as global memory.
        aliases = self._constants.setdefault(module, {})
        if symbol not in aliases:
            aliases[symbol] = self.adopt(self.device.view(address, nbytes).ctypes.data, nbytes)
        return aliases[symbol].ptr, nbytes

    def function(self, module: PtxModule, symbol: str, entry: Entry) -> Function:
        self.raise_fault()
        with self._noting_refusals():
            self.device.check_kernel(module, symbol)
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
        launched = self._running = Launched(launch.kernel, user_calls(sys._getframe()))
        observers = [each for make in self._observer_makers for each in make(launch)]
        rewind = launch.rewind = Rewind()  # lets a faulty launch run again, to show its variables
        if not launch.kernel.is_library:
            observers.insert(0, rewind)
        if self.progress:
            observers.append(Progress(partial(self.progress, launch.kernel.name)))
        footprint = None
        if self._views.takes(launch, self.device.heap):
            observers.append(footprint := Footprint())
        try:
            checked = self.device.launch(
                module,
                symbol,
                launch.grid,
                launch.block,
                launch.params,
                launch.shared_mem,
                partial(self.describe, launch),
                name=launch.kernel.name,
                options=self._options_for_launch(),
                observers=observers,
                blocks=launch.blocks,
                cooperative=launch.kernel.cooperative,
                cluster=launch.cluster,
                registers=lambda: function.registers,
                relocate=launch.kernel.quote,
            )
        except EmulatorRefusal as refusal:
            launch.kernel.relocate(refusal)
            self.refusal = refusal
            raise
        except KeyboardInterrupt:
            self.interrupted = launch.kernel.name
            raise
        except KernelFault as error:
            fault = with_variables(rewind, error.fault)
            self._fault, self.fault_is_known = launched.blame(fault), False
            checked = error.checked
        else:
            self._fill_padding(launch)
            if footprint and (strayed := outside_view(footprint, rewind)):
                self.warn(launched.blame(strayed))
        finally:
            self._running = None
        self._launches += 1
        self.launches_ever += 1
        self._looked_only_for(checked.checks)
        for warning in checked.warnings:
            if self.is_new(launched.blame(warning)):  # a loop of launches pays for one second run
                warning = with_variables(rewind, warning)
            self.warn(launched.blame(warning))
        rewind.run = None  # it points back at the launch, whose arrays would wait for the collector

    def _options_for_launch(self) -> CheckOptions:
        """Under a seed, each launch has an order of its own, as two calls on a GPU have."""
        if self.options.order is None:
            return self.options
        return replace(self.options, order=self.options.order + (self._launches << 64))

    @contextmanager
    def observing(self, make: Callable[[Launch], Sequence[Observer]]) -> Iterator[None]:
        """Attach the emulator observers that `make` gives for each launch inside the `with`."""
        self._observer_makers.append(make)
        try:
            yield
        finally:
            self._observer_makers.remove(make)

    def describe(self, launch: Launch, start: int, nbytes: int) -> list[Argument]:
        """The arguments that point into an allocation."""
        arguments = arguments_into(launch, start, nbytes)
        if not launch.kernel.is_library or start not in self.origins:
            return arguments
        # The parameters of gpulib's own kernels mean nothing to the user.
        argument = users_variable(start, nbytes) or next(iter(arguments), None)
        if argument is None:
            return []
        if origin := self.origin(start):
            description = f"{argument.description}, allocated at {origin}"
            argument = argument._replace(description=description)
        return [argument]

    def report(self, fault: Fault) -> None:
        """Keep a fault that the host's own code has made, as a kernel's is kept."""
        if self._fault is None:
            self._fault, self.fault_is_known = fault, False

    def _take_pending(self) -> BaseException | None:
        error, self.pending = self.pending, None
        if isinstance(error, DeviceError):
            self.report(error.fault)
        return error

    def synchronize(self) -> None:
        if self.on_wait:
            self.on_wait()
        self.raise_fault()

    def raise_fault(self) -> None:
        """As any call that waits does, even if it waits for only one stream."""
        if self.pending and (error := self._take_pending()) and not self._fault:
            raise error
        if self._fault:
            if self._fault.surfaced_at is None and (noticed := locate(user_site())):
                self._fault = replace(self._fault, surfaced_at=noticed)
            raise self._device_error(self._fault)

    @property
    def has_faulted(self) -> bool:
        """Unlike `fault`, this does not count as the program having noticed."""
        return self._fault is not None

    def fault(self) -> Fault | None:
        self._take_pending()
        self.fault_is_known = self._fault is not None
        return self._fault

    def reset(self) -> None:
        """Forget the fault, which no GPU can do. Memory stays as the faulty launch left it."""
        self._fault, self.fault_is_known, self.refusal = None, False, None

    def stream(self) -> int:
        return 0

    def capturing(self) -> bool:
        return False

    def wait_for_stream(self, stream: int) -> None:
        """The emulator has one stream."""

    def mark_launches(self) -> None:
        """The emulator always knows."""

    def running(self) -> Fault | None:
        launched, position = self._running, self.device.position()
        if launched is None or position is None:
            return None
        return launched.blame(position)

    @contextmanager
    def _noting_refusals(self) -> Iterator[None]:
        try:
            yield
        except EmulatorRefusal as refusal:
            self.refusal = refusal
            raise

    def _fill_padding(self, launch: Launch) -> None:
        """Count the padding in an array of structs as written, since no kernel has to write it."""
        for position, array in enumerate(launch.args):
            if not isinstance(array, Strided):
                continue
            pointee = launch.kernel.parameters[position].type.pointee
            may_be_padded = pointee and (pointee.is_struct or pointee.item)
            padding = padding_of(pointee) if pointee and may_be_padded else None
            if padding is None:
                continue
            nbytes = array.size * array.dtype.itemsize
            written = self.device.written(array.ptr, nbytes)
            if written is not None:
                self.device.mark(array.ptr, nbytes, written | np.resize(padding, nbytes))
