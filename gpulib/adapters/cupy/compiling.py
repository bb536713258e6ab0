"""Compiling as CuPy does, and the errors that CuPy's users catch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from gpulib.runtime.compilers.headers import installed_folders
from gpulib.runtime.source import Source, source_file

# Our own versions of CuPy's headers. An installed CuPy's come first, but for generated kernels.
ARRAY_HEADERS = Path(__file__).parent / "include" / "arrays"
COMPLEX_HEADERS = Path(__file__).parent / "include" / "complex"

# The emulator models one architecture, and CuPy always flushes subnormal floats to zero.
_OVERRULED = ("ftz", "arch=", "gpu-architecture=")


class CUDADriverError(RuntimeError):
    """A launch or a look-up that the driver would refuse."""


class CUDARuntimeError(RuntimeError):
    """Never raised: a kernel's fault is a DeviceError. Programs name this in `except`."""


def cupy_source(
    code: str,
    name: str,
    options: Sequence[str] = (),
    name_expressions: Sequence[str] = (),
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc",
) -> Source:
    """`code` with the flags and the headers that CuPy would give it. `name` names its file."""
    kept = [flag for flag in options if not flag.lstrip("-").startswith(_OVERRULED)]
    folders = [*installed_folders(), ARRAY_HEADERS, COMPLEX_HEADERS]
    flags = (*kept, "-ftz=true", *(f"-I{folder}" for folder in folders))
    return Source(code, source_file(name), compiler, flags, tuple(name_expressions))
