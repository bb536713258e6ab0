"""A stand-in for the CUDA runtime, so that C++ which launches kernels runs on the emulator.

Such code is compiled as always, but for the emulator's GPU, and linked with `native/runtime.cpp`
in place of NVIDIA's library. That hands each call to Python.

    calls.py        receives the calls; start here
    kernels.py, memory.py, device.py, tensor_maps.py    serve them
    binaries.py     a compiled file's PTX, and the source that it came from
    host_lines.py   the C++ lines that a call came from
    toolkit.py      a CUDA_HOME that builds for the emulator; `nvcc.py` is its compiler
    extensions.py   has PyTorch build with that
    program.py      builds and runs a file that has a main()
    prebuilt.py     refuses the libraries that were built for a real GPU
"""

import os
import subprocess
import sys
from functools import wraps
from typing import Any

from gpulib.adapters.cudart import prebuilt
from gpulib.adapters.cudart.nvcc import builds_library
from gpulib.adapters.hooks import after_import

UNREAD = "The kernel never ran, and nothing read the error. Call cudaGetLastError() after a launch."


def install() -> None:
    vars(sys)["gpulib_cudart"] = _call  # where `native/runtime.cpp` looks for it
    prebuilt.refuse_when_used()
    _redirect_nvcc()
    # pip would keep a wheel that was built here for a real install, and take a real one for this.
    after_import("pip", lambda pip: os.environ.update(PIP_NO_CACHE_DIR="1"))


def _call(name: str, words: int) -> int:
    from gpulib.adapters.cudart import calls, device, kernels, memory, tensor_maps  # noqa: F401

    vars(sys)["gpulib_cudart"] = calls.call
    return calls.call(name, words)


def _redirect_nvcc() -> None:
    """A program that runs nvcc itself, to load the result with ctypes, gets the emulator's."""
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_redirected(process: Any, args: Any, *rest: Any, **options: Any) -> None:
        if isinstance(args, list | tuple) and args:
            program, *words = map(os.fsdecode, args)
            if os.path.basename(program) == "nvcc" and builds_library(words):
                from gpulib.adapters.cudart import toolkit

                args = toolkit.redirected(program, words)
        start(process, args, *rest, **options)

    subprocess.Popen.__init__ = start_redirected  # type: ignore[method-assign, assignment]
