"""Compiling as CuPy does."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gpulib.adapters.cupy.errors import CompileException
from gpulib.adapters.memory import emulator
from gpulib.faults import CompileError
from gpulib.runtime.compilers.headers import installed_folders
from gpulib.runtime.loading import LoadedModule, load
from gpulib.runtime.source import Source, source_file

# Our own versions of CuPy's headers, for where it is not installed.
OWN_HEADERS = Path(__file__).parent / "include"
# CuPy puts these before the code of each kernel that it generates.
PRELUDE = ("cupy/complex.cuh", "cupy/carray.cuh", "cupy/atomics.cuh", "cupy/math_constants.h")

# The emulator chooses the architecture, and CuPy always flushes subnormal floats to zero.
_OVERRULED = ("ftz", "arch=", "gpu-architecture=")

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}


def _is_overruled(flag: str) -> bool:
    """An architecture that NVRTC does not know is passed on, so that it says so."""
    from cuda.bindings import nvrtc

    if found := re.fullmatch(r"-+(?:arch|gpu-architecture)=[a-z]+_(\d+)[a-z]?", flag):
        return int(found[1]) in nvrtc.nvrtcGetSupportedArchs()[1]
    return flag.lstrip("-").startswith(_OVERRULED)


def cupy_source(
    code: str,
    name: str,
    options: Sequence[str] = (),
    name_expressions: Sequence[str] = (),
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc",
) -> Source:
    """`code` with the flags and the headers that CuPy would give it. `name` names its file."""
    kept = [flag for flag in options if not _is_overruled(flag)]
    folders = [*installed_folders(), OWN_HEADERS]
    flags = (*kept, "-ftz=true", *(f"-I{folder}" for folder in folders))
    return Source(code, source_file(name), compiler, flags, tuple(name_expressions))


def load_source(source: Source, jitify: bool = False) -> LoadedModule:
    """Only Jitify gives CuPy's kernels the standard headers, such as <stdint.h>."""
    try:
        return load(replace(source, standard_headers=jitify), emulator())
    except CompileError as error:
        parts = source.code, source.file, source.options, source.compiler or "nvrtc"
        raise CompileException(str(error), *parts) from None
