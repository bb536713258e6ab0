"""Keeping a worker's waits and launch marks exact while core dumps are on.

Without dumps, a fault stops the GPU for good, and the next wait reports it. With them:

    the fault      the GPU halts, and the launch marks show which launch was under way
    + 0.1 s        the driver writes the dump
                   the GPU goes on: later launches run, the marks move, and waits SUCCEED
    + 0.02 s       the driver starts to report the error

So the marks are copied while the GPU is halted, and after each of gpulib's calls to the driver,
such a copy means: wait for the error. That holds even if the dump itself is lost.
"""

import ctypes
import mmap
import os
import time
from typing import Any

from cuda.bindings import driver

from gpulib.faults import Fault
from gpulib.isolation.coredump import line_info
from gpulib.isolation.coredump.dump import CoreDump, MemoryFile, flush_writes
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.marks import WORDS, Marks, PinnedWords
from gpulib.runtime.launch import Launched

_Words = ctypes.c_uint32 * WORDS


class DumpWatcher:
    """Turns dumps on and opens the GPU. It must be made before anything else starts the driver."""

    def __init__(self, path: str) -> None:
        self.dump = dump = CoreDump(path)
        self._words = _SharedWords()
        # The driver pipes the dump to this command, and stays halted until that has read it.
        # A thread would not do: the interpreter's lock may be held by one that waits for the GPU.
        live, copy = self._words.live.path, self._words.copy.path
        command = f"| command -p cat {live} > {copy}; command -p cat > {dump.path}"
        settings = dump.environment | {"CUDA_COREDUMP_FILE": command}
        os.environ.update(settings)  # until the first job, which brings its own environment
        line_info.install()
        backend: Any = get_backend()
        self._marks: Marks[Any] | None = None
        if self._words.pin():
            self._marks = Marks(self._words)  # type: ignore[arg-type]  # `values` is read-only
        backend.mark_launches(self._marks)
        backend.after_call = lambda: _raise_if_halted(self._words)
        backend.explain = self._explain

    def flush_writes(self) -> None:
        flush_writes()

    def _explain(self, fault: Fault) -> Fault:
        under_way = [Launched(*noted) for noted in self._marks.under_way()] if self._marks else []
        return self.dump.explain(fault, under_way) or fault


class _SharedWords(PinnedWords):
    """The launch marks' words, in a file that another process can copy."""

    def __init__(self) -> None:
        self.live, self.copy = MemoryFile(), MemoryFile()
        os.ftruncate(self.live.descriptor, ctypes.sizeof(_Words))
        self._values = _Words.from_buffer(mmap.mmap(self.live.descriptor, 0))
        self._write = ctypes.CDLL("libcuda.so.1").cuStreamWriteValue32_v2

    def pin(self) -> bool:
        """Let the GPU reach the words, if the driver can."""
        address = ctypes.addressof(self._values)
        flags = driver.CU_MEMHOSTREGISTER_PORTABLE | driver.CU_MEMHOSTREGISTER_DEVICEMAP
        driver.cuMemHostRegister(address, ctypes.sizeof(_Words), flags)
        status, on_device = driver.cuMemHostGetDevicePointer(address, 0)
        self._address = int(on_device or 0)
        return not status

    @property
    def are_copied(self) -> bool:
        return self.copy.size == ctypes.sizeof(_Words)

    @property
    def values(self) -> Any:  # type: ignore[override]
        """As they were at the fault, if there has been one."""
        return _Words.from_buffer_copy(self.copy.read()) if self.are_copied else self._values


def _raise_if_halted(words: _SharedWords) -> None:
    """Once the GPU has halted, wait for the driver's error, and raise it as CuPy does."""
    if words.are_copied:
        from cupy.cuda import runtime

        while True:  # the job's time limit bounds this
            runtime.deviceSynchronize()
            time.sleep(0.001)
