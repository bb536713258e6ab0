"""A module that the driver has loaded, and its kernels."""

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as bindings
from cupy.cuda import driver

from gpulib.faults import CompileError
from gpulib.runtime.backends.protocol import Function
from gpulib.runtime.compilers.ptxas import Resources
from gpulib.runtime.entry import Entry
from gpulib.runtime.launch import Launch
from gpulib.runtime.source import Compiled

_BAD_CODE = (200, 209, 218, 222)  # the driver's errors for PTX or machine code that it cannot load
_MAX_THREADS, _STATIC_SHARED, _REGISTERS, _DYNAMIC_SHARED = 0, 1, 4, 8  # CUfunction_attribute

_CONFIG = struct.Struct("7IPPI4x")  # CUlaunchConfig
# Each is a CUlaunchAttribute, turned on: COOPERATIVE, and PROGRAMMATIC_STREAM_SERIALIZATION.
_COOPERATIVE = ctypes.create_string_buffer(struct.pack("i4xi60x", 2, 1))
_EARLY = ctypes.create_string_buffer(struct.pack("i4xi60x", 6, 1))
_launch_extended = ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx


class CudaModule:
    """CuPy has such a class, but after a fault it prints a traceback for each that it unloads."""

    _loaded: Any = None

    def __init__(self, compiled: Compiled, file: str) -> None:
        status, loaded = bindings.cuModuleLoadData(compiled.cubin or compiled.ptx.encode() + b"\0")
        if status in _BAD_CODE:
            raise CompileError(f"the driver rejects {file}: {driver.CUDADriverError(int(status))}")
        driver.check_status(int(status))
        self._loaded = loaded

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._loaded is not None and not exiting():
            bindings.cuModuleUnload(self._loaded)  # a fault sticks, and surfaces at the next call

    def variable(self, symbol: str) -> tuple[int, int]:
        status, address, nbytes = bindings.cuModuleGetGlobal(self._loaded, symbol.encode())
        if status == bindings.CUresult.CUDA_ERROR_NOT_FOUND:
            raise LookupError(f"the compiler has dropped `{symbol}`, since no kernel uses it.")
        driver.check_status(int(status))
        return int(address), nbytes

    def function(self, symbol: str, entry: Entry) -> Function:
        status, function = bindings.cuModuleGetFunction(self._loaded, symbol.encode())
        driver.check_status(int(status))
        ptr = int(function)
        return Function(
            handle=Handle(self, ptr, entry),
            static_shared=driver.funcGetAttribute(_STATIC_SHARED, ptr),
            max_threads=driver.funcGetAttribute(_MAX_THREADS, ptr),
            launch_bound=entry.launch_bound,
            resources=Resources(driver.funcGetAttribute(_REGISTERS, ptr)),
        )


class Handle:
    """A loaded kernel, with a parameter buffer that its launches reuse."""

    def __init__(self, module: CudaModule, ptr: int, entry: Entry) -> None:
        self.module, self.ptr = module, ptr
        size = max((slot.offset + slot.size for slot in entry.slots), default=0)
        self.params = ctypes.create_string_buffer(size)
        # The driver takes the parameters as a table with the address of each.
        addresses = [ctypes.addressof(self.params) + slot.offset for slot in entry.slots]
        self._table = (ctypes.c_void_p * len(addresses))(*addresses)
        self.table = ctypes.addressof(self._table)
        self._function = ctypes.c_void_p(ptr)
        self.shared_granted = driver.funcGetAttribute(_DYNAMIC_SHARED, ptr)

    def grant_shared(self, nbytes: int) -> None:
        """Opt in to more dynamic shared memory than the 48 KiB that every kernel may have."""
        driver.funcSetAttribute(self.ptr, _DYNAMIC_SHARED, nbytes)
        self.shared_granted = nbytes

    def launch_in_mode(self, launch: Launch, stream: int) -> None:
        """A cooperative or an early launch, for which CuPy's plain call has no argument."""
        mode = ctypes.addressof(_COOPERATIVE if launch.kernel.cooperative else _EARLY)
        (gx, gy, gz), (bx, by, bz) = launch.grid, launch.block
        config = _CONFIG.pack(gx, gy, gz, bx, by, bz, launch.shared_mem, stream, mode, 1)
        driver.check_status(_launch_extended(config, self._function, self._table, None))
