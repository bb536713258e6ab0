"""The `cuda` back end, on CuPy's memory pool, streams and driver calls."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from threading import Lock

import cupy
import numpy as np
from cuda.bindings import driver as bindings
from cupy.cuda import driver, get_current_stream, runtime

from gpulib.emulator.gpus import Gpu
from gpulib.faults import KIND_OF_CODE, BackendError, Checked, DeviceError, Fault, Line
from gpulib.runtime.backends import streams
from gpulib.runtime.backends.cuda_module import CudaModule, Handle
from gpulib.runtime.backends.marks import LEGACY_STREAM, Marks
from gpulib.runtime.backends.protocol import Allocation, Function
from gpulib.runtime.backends.verdict import RunTally
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.driver import CUDA_12_CURE, driver_version
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import Launch, Launched
from gpulib.runtime.lines import Call, locate, user_calls, user_site
from gpulib.runtime.loading import KernelDescription
from gpulib.runtime.source import Compiled

_CUDA_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
_CHECKS = ("illegal_address", "misaligned_address", "device_assert")  # what hardware notices
_NO_CONTEXT = 201
_GRID_TOO_LARGE = 720  # for a cooperative launch
_MEMCPY_DEFAULT = 4
_HOST_REGISTER_MAPPED = 2

# The fields of a `Launched`. Every launch leaves one, and a plain tuple is the cheapest to make.
Noted = tuple[KernelDescription, list[Call]]


class CudaBackend(RunTally):
    name = "cuda"
    model: Gpu | None = None

    def __init__(self) -> None:
        super().__init__()
        if nvrtc_version()[0] > driver_version()[0]:
            raise BackendError(
                f"NVRTC is from CUDA {nvrtc_version()[0]}, but the driver runs CUDA "
                f"{driver_version()[0]} at most. Update the driver, or run {CUDA_12_CURE}."
            )
        self._device = cupy.cuda.Device()
        self._device.use()
        runtime.free(0)  # opens the context
        properties = runtime.getDeviceProperties(self._device.id)
        self.device_name = properties["name"].decode()
        self.arch = f"sm_{properties['major']}{properties['minor']}"
        self.multiprocessors = properties["multiProcessorCount"]
        self.shared_limit = properties["sharedMemPerBlockOptin"]
        self._lock = Lock()
        self._marks: Marks[Noted] | None = None
        # The launches since the last wait. Without marks, any of them may have caused a fault.
        self._unconfirmed: deque[Noted] = deque(maxlen=4096)
        self._other_streams = 0  # not 0 if any of those is off the default stream
        self._in_graphs: list[Allocation] = []  # a graph uses its memory each time that it runs
        # With core dumps on, the driver reports a fault late, and an assert as a launch failure.
        self.after_call: Callable[[], None] | None = None  # may raise the driver's error
        self.explain: Callable[[Fault], Fault] | None = None  # may correct a new fault

    def checked(self) -> Checked:
        self._looked_only_for(_CHECKS)
        return super().checked()

    def fault(self) -> Fault | None:
        try:
            self.synchronize()
        except DeviceError as error:
            return error.fault
        except _CUDA_ERRORS:  # no kernel's: a capture that is still open forbids waiting
            pass
        return None

    def stream(self) -> int:
        # A handle will not do: it is used again, and all per-thread default streams share one.
        handle = get_current_stream().ptr
        if handle <= LEGACY_STREAM:
            return 0
        status, number = bindings.cuStreamGetId(handle)
        if status:  # this thread may have no context yet
            with self._faults():
                self._enter_context()
                status, number = bindings.cuStreamGetId(handle)
                driver.check_status(int(status))
        return number + 1

    def capturing(self) -> bool:
        return streams.is_capturing(get_current_stream().ptr)

    def wait_for_stream(self, stream: int) -> None:
        with self._faults():
            streams.make_wait(get_current_stream().ptr, stream)

    def mark_launches(self, marks: Marks[Noted] | None = None) -> None:
        self._marks = marks or self._marks or Marks()

    def allocate(self, nbytes: int, memory: str, origin: Line | None = None) -> Allocation:
        try:
            if memory == "device":
                allocation = cupy.cuda.alloc(nbytes)
            else:
                allocation = cupy.cuda.malloc_managed(nbytes)
            if get_current_stream().ptr and self.capturing():
                self._in_graphs.append(allocation)
        except _CUDA_ERRORS as error:
            raise self._translate(error) from None
        return allocation

    def origin(self, ptr: int) -> None:
        return None

    def reaches(self, address: int) -> bool:
        return True

    def free_memory(self) -> int:
        with self._faults():
            return runtime.memGetInfo()[0]

    def upload(self, ptr: int, data: np.ndarray, written: np.ndarray | None = None) -> None:
        self._copy(ptr, data.ctypes.data, data.nbytes)

    def download(self, ptr: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, "u1")
        self._copy(data.ctypes.data, ptr, nbytes)
        return data

    def written(self, ptr: int, nbytes: int) -> None:
        return None

    def register_host(self, address: int, nbytes: int) -> int:
        with self._faults():
            runtime.hostRegister(address, nbytes, _HOST_REGISTER_MAPPED)
            return runtime.pointerGetAttributes(address).devicePointer

    def unregister_host(self, address: int) -> None:
        with self._faults():
            runtime.hostUnregister(address)

    def load(
        self, compiled: Compiled, file: str, debug_ptx: Callable[[], str | None]
    ) -> CudaModule:
        with self._faults():
            self._enter_context()
            return CudaModule(compiled, file)

    def variable(self, module: CudaModule, symbol: str) -> tuple[int, int]:
        with self._faults():
            self._enter_context()
            return module.variable(symbol)

    def function(self, module: CudaModule, symbol: str, entry: Entry) -> Function:
        with self._faults():
            self._enter_context()
            return module.function(symbol, entry)

    def launch(self, function: Function, launch: Launch) -> None:
        stream = get_current_stream().ptr
        # The whole stack would slow every launch of a program that asked for no blame.
        caller = sys._getframe(2).f_back  # of the kernel, which called `launch.start`
        noted = launch.kernel, user_calls(caller, only_innermost=not self._marks)
        try:
            if launch.streams and launch.streams != {stream}:
                with streams.in_order_with(launch.streams, stream) as chosen:
                    self._launch_on(chosen, function.handle, launch, noted)
            else:
                self._launch_on(stream, function.handle, launch, noted)
        except _CUDA_ERRORS as error:
            if error.status == _GRID_TOO_LARGE:
                raise self._too_many_blocks(function.handle, launch) from None
            if error.status != _NO_CONTEXT or driver.ctxGetCurrent():
                raise self._translate(error) from None
            self._enter_context()  # this thread's first CUDA call
            self.launch(function, launch)

    def _launch_on(self, stream: int, handle: Handle, launch: Launch, noted: Noted) -> None:
        kernel, shared, marks = launch.kernel, launch.shared_mem, self._marks
        with self._lock:
            if shared > handle.shared_granted:
                handle.grant_shared(shared)
            handle.params.raw = launch.params
            if marks:
                marks.begin(stream, noted, stream != 0 and streams.is_capturing(stream))
            try:
                if kernel.starts_early or kernel.cooperative:
                    handle.launch_in_mode(launch, stream)
                else:
                    (gx, gy, gz), (bx, by, bz) = launch.grid, launch.block
                    driver.launchKernel(
                        handle.ptr, gx, gy, gz, bx, by, bz, shared, stream, handle.table, 0
                    )
            finally:
                if marks:
                    marks.end(stream)
            self._unconfirmed.append(noted)
            self._other_streams |= stream
            self._launches += 1

    def _enter_context(self) -> None:
        """A thread has no context until its first call to CUDA's runtime."""
        self._device.use()
        if not driver.ctxGetCurrent():
            runtime.free(0)

    def _too_many_blocks(self, handle: Handle, launch: Launch) -> ValueError:
        each = driver.occupancyMaxActiveBlocksPerMultiprocessor(
            handle.ptr, prod(launch.block), launch.shared_mem
        )
        return ValueError(
            f"{launch.kernel.name}(): a cooperative launch runs all its {prod(launch.grid):,} "
            f"blocks at once, but {self.device_name} holds {self.multiprocessors} × {each} = "
            f"{self.multiprocessors * each:,} of them. Use a smaller grid."
        )

    def synchronize(self) -> None:
        with self._faults():
            runtime.deviceSynchronize()
        self._unconfirmed.clear()
        self._other_streams = 0

    def running(self) -> Fault | None:
        suspects = self._marks.under_way() if self._marks else []
        return _blame(Fault("timeout", ""), suspects, "") if suspects else None

    def _copy(self, to: int, source: int, nbytes: int) -> None:
        stream = get_current_stream()
        with self._faults():
            if nbytes:
                runtime.memcpyAsync(to, source, nbytes, _MEMCPY_DEFAULT, stream.ptr)
            stream.synchronize()
        if not self._other_streams and not stream.ptr:  # then every launch has been waited for
            self._unconfirmed.clear()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
            if self.after_call:
                self.after_call()
        except _CUDA_ERRORS as error:
            raise self._translate(error) from None

    def _translate(self, error: Exception) -> Exception:
        """A DeviceError for the driver's word that a kernel faulted; any other error as it is."""
        code = getattr(error, "status", 0)
        if code not in KIND_OF_CODE:
            return error
        if self._fault is None:
            words = str(error).partition(": ")[2]
            fault = Fault(KIND_OF_CODE[code], words, code, surfaced_at=locate(user_site()))
            if self._marks:
                advice = "`gpulib triage` names the launch, whichever library made it."
                self._fault = _blame(fault, self._marks.under_way(), advice)
            else:
                advice = "gpulib.isolate() names the launch that caused it."
                self._fault = _blame(fault, self._unconfirmed, advice)
            if self.explain:
                self._fault = self.explain(self._fault)
        return self._device_error(self._fault)


def _blame(fault: Fault, suspects: Iterable[Noted], otherwise: str) -> Fault:
    """Name the cause if there is one suspect, and otherwise say who they are."""
    launches = (Launched(*noted) for noted in suspects)
    distinct = {(launched.kernel.name, launched.site): launched for launched in launches}
    if len(distinct) == 1:
        (culprit,) = distinct.values()
        return culprit.blame(fault)
    names = "".join(f"\nsuspect: `{name}`, at {locate(site)}" for name, site in list(distinct)[:8])
    return replace(fault, message=f"{fault.message}{names}\n{otherwise}")
