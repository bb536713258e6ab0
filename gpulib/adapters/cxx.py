"""Compiling the little C++ that the adapters have, and loading a library from its bytes."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from gpulib.faults import BackendError, CompileError

_CURE = "Install g++ 10 or later (`apt install g++`), or set CXX to another compiler."


class BuildError(CompileError, BackendError):
    """What does not build cannot be run, so there is no verdict on it."""


def compile_cpp(purpose: str, source: Path, *flags: str) -> None:
    """`purpose` names, for an error, what the source is part of."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise BuildError(
            f"{purpose} needs a C++ compiler, and `{compiler[0]}` was not found. {_CURE}"
        )
    command = [*compiler, "-std=c++20", "-fPIC", "-w", str(source), *flags]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise BuildError(
            f"`{compiler[0]}` could not build {purpose}. {_CURE} It said:\n{done.stderr[-2000:]}"
        )


def file_in_memory(built: bytes) -> str:
    """A path to load a library from. The cache may be read-only, or forbid running its files."""
    descriptor = os.memfd_create("gpulib")  # it stays open, so that its name is not reused
    with open(descriptor, "wb", closefd=False) as file:
        file.write(built)
    return f"/proc/self/fd/{descriptor}"
