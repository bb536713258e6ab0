"""The emulated device, as the runtime sees it."""

from math import prod

import numpy as np

from gpulib.emulator.batch import Batch, Describe, Launch
from gpulib.emulator.instructions.control import MAX_DEPTH
from gpulib.emulator.memory import Heap, Region
from gpulib.emulator.module import Kernel, Module
from gpulib.faults import DeviceError, Dim3, EmulatorRefusal, Fault

MAX_THREADS = 1 << 30


class Device:
    def __init__(self) -> None:
        self.heap = Heap()
        self.batch: Batch | None = None
        # Once glibc has seen a block this large freed, it stops handing the memory of each dead
        # register back to the system, only to fault it in again for the next.
        np.empty(16 << 20, np.uint8)

    def allocate(self, nbytes: int) -> int:
        return self.heap.allocate(nbytes).base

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

    def load(self, ptx: str, file: str) -> Module:
        return Module(self.heap, ptx, file)

    def launch(
        self,
        module: Module,
        symbol: str,
        grid: Dim3,
        block: Dim3,
        params: bytes,
        shared_mem: int,
        describe: Describe,
        source: str = "",
    ) -> None:
        """Run a kernel to its end, or raise DeviceError."""
        blocks, threads = prod(grid), prod(block)
        if blocks * threads > MAX_THREADS:
            raise EmulatorRefusal(
                f"a launch of {blocks * threads:,} threads is past the emulator's limit of "
                f"{MAX_THREADS:,}. Use a smaller grid, or run it on a GPU."
            )
        kernel = module.kernel(symbol)
        launch = Launch(module, kernel, grid, block, bytes(params), shared_mem, describe, source)
        count = _blocks_per_batch(kernel, threads, shared_mem)
        try:
            with np.errstate(all="ignore"):
                for first in range(0, blocks, count):
                    self.batch = Batch(launch, first, min(count, blocks - first))
                    self.batch.run()
                    self.batch.order.close()
        except DeviceError as error:
            raise error.with_traceback(None) from None  # its frames hold every register
        finally:
            self.batch = None

    def position(self) -> Fault | None:
        """Where the running launch is, as a timeout. Meant to be called from another thread."""
        batch = self.batch
        return batch.position() if batch else None


def _blocks_per_batch(kernel: Kernel, threads: int, dynamic_shared: int) -> int:
    """Enough to hide the cost of a NumPy call, and few enough for the registers to stay cached."""
    lanes = 32768 if kernel.registers < 48 else 16384 if kernel.registers < 96 else 8192
    if kernel.retries:  # each round of a contended loop lets one thread through, and costs all
        lanes = 2048
    stack = kernel.local * (MAX_DEPTH if kernel.recurses else 1)
    on_chip = 8 * (kernel.static_shared + dynamic_shared) + threads * stack
    return max(1, min(lanes // threads, (32 << 20) // (on_chip + 1)))
