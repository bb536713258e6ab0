"""The `cuda` back end, on CuPy's memory pool, streams and driver calls."""

import ctypes
import struct
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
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
    CheckOptions,
    CompileError,
    DeviceError,
    Fault,
)
from gpulib.runtime.backends.marks import Launched, Marks, blame
from gpulib.runtime.backends.protocol import Allocation, Function
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.driver import driver_version
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import locate, user_site
from gpulib.runtime.source import Compiled

_CUDA_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
_CHECKS = ("illegal_address", "misaligned_address", "device_assert")  # what hardware notices
_NO_CONTEXT = 201
_BAD_PTX = (200, 218, 222)
_MEMCPY_DEFAULT = 4
_HOST_REGISTER_MAPPED = 2
_MAX_THREADS, _STATIC_SHARED, _REGISTERS, _DYNAMIC_SHARED = 0, 1, 4, 8  # CUfunction_attribute

_CONFIG = struct.Struct("7IPPI4x")  # CUlaunchConfig
# A CUlaunchAttribute that turns on PROGRAMMATIC_STREAM_SERIALIZATION.
_ATTRIBUTE = ctypes.create_string_buffer(struct.pack("i4xi60x", 6, 1))
_EARLY = ctypes.addressof(_ATTRIBUTE)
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


class CudaBackend:
    name = "cuda"

    def __init__(self) -> None:
        if nvrtc_version()[0] > driver_version()[0]:
            raise BackendError(
                f"NVRTC is from CUDA {nvrtc_version()[0]}, but the driver runs CUDA "
                f'{driver_version()[0]} at most. Update it, or install the "cuda12" extra.'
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
        self._marks: Marks | None = None
        self._unconfirmed: deque[Launched] = deque(maxlen=4096)
        self._other_streams = 0  # not 0 if any of those is off the default stream
        self._fault: Fault | None = None
        self._launches = 0

    def begin(self, options: CheckOptions) -> None:
        self._launches = 0

    def checked(self) -> Checked:
        return Checked(self._launches, _CHECKS if self._launches else ())

    def fault(self) -> Fault | None:
        try:
            self.synchronize()
        except DeviceError as error:
            return error.fault
        return None

    def stream(self) -> int:
        return get_current_stream().ptr

    def mark_launches(self) -> None:
        self._marks = self._marks or Marks()

    def allocate(self, nbytes: int, memory: str) -> Allocation:
        try:
            return (cupy.cuda.alloc if memory == "device" else cupy.cuda.malloc_managed)(nbytes)
        except _CUDA_ERRORS as error:
            raise self._translate(error) from None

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

    def load(self, compiled: Compiled, file: str) -> Any:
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
        kernel, shared = launch.kernel, launch.shared_mem
        (gx, gy, gz), (bx, by, bz) = launch.grid, launch.block
        handle, marks, stream = function.handle, self._marks, get_current_stream().ptr
        launched = kernel, user_site(sys._getframe(3))  # the kernel's caller
        try:
            with self._lock:
                if shared > handle.shared_granted:
                    driver.funcSetAttribute(handle.ptr, _DYNAMIC_SHARED, shared)
                    handle.shared_granted = shared
                handle.params.raw = launch.params
                if marks:
                    marks.begin(stream, launched)
                try:
                    if kernel.starts_early:
                        config = _CONFIG.pack(gx, gy, gz, bx, by, bz, shared, stream, _EARLY, 1)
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
        except _CUDA_ERRORS as error:
            if error.status != _NO_CONTEXT or driver.ctxGetCurrent():
                raise self._translate(error) from None
            runtime.setDevice(self._device.id)  # this thread's first CUDA call
            runtime.free(0)
            self.launch(function, launch)

    def synchronize(self) -> None:
        with self._faults():
            runtime.deviceSynchronize()
        self._unconfirmed.clear()
        self._other_streams = 0

    def running(self) -> Fault | None:
        suspects = self._marks.under_way() if self._marks else []
        return blame(Fault("timeout", ""), suspects, "") if suspects else None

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
                self._fault = blame(fault, self._marks.under_way(), advice)
            else:
                advice = "gpulib.isolate() names the launch that caused it."
                self._fault = blame(fault, self._unconfirmed, advice)
        return DeviceError(self._fault)
