"""Sending a Numba device array from the emulator. Its memory is one of gpulib's buffers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulib import adapters
from gpulib.runtime.memory import Buffer


@dataclass(repr=False)
class ParkedArray:
    """Such an array in a process where Numba has no device. A worker gets it as Numba's own."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]

    def copy_to_host(self) -> np.ndarray:
        data = self.buffer.read(0, self.buffer.nbytes)
        return np.ndarray(self.shape, self.dtype, data, self.offset, self.strides).copy("A")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.buffer, self.offset, self.shape, self.dtype, self.strides)

    def __repr__(self) -> str:
        return f"<Numba device array, {self.dtype}{list(self.shape)}, for %%isolate cells>"


def reduce(array: Any) -> tuple[Any, ...]:
    from gpulib.adapters.memory import view_of_interface  # it imports the emulator

    _, buffer = view_of_interface(array)
    offset = array.__cuda_array_interface__["data"][0] - buffer.ptr
    return ParkedArray(buffer, offset, array.shape, array.dtype, array.strides).__reduce__()


def _rebuild(buffer: Buffer, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    if not adapters.installed():
        return ParkedArray(buffer, offset, shape, dtype, strides)
    from numba import cuda
    from numba.cuda.cudadrv import devicearray, driver

    address = driver.binding.CUdeviceptr(buffer.ptr + offset)
    size = buffer.nbytes - offset
    memory = driver.MemoryPointer(cuda.current_context(), address, size, owner=buffer)
    return devicearray.DeviceNDArray(shape, strides, dtype, gpu_data=memory)
