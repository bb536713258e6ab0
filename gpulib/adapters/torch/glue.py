"""Building `device.cpp` for the installed PyTorch, once, and loading it."""

import ctypes
import fcntl
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from gpulib.faults import BackendError
from gpulib.runtime.cache import cache_path, read_cached, write_cached

SOURCE = Path(__file__).with_name("device.cpp")
_CURE = "Install g++ 10 or later (`apt install g++`), or set CXX to another compiler."
_served = torch._C._dispatch_library("FRAGMENT", "gpulib", "")


def load() -> None:
    """From a file in memory, since the cache may be read-only, or forbid running its files."""
    descriptor = os.memfd_create("gpulib-torch")  # it stays open, so that its name is not reused
    with open(descriptor, "wb", closefd=False) as file:
        file.write(library())
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")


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
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise BackendError(
            "PyTorch's `cuda` device on the emulator needs a C++ compiler, once for each version "
            f"of PyTorch, and `{compiler[0]}` was not found. {_CURE}"
        )
    package = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "device.so")
        command = [
            *compiler,
            "-std=c++20",
            "-shared",
            "-fPIC",
            "-s",
            "-w",
            f"-o{output}",
            str(SOURCE),
        ]
        command += [f"-I{package}/include", f"-L{package}/lib", "-lc10", "-ltorch_cpu"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if done.returncode:
            raise BackendError(
                f"`{compiler[0]}` could not build the emulator's `cuda` device for PyTorch "
                f"{torch.__version__}. {_CURE} It said:\n{done.stderr[-2000:]}"
            )
        return output.read_bytes()


def serve(schema: str, function: Callable[..., Any]) -> None:
    """Give `device.cpp` a function that it calls by name."""
    _served.impl(_served.define(schema), torch._C.DispatchKey.CUDA, function, False)
