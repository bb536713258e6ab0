"""The memory under device tensors and pinned tensors, with its figures and its limit."""

import ctypes
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch

from gpulib.adapters import allocations, gpu
from gpulib.adapters.memory import SharedBuffer, buffer_at, bytes_at, copy_bytes, emulator
from gpulib.adapters.ordering import order
from gpulib.adapters.refusals import refuse
from gpulib.adapters.torch import glue

# CUDA's allocator hands out whole blocks, and takes whole pages from the driver.
BLOCK, PAGE = 512, 2 << 20


@dataclass
class Figure:
    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    def add(self, amount: int) -> None:
        self.current += amount
        self.peak = max(self.peak, self.current)
        if amount > 0:
            self.allocated += amount
        else:
            self.freed -= amount


class Usage:
    """What `torch.cuda.memory_stats` tells. Reserved memory is never fragmented here."""

    def __init__(self) -> None:
        self.count, self.allocated, self.requested, self.reserved = (Figure() for _ in range(4))
        self.figures = {
            **dict.fromkeys(("allocation", "active"), self.count),
            **dict.fromkeys(("allocated_bytes", "active_bytes"), self.allocated),
            "requested_bytes": self.requested,
            "reserved_bytes": self.reserved,
        }
        self.fraction, self.failures = 1.0, 0

    def check_room(self, nbytes: int) -> None:
        free, total = gpu.memory_info()
        if nbytes <= min(free, self.fraction * total - self.allocated.current):
            return
        self.failures += 1
        raise torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_mebibytes(nbytes)}. GPU 0 has a total "
            f"capacity of {_mebibytes(total)}, of which {_mebibytes(free)} is free. PyTorch has "
            f"allocated {_mebibytes(self.allocated.current)}, and is allowed "
            f"{_mebibytes(self.fraction * total)}."
        ) from None

    def change(self, nbytes: int, sign: int) -> None:
        self.count.add(sign)
        self.requested.add(sign * nbytes)
        self.allocated.add(sign * _round_up(nbytes, BLOCK))
        if self.allocated.current > self.reserved.current:
            self.fit_reserve()

    def fit_reserve(self) -> None:
        self.reserved.add(_round_up(self.allocated.current, PAGE) - self.reserved.current)

    def stats(self, device: int = 0) -> dict[str, Any]:
        figures = {name: {"all": asdict(figure)} for name, figure in self.figures.items()}
        return {**figures, "num_ooms": self.failures, "num_alloc_retries": 0}

    def summary(self, device: Any = None, abbreviated: bool = False) -> str:
        return "".join(
            f"{name} memory: {_mebibytes(figure.current)}, at most {_mebibytes(figure.peak)}\n"
            for name, figure in (("Allocated", self.allocated), ("Reserved", self.reserved))
        )

    def reset_peaks(self, device: int = 0) -> None:
        for figure in self.figures.values():
            figure.peak = figure.current

    def reset_totals(self, device: int = 0) -> None:
        self.failures = 0
        for figure in self.figures.values():
            figure.allocated = figure.freed = 0


usage = Usage()


def check_host_error(error: Exception) -> None:
    """If the host ran out of memory, either the GPU would have too, or the emulator is at fault."""
    if failed := re.search(r"can't allocate memory: you tried to allocate (\d+) bytes", str(error)):
        nbytes = int(failed[1])
        usage.check_room(nbytes)
        refuse(f"a tensor of {_mebibytes(nbytes)}, which this machine's memory cannot hold,")


def _round_up(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit


def _mebibytes(nbytes: float) -> str:
    return f"{nbytes / 2**20:,.2f} MiB"


def current_stream(device: int = 0) -> int:
    return torch._C._accelerator_getStream(0).stream_id


class DeviceMemory(SharedBuffer):
    """The memory of a storage on the CPU, which from now on is the device's."""

    __slots__ = ("_storage",)

    def __init__(self, storage: torch.UntypedStorage) -> None:
        super().__init__(bytes_at(storage.data_ptr(), storage.nbytes()))
        self._storage = storage
        usage.change(self.nbytes, +1)
        allocations.stamp(self)
        order.allocated(self, "torch", current_stream() if order.is_following else 0)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            usage.change(self.nbytes, -1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another library's array may lie in it. Its copy is none of PyTorch's."""
        return object.__new__, (SharedBuffer,), self.__getstate__()


class _PinnedMemory:
    """Host memory that kernels can reach, at the host's own address."""

    def __init__(self, nbytes: int) -> None:
        self._storage = torch.UntypedStorage(nbytes, device="cpu")
        self.ptr = emulator().device.register_host(self._storage.data_ptr(), nbytes)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting() and hasattr(self, "ptr"):
            emulator().device.unregister_host(self.ptr)


def is_pinned(address: int) -> bool:
    return emulator().device.heap.find(address) is not None


def hand_over(owner: Any) -> int:
    """A reference for `device.cpp`, which drops it when the last tensor is gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return id(owner)


def allocate(nbytes: int, pinned: bool = False) -> tuple[int, int]:
    """New memory's address, and its owner."""
    torch.cuda._lazy_init()  # which fails in a forked process, as on a GPU
    if not nbytes:
        return 0, 0
    memory: _PinnedMemory | DeviceMemory
    if pinned:
        memory = _PinnedMemory(nbytes)
    else:
        usage.check_room(nbytes)
        try:
            memory = DeviceMemory(torch.UntypedStorage(nbytes, device="cpu"))
        except RuntimeError as error:
            check_host_error(error)
            raise
        memory.mark_unwritten()
    return memory.ptr, hand_over(memory)


def _record_stream(address: int) -> None:
    if address:
        order.exempt(buffer_at(address))


def adapt() -> None:
    glue.serve("allocate(int nbytes, bool pinned) -> (int, int)", allocate)
    glue.serve("record_stream(int address) -> ()", _record_stream)
    glue.serve("is_pinned(int address) -> bool", is_pinned)
    glue.serve("copy_bytes(int to, int source, int nbytes) -> ()", copy_bytes)
