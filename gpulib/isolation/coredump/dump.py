"""Asking the driver for a light core dump, and turning one into a fault."""

import linecache
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpulib.adapters.origins import find_origins
from gpulib.emulator.ptx.names import demangle
from gpulib.faults import KIND_OF_CODE, Fault, Line
from gpulib.isolation.coredump.line_info import CUPY_FOLDER, cupy_sources
from gpulib.isolation.coredump.reading import Culprit, read_dump
from gpulib.runtime.compilers.headers import include_folders
from gpulib.runtime.compilers.nvrtc import SOURCE_FOLDER
from gpulib.runtime.driver import driver_version
from gpulib.runtime.launch import Launched
from gpulib.runtime.lines import cell_name, cell_names, is_users

# No memory's contents, and no abort afterwards.
_FLAGS = (
    "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,"
    "skip_constbank_memory,skip_abort"
)
_OLDEST_DRIVER = (12, 8)  # an older one may not know all of those
_ASSERT = 710
_SWITCH = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"


def dumps_wanted() -> bool:
    """Whether dumps may be asked for. Not if the user has forbidden them, or has their own."""
    if os.environ.get("GPULIB_CORE_DUMP") == "0" or _SWITCH in os.environ:
        return False
    return driver_version() >= _OLDEST_DRIVER


class MemoryFile:
    """A file that is in memory and has no name. Another process may use it, given its `path`.

    It goes with the object that made it, or with that process, however that ends.
    """

    def __init__(self, path: str | None = None) -> None:
        self.descriptor = os.memfd_create("gpulib") if path is None else os.open(path, os.O_RDONLY)
        self.path = path or f"/proc/{os.getpid()}/fd/{self.descriptor}"
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # exit handlers read it

    @property
    def size(self) -> int:
        return os.lseek(self.descriptor, 0, os.SEEK_END)

    def read(self) -> bytes:
        return Path(self.path).read_bytes()


class CoreDump(MemoryFile):
    """A place for one dump, which never touches the disk."""

    @property
    def environment(self) -> dict[str, str]:
        """What makes a process dump here. The driver reads it when it starts."""
        return {
            _SWITCH: "1",
            "CUDA_COREDUMP_FILE": self.path,
            "CUDA_COREDUMP_GENERATION_FLAGS": _FLAGS,
        }

    @property
    def started(self) -> bool:
        """Whether a kernel has faulted, and the driver has begun to write."""
        return self.size > 0

    def explain(self, fault: Fault | None, under_way: Sequence[Launched] = ()) -> Fault | None:
        """`fault`, with the dump's kernel, block and lines. It is unchanged if there is no dump.

        A `fault` that is no error of the driver's, such as a later crash, gives way to the dump's.
        `under_way` are gpulib's launches at the time. One of the same kernel gives the Python line.
        """
        culprit = read_dump(self.read())
        if culprit is None or culprit.symbol is None:
            return fault
        # With dumps on, the driver calls a failed assert a launch failure. The dump knows better.
        code, message = culprit.code, "the driver's core dump shows this fault"
        if fault and fault.code and (code != _ASSERT or fault.code == _ASSERT):
            code, message = fault.code, fault.message.partition("\n")[0]  # the rest is a guess
        elif code == _ASSERT:
            message = "device-side assert triggered"
        surfaced_at = fault.surfaced_at if fault else None
        fault = Fault(KIND_OF_CODE[code], message, code, surfaced_at=surfaced_at)
        kernel = kernel_name(culprit.symbol)
        fault = replace(fault, kernel=kernel, block=culprit.block, thread=culprit.thread)
        launches = [launch for launch in under_way if launch.kernel.symbol == culprit.symbol]
        if launches:
            return _in_gpulibs_kernel(fault, culprit, launches)
        return _in_another_kernel(fault, culprit)


def kernel_name(symbol: str) -> str:
    """Numba's symbols demangle as `module::shift[abi:v1][abi:...]`, and that kernel is `shift`."""
    name = demangle(symbol)
    if "[abi:v" in name:
        return name.partition("[abi:")[0].rpartition("::")[2]
    return name


def _in_gpulibs_kernel(fault: Fault, culprit: Culprit, launches: list[Launched]) -> Fault:
    kernel = launches[0].kernel
    lines = [replace(line, file=line.file.removeprefix(SOURCE_FOLDER)) for line in culprit.lines]
    own = [line for line in lines if line.file == kernel.source.file or _is_users(line.file)]
    fault = _with_lines(fault, own or lines[:1])
    if len({launch.site for launch in launches}) == 1:
        return launches[0].blame(fault)
    return kernel.blame(fault)  # it ran on several streams at once


def _in_another_kernel(fault: Fault, culprit: Culprit) -> Fault:
    own = [line for line in culprit.lines if _is_from_a_string(line.file) or _is_users(line.file)]
    own = own or culprit.lines[:1]
    name = (fault.kernel or "").partition("<")[0].rpartition(":")[2]
    fault = _with_lines(fault, [_quote(line, name) for line in own])
    source = cupy_sources.get(own[-1].file) if own else None
    if source and fault.cuda_line and fault.cuda_line.file == f"{name}.cu":
        return replace(fault, source=source.code)
    return fault


def _with_lines(fault: Fault, lines: list[Line]) -> Fault:
    stack = tuple(lines) if len(lines) > 1 else None
    return replace(fault, cuda_line=lines[-1] if lines else None, cuda_stack=stack)


def _is_from_a_string(file: str) -> bool:
    return file.startswith((SOURCE_FOLDER, CUPY_FOLDER))


def _is_users(file: str) -> bool:
    known = _as_python_knows_it(file)
    if not is_users(known) or known.startswith(include_folders()):
        return False
    return bool(linecache.getlines(known))


def _as_python_knows_it(file: str) -> str:
    """A compiler puts the working folder before a cell's file name, if that is not a path."""
    return os.path.basename(file) if os.path.basename(file) in cell_names else file


def _quote(line: Line, kernel: str) -> Line:
    """`line` with its text. A line of a CuPy string is given where it was typed, if known."""
    if source := cupy_sources.get(line.file):
        if origin := find_origins(source.code, source.sites).get(line.number):
            return origin
        text = "".join(source.code.split("\n")[line.number - 1 : line.number])
        return Line(f"{kernel}.cu", line.number, text.strip())
    if _is_from_a_string(line.file):  # only its process had the text
        return Line(f"{kernel}.cu", line.number)
    file = _as_python_knows_it(line.file)
    return Line(cell_name(file) or file, line.number, linecache.getline(file, line.number).strip())


def flush_writes() -> None:
    """Wait until a stray write would have halted the GPU, and so until its dump is written.

    A plain wait can succeed before that. But a stream writes a value only after all earlier writes.
    """
    from cuda.bindings import driver

    driver.cuCtxSynchronize()
    status, word = driver.cuMemAlloc(4)
    if not status:
        driver.cuStreamWriteValue32(0, word, 0, 0)
        driver.cuCtxSynchronize()
        driver.cuMemFree(word)
