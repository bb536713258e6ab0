"""The `cuda` back end, on CuPy's memory pool, streams and driver calls."""

import ctypes
import struct
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from threading import Lock
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver as bindings
from cupy.cuda import driver, get_current_stream, runtime

from gpulib.faults import (
    KIND_OF_CODE,
    BackendError,
    Checked,
    CompileError,
    DeviceError,
    Fault,
    Line,
)
from gpulib.runtime.backends import streams
from gpulib.runtime.backends.marks import Marks
from gpulib.runtime.backends.protocol import Allocation, Function
from gpulib.runtime.backends.verdict import Verdict
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.driver import CUDA_12_CURE, driver_version
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import Launch, Launched
from gpulib.runtime.lines import locate, user_site, user_stack
from gpulib.runtime.source import Compiled

_CUDA_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
_CHECKS = ("illegal_address", "misaligned_address", "device_assert")  # what hardware notices
_NO_CONTEXT = 201
_BAD_PTX = (200, 209, 218, 222)
_GRID_TOO_LARGE = 720  # for a cooperative launch
_MEMCPY_DEFAULT = 4
_HOST_REGISTER_MAPPED = 2
_MAX_THREADS, _STATIC_SHARED, _REGISTERS, _DYNAMIC_SHARED = 0, 1, 4, 8  # CUfunction_attribute

_CONFIG = struct.Struct("7IPPI4x")  # CUlaunchConfig
# Each is a CUlaunchAttribute, turned on: COOPERATIVE, and PROGRAMMATIC_STREAM_SERIALIZATION.
_COOPERATIVE = ctypes.create_string_buffer(struct.pack("i4xi60x", 2, 1))
_EARLY = ctypes.create_string_buffer(struct.pack("i4xi60x", 6, 1))
_launch_extended = ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx


class _Handle:
    """A loaded function, with a parameter buffer that its launches reuse."""

    def __init__(self, module: Any, symbol: str, entry: Entry) -> None:
        self._function = module.get_function(symbol)
        self.ptr = self._function.ptr
        self.params = ctypes.create_string_buffer(sum(s.offset + s.size for s in entry.slots[-1:]))
        addresses = [ctypes.addressof(self.params) + slot.offset for slot in entry.slots]
        self._table = (ctypes.c_void_p * len(addresses))(*addresses)
        self.table = ctypes.addressof(self._table)
        self.for_ctypes = ctypes.c_void_p(self.ptr), self._table
        self.shared_granted = driver.funcGetAttribute(_DYNAMIC_SHARED, self.ptr)


class CudaBackend(Verdict):
    name = "cuda"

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
        self._marks: Marks[Launched] | None = None
        self._unconfirmed: deque[Launched] = deque(maxlen=4096)
        self._other_streams = 0  # not 0 if any of those is off the default stream
        self._in_graphs: list[Allocation] = []  # a graph uses its memory each time that it runs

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
        if handle <= streams.LEGACY_STREAM:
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

    def mark_launches(self) -> None:
        self._marks = self._marks or Marks()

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

    def load(self, compiled: Compiled, file: str, debug_ptx: Callable[[], str | None]) -> Any:
        with self._faults():
            self._device.use()
            module = cupy.cuda.function.Module()
            try:
                module.load(compiled.cubin or compiled.ptx.encode())
            except driver.CUDADriverError as error:
                if error.status in _BAD_PTX:
                    raise CompileError(f"the driver rejects {file}: {error}") from None
                raise
            return module

    def variable(self, module: Any, symbol: str) -> tuple[int, int]:
        status, address, nbytes = bindings.cuModuleGetGlobal(module.ptr, symbol.encode())
        with self._faults():
            driver.check_status(int(status))
        return int(address), nbytes

    def function(self, module: Any, symbol: str, entry: Entry) -> Function:
        with self._faults():
            self._device.use()
            handle = _Handle(module, symbol, entry)
            return Function(
                handle=handle,
                static_shared=driver.funcGetAttribute(_STATIC_SHARED, handle.ptr),
                max_threads=driver.funcGetAttribute(_MAX_THREADS, handle.ptr),
                launch_bound=entry.launch_bound,
                registers=driver.funcGetAttribute(_REGISTERS, handle.ptr),
            )

    def launch(self, function: Function, launch: Launch) -> None:
        stream = get_current_stream().ptr
        try:
            # `stream in` spares the usual case, a tensor on the default stream, all the work.
            if launch.streams and (len(launch.streams) > 1 or stream not in launch.streams):
                with streams.in_order_with(launch.streams, stream) as chosen:
                    self._launch_on(chosen, function.handle, launch)
            else:
                self._launch_on(stream, function.handle, launch)
        except _CUDA_ERRORS as error:
            if error.status == _GRID_TOO_LARGE:
                raise self._too_many_blocks(function.handle, launch) from None
            if error.status != _NO_CONTEXT or driver.ctxGetCurrent():
                raise self._translate(error) from None
            self._enter_context()  # this thread's first CUDA call
            self.launch(function, launch)

    def _launch_on(self, stream: int, handle: _Handle, launch: Launch) -> None:
        kernel, shared, marks = launch.kernel, launch.shared_mem, self._marks
        (gx, gy, gz), (bx, by, bz) = launch.grid, launch.block
        caller = sys._getframe(3)  # of `launch.start`
        if marks:
            launched = Launched(kernel, user_stack(caller))
        else:  # the whole stack would slow every launch of a program that asked for no blame
            site = user_site(caller)
            launched = Launched(kernel, (site,) if site else ())
        with self._lock:
            if shared > handle.shared_granted:
                driver.funcSetAttribute(handle.ptr, _DYNAMIC_SHARED, shared)
                handle.shared_granted = shared
            handle.params.raw = launch.params
            if marks:
                marks.begin(stream, launched, in_graph=streams.is_capturing(stream))
            try:
                if kernel.starts_early or kernel.cooperative:
                    mode = ctypes.addressof(_COOPERATIVE if kernel.cooperative else _EARLY)
                    config = _CONFIG.pack(gx, gy, gz, bx, by, bz, shared, stream, mode, 1)
                    driver.check_status(_launch_extended(config, *handle.for_ctypes, None))
                else:
                    driver.launchKernel(
                        handle.ptr, gx, gy, gz, bx, by, bz, shared, stream, handle.table, 0
                    )
            finally:
                if marks:
                    marks.end(stream)
            self._unconfirmed.append(launched)
            self._other_streams |= stream
            self._launches += 1

    def _enter_context(self) -> None:
        runtime.setDevice(self._device.id)
        runtime.free(0)

    def _too_many_blocks(self, handle: _Handle, launch: Launch) -> ValueError:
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
        if not self._other_streams and not stream.ptr:
            self._unconfirmed.clear()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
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
        return self._device_error(self._fault)


def _blame(fault: Fault, suspects: Iterable[Launched], otherwise: str) -> Fault:
    """Name the cause if there is one suspect, and otherwise say who they are."""
    distinct = {(launched.kernel.name, launched.site): launched for launched in suspects}
    if len(distinct) == 1:
        (culprit,) = distinct.values()
        return culprit.blame(fault)
    names = "".join(f"\nsuspect: `{name}`, at {locate(site)}" for name, site in list(distinct)[:8])
    return replace(fault, message=f"{fault.message}{names}\n{otherwise}")
