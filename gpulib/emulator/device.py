"""The emulated device, as the runtime sees it."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.checks import all_checks
from gpulib.emulator.gpus import DEFAULT, GPUS, Gpu
from gpulib.emulator.memory import Heap, Region
from gpulib.emulator.module import PtxModule
from gpulib.emulator.observer import Observer
from gpulib.emulator.ptx.parse import NameFile
from gpulib.emulator.rules import check_gpu
from gpulib.emulator.run import Describe, KernelRun
from gpulib.emulator.scheduler import execute
from gpulib.faults import (
    Checked,
    DeviceError,
    Dim3,
    EmulatorRefusal,
    Fault,
)

MAX_THREADS = 1 << 30


class KernelFault(DeviceError):
    """A launch's fault, with what it had warned of before."""

    def __init__(self, fault: Fault, checked: Checked) -> None:
        super().__init__(fault)
        self.checked = checked


class Device:
    def __init__(self, gpu: Gpu = GPUS[DEFAULT]) -> None:
        self.gpu, self.heap = gpu, Heap()
        self.run: KernelRun | None = None
        # Once glibc has seen a block this large freed, it stops handing the memory of each launch's
        # shadow back to the system, only to fault it in again for the next.
        np.empty(31 << 20, np.uint8)

    def allocate(self, nbytes: int) -> int:
        return self.heap.allocate(nbytes).base

    def adopt(self, address: int, nbytes: int) -> int:
        """An allocation that is stored in the host's memory, which the caller keeps alive."""
        return self.heap.adopt(address, nbytes).base

    def free(self, address: int) -> None:
        self.heap.free(address)

    def register_host(self, address: int, nbytes: int) -> int:
        self.heap.register(address, nbytes)
        return address

    def unregister_host(self, address: int) -> None:
        self.heap.unregister(address)

    def write(self, address: int, data: np.ndarray, written: np.ndarray | None = None) -> None:
        if data.size:
            region, start = self._span(address, data.size)
            region.data[0, start : start + data.size] = data
            region.mark(start, data.size, written)

    def read(self, address: int, nbytes: int) -> np.ndarray:
        if not nbytes:
            return np.empty(0, np.uint8)
        region, start = self._span(address, nbytes)
        return region.data[0, start : start + nbytes].copy()

    def written(self, address: int, nbytes: int) -> np.ndarray | None:
        """Which bytes have a value, or None if all have."""
        if not nbytes:
            return None
        region, start = self._span(address, nbytes)
        if region.written is None:
            return None
        state = region.written[0, start : start + nbytes]
        return None if state.all() else state.astype(bool)

    def mark(self, address: int, nbytes: int, written: np.ndarray | None) -> None:
        """Set which bytes have a value, as `written` gives it, and leave the data as it is."""
        if nbytes:
            region, start = self._span(address, nbytes)
            region.mark(start, nbytes, written)

    def view(self, address: int, nbytes: int) -> np.ndarray:
        """The memory itself. It counts as written from here on."""
        region, start = self._span(address, nbytes)
        region.mark(start, nbytes)
        return region.data[0, start : start + nbytes]

    def _span(self, address: int, nbytes: int) -> tuple[Region, int]:
        region = self.heap.find(address)
        if region is None or not 0 <= address - region.base <= region.size - nbytes:
            raise ValueError(f"the {nbytes:,} bytes at {address:#x} are not within an allocation.")
        return region, address - region.base

    def load(
        self,
        ptx: str,
        file: str,
        name_file: NameFile | None = None,
        debug_ptx: Callable[[], str | None] | None = None,
    ) -> PtxModule:
        """`file` is the kernel's own source, and `name_file` tells which others are the user's.

        `debug_ptx` gives the same source compiled with -G. It is called only when that is needed.
        """
        return PtxModule(self.heap, ptx, file, name_file, debug_ptx)

    def launch(
        self,
        module: PtxModule,
        symbol: str,
        grid: Dim3,
        block: Dim3,
        params: bytes,
        shared_mem: int,
        describe: Describe,
        *,
        observers: Sequence[Observer] = (),
        blocks: Iterable[int] | None = None,
        cluster: Dim3 | None = None,
        **settings: Any,
    ) -> Checked:
        """Run a kernel to its end and say what was checked, or raise KernelFault.

        `blocks` picks some to run, by their numbers with x running fastest. `settings` are further
        fields of `KernelRun`.
        """
        numbers = range(prod(grid)) if blocks is None else _chosen(blocks, prod(grid))
        if len(numbers) * prod(block) > MAX_THREADS:
            raise EmulatorRefusal(
                f"a launch of {len(numbers) * prod(block):,} threads is past the emulator's limit "
                f"of {MAX_THREADS:,}. Use a smaller grid, or run it on a GPU."
            )
        kernel = module.kernel(symbol)
        shape = grid, block, cluster or kernel.cluster, numbers, shared_mem
        run = self.run = KernelRun(
            module, kernel, self.gpu, *shape, bytes(params), describe, all_checks(), **settings
        )
        try:
            fault, checked = execute(run, observers)
        finally:
            self.run = None
        if fault:
            raise KernelFault(fault, checked)
        return checked

    def check_kernel(self, module: PtxModule, symbol: str) -> None:
        """Raise EmulatorRefusal if it needs a newer GPU."""
        programs = module.kernel(symbol).programs
        check_gpu((one for program in programs for one in program.effects), self.gpu)

    def position(self) -> Fault | None:
        """Where the running launch is, as a timeout. Meant to be called from another thread."""
        run = self.run
        machine = getattr(run, "machine", None)
        return Batch(run, machine).position() if run and machine else None


def _chosen(blocks: Iterable[int], count: int) -> Sequence[int]:
    numbers = sorted(set(map(int, blocks)))
    if numbers and not 0 <= numbers[0] <= numbers[-1] < count:
        raise ValueError(f"the grid has {count:,} blocks, and a chosen one is not among them.")
    return numbers
