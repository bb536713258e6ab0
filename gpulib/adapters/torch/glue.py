"""Building `device.cpp` for the installed PyTorch, once, and loading it."""

import ctypes
import fcntl
import platform
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from gpulib.adapters.cxx import compile_cpp, file_in_memory
from gpulib.runtime.cache import cache_path, read_cached, write_cached

SOURCE = Path(__file__).with_name("device.cpp")
_served = torch._C._dispatch_library("FRAGMENT", "gpulib", "")


def load() -> None:
    ctypes.CDLL(file_in_memory(library()))


def library() -> bytes:
    build = (
        str(torch.__version__),
        torch.version.git_version,
        platform.machine(),
        platform.libc_ver(),
    )
    path = cache_path("torch", SOURCE.read_bytes(), *build)
    if cached := read_cached(path):
        return cached
    with ExitStack() as stack:
        # Of the processes that start together, one builds and the others wait.
        with suppress(OSError):
            fcntl.flock(stack.enter_context(path.with_suffix(".lock").open("wb")), fcntl.LOCK_EX)
        built = read_cached(path) or _build()
        write_cached(path, built)
    return built


def _build() -> bytes:
    package = Path(torch.__file__).parent
    purpose = f"the emulator's `cuda` device for PyTorch {torch.__version__}"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "device.so")
        pytorchs = f"-I{package}/include", f"-L{package}/lib", "-lc10", "-ltorch_cpu"
        compile_cpp(purpose, SOURCE, "-shared", "-s", f"-o{output}", *pytorchs)
        return output.read_bytes()


def serve(schema: str, function: Callable[..., Any]) -> None:
    """Give `device.cpp` a function that it calls by name."""
    _served.impl(_served.define(schema), torch._C.DispatchKey.CUDA, function, False)
