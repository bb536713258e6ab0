"""Building a .cu file that has a main(), and running that in this process, on either back end."""

import _ctypes
import ctypes
import os
import re
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpulib import adapters
from gpulib.adapters.cudart import host_lines, nvcc, toolkit
from gpulib.adapters.cxx import BuildError, file_in_memory
from gpulib.adapters.memory import emulator
from gpulib.adapters.refusals import refuse
from gpulib.faults import CompileError, DeviceError
from gpulib.runtime.backend import backend_name, get_backend
from gpulib.runtime.cache import cache_path, read_cached, write_cached
from gpulib.runtime.compiler import inputs_of
from gpulib.runtime.compilers.nvcc import find_nvcc, run_nvcc
from gpulib.runtime.lines import runner_files
from gpulib.runtime.source import Source

# A name from one of CUDA's libraries, in the compiler's complaint.
_LIBRARY = re.compile(
    r'(?:identifier "|undefined reference to .|fatal error: )'
    r"((?:cu(?:blas|fft|rand|solver|sparse|dnn)|nvrtc|nccl|cu[A-Z])[\w.]*)"
)
_LINK_FLAGS = (
    "-shared",
    "-Xcompiler=-fPIC,-fno-gnu-unique",
    "-Xlinker=--wrap=exit,-Bsymbolic,-z,defs",
)

_HOPPER = "-gencode=arch=compute_90a,code=sm_90a"  # for an H100: plain sm_90 lacks wgmma

runner_files.add(__file__)


def run_main(path: str | os.PathLike[str], args: Sequence[str] = ()) -> int:
    """Build a .cu file, call its main() in this process, and give its exit status."""
    if isinstance(args, str):
        raise TypeError(f"args is a list of str, not {args!r:.60}.")
    arguments = [os.path.splitext(os.path.relpath(path))[0], *args]
    on_gpu = backend_name() == "cuda"
    if not on_gpu:
        adapters.install()
    code = Path(path).read_text("utf-8", "surrogateescape")
    source = Source(code, os.path.abspath(path), "nvcc", (_HOPPER,))
    library = ctypes.CDLL(file_in_memory(_built(source, on_gpu)))
    loaded = host_lines.library_at(ctypes.cast(library.gpulib_main, ctypes.c_void_p).value or 0)
    assert loaded is not None
    host_lines.follow(loaded)
    host_lines.programs[loaded] = source
    words = (ctypes.c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments))
    sys.stdout.flush()
    # Python's handlers would run only once main() has returned.
    handlers = {
        each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGPIPE)
    }
    try:
        status = library.gpulib_main(len(arguments), words)
        if not on_gpu:
            _ctypes.dlclose(library._handle)  # its destructors run while the emulator is there
    finally:
        ctypes.CDLL(None).fflush(None)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if not on_gpu and not isinstance(emulator().pending, DeviceError | None):
        emulator().synchronize()  # raises what was refused
    return status & 0xFF


def _built(source: Source, on_gpu: bool) -> bytes:
    words = [source.file, str(toolkit.NATIVE / "main.cpp"), *_LINK_FLAGS]
    if on_gpu:
        runtime = f"-L{toolkit.runtime_library().parent}"
        card = get_backend().arch
        target = _HOPPER if card == "sm_90" else f"-arch={card}"
        command = [find_nvcc(), *words, target, *nvcc.LINE_FLAGS, runtime]
        command += ["-isystem", nvcc.HEADERS]
    else:
        command = toolkit.command([*words, _HOPPER])
    inputs = inputs_of(source)
    glue = (toolkit.NATIVE / "main.cpp").read_bytes()
    path = cache_path("programs", source, command, inputs, glue)
    if inputs and (cached := read_cached(path)):
        return cached
    with tempfile.TemporaryDirectory(prefix="gpulib-") as folder:
        output = Path(folder, "program.so")
        try:
            run_nvcc(source, [*command, "-o", str(output)])
        except CompileError as error:
            raise _problem(source, str(error), on_gpu) from None
        built = output.read_bytes()
    if inputs and inputs == inputs_of(source):
        write_cached(path, built)
    return built


def _problem(source: Source, log: str, on_gpu: bool) -> BuildError:
    if not on_gpu and (library := _LIBRARY.search(log)):
        refuse(f"{library[1]}, which {source.file} uses,")
    if re.search(r"undefined reference to .main'", log):
        return BuildError(f"{source.file} has no main(). Launch its kernels with gpulib.Module.")
    return BuildError(re.sub(r"options=\('(.*?)',\)", r"NVCC_APPEND_FLAGS=\1", log))
