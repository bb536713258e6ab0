"""CuPy's classes for devices and for raw device memory."""

from typing import Any, NoReturn

import numpy as np

from gpulib.adapters import gpu
from gpulib.adapters.memory import SharedBuffer, buffer_at, copy_bytes, set_bytes, unwritten_buffer
from gpulib.adapters.refusals import refuse, unserved_method

ATTRIBUTES = {
    "MaxThreadsPerBlock": 1024,
    "MaxBlockDimX": 1024,
    "MaxBlockDimY": 1024,
    "MaxBlockDimZ": 64,
    "MaxGridDimX": 2**31 - 1,
    "MaxGridDimY": 65535,
    "MaxGridDimZ": 65535,
    "MaxSharedMemoryPerBlock": gpu.SHARED_WITHOUT_OPT_IN,
    "MaxSharedMemoryPerBlockOptin": gpu.SHARED_WITH_OPT_IN,
    "MaxSharedMemoryPerMultiprocessor": gpu.SHARED_WITH_OPT_IN + 1024,
    "TotalConstantMemory": 65536,
    "WarpSize": 32,
    "MaxRegistersPerBlock": gpu.REGISTERS,
    "MaxRegistersPerMultiprocessor": gpu.REGISTERS,
    "MultiProcessorCount": gpu.MULTIPROCESSORS,
    "MaxThreadsPerMultiProcessor": gpu.THREADS_PER_MULTIPROCESSOR,
    "MaxBlocksPerMultiprocessor": 32,
    "L2CacheSize": gpu.L2_BYTES,
    "CooperativeLaunch": 1,
    "ManagedMemory": 1,
}


class Properties(dict[Any, Any]):
    """A real device has more of them, such as its clock rates."""

    def __missing__(self, name: Any) -> NoReturn:
        refuse(f"the device property {name!r}")


class Device:
    __module__ = "cupy.cuda.device"

    id = 0
    compute_capability = "".join(map(str, gpu.COMPUTE_CAPABILITY))
    pci_bus_id = "0000:00:00.0"
    cublas_handle = property(unserved_method("cupy.cuda.Device.cublas_handle"))
    cusolver_handle = property(unserved_method("cupy.cuda.Device.cusolver_handle"))
    cusolver_sp_handle = property(unserved_method("cupy.cuda.Device.cusolver_sp_handle"))
    cusparse_handle = property(unserved_method("cupy.cuda.Device.cusparse_handle"))

    def __init__(self, device: Any = None) -> None:
        self.id = 0 if device is None else int(device)

    @property
    def attributes(self) -> dict[str, int]:
        return Properties(ATTRIBUTES)

    @property
    def mem_info(self) -> tuple[int, int]:
        return gpu.memory_info()

    def use(self) -> "Device":
        gpu.check_device(self.id)
        return self

    def synchronize(self) -> None:
        gpu.synchronize()

    def __enter__(self) -> "Device":
        return self.use()

    def __exit__(self, *exception: object) -> None:
        pass

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __reduce__(self) -> Any:
        return _device, (self.id,)


def _device(index: int) -> Device:
    return Device(index)


class BaseMemory:
    """An allocation, or the part of one from `start` on."""

    device_id = 0
    device = Device(0)

    def __init__(
        self, buffer: SharedBuffer, start: int = 0, size: int | None = None, owner: Any = None
    ) -> None:
        self.buffer, self.start, self.owner = buffer, start, owner
        self.size = buffer.nbytes if size is None else size

    @property
    def ptr(self) -> int:
        return self.buffer.ptr + self.start

    def __int__(self) -> int:
        return self.ptr


class Memory(BaseMemory):
    def __init__(self, size: int) -> None:
        super().__init__(unwritten_buffer(size))


class UnownedMemory(BaseMemory):
    def __init__(self, ptr: int, size: int, owner: Any, device_id: int = -1) -> None:
        if not size:
            super().__init__(SharedBuffer(np.empty(0, np.uint8)))
            return
        buffer = buffer_at(ptr, owner)
        super().__init__(buffer, ptr - buffer.ptr, size, owner)


class MemoryPointer:
    __module__ = "cupy.cuda.memory"

    device_id = 0
    device = Device(0)

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        self.mem, self.offset = mem, offset

    @property
    def ptr(self) -> int:
        return self.mem.ptr + self.offset

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, nbytes: int) -> "MemoryPointer":
        return MemoryPointer(self.mem, self.offset + nbytes)

    __radd__ = __add__

    def __sub__(self, nbytes: int) -> "MemoryPointer":
        return self + -nbytes

    def copy_from(self, mem: Any, size: int, stream: Any = None) -> None:
        copy_bytes(self.ptr, mem, size)

    def copy_to_host(self, mem: Any, size: int, stream: Any = None) -> None:
        copy_bytes(mem, self.ptr, size)

    def memset(self, value: int, size: int, stream: Any = None) -> None:
        set_bytes(self.ptr, value, size)

    copy_from_device = copy_from_host = copy_from
    copy_from_async = copy_from_device_async = copy_from_host_async = copy_from
    copy_to_host_async = copy_to_host
    memset_async = memset


def alloc(size: int) -> MemoryPointer:
    return MemoryPointer(Memory(size), 0)
