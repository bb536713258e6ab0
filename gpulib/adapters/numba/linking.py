"""The PTX of a Numba kernel, joined with that of the CUDA C++ it links to.

Numba's half-precision functions are such C++, and so is whatever a kernel gives as `link=`.
"""

import os
import re
from pathlib import Path
from typing import Any

from cuda.core._utils.cuda_utils import NVRTCError
from numba import cuda
from numba.cuda.core import config

from gpulib.adapters import gpu
from gpulib.adapters.memory import emulator
from gpulib.adapters.refusals import refuse
from gpulib.faults import CompileError
from gpulib.runtime.compiler import compile_source, nvrtc_version
from gpulib.runtime.source import Source

_FILE_NUMBER = re.compile(r"(\.file|\.loc|inlined_at)(\s+)(\d+)")
_DECLARED_WITH_RESULT = re.compile(r"\.extern\s+\.func\s+(\([^)]*\))\s*([\w$]+)")
_FILES_PER_MODULE = 1000
_SUFFIXES = {cuda.CUSource: ".cu", cuda.PTXSource: ".ptx"}


def kernel_ptx(library: Any) -> str:
    """`library` is the kernel's `CUDACodeLibrary`. It is compiled for the emulator's target."""
    modules = [*library.get_asm_strs(cc=gpu.COMPUTE_CAPABILITY)]
    modules += sorted(map(_linked_ptx, library._linking_files))
    whole = "\n".join(_apart(ptx, number) for number, ptx in enumerate(modules))
    # Numba calls a void C function as if it gave a result, and a GPU's linker lets that pass.
    for result, name in _DECLARED_WITH_RESULT.findall(whole):
        without_result = rf"(\.visible\s+\.func\s+)(?={re.escape(name)}\s*\()"
        whole = re.sub(without_result, rf"\1{result} ", whole)
    return whole


def _linked_ptx(linked: Any) -> str:
    """`linked` is a file's path, or one of Numba's `LinkableCode` objects."""
    if isinstance(linked, str):
        name, suffix = os.path.abspath(linked), Path(linked).suffix
    else:
        name, suffix = linked.name, _SUFFIXES.get(type(linked), "")
    if suffix not in (".cu", ".ptx"):
        refuse(f"linking machine code ({name}) into a Numba kernel")
    data = Path(linked).read_bytes() if isinstance(linked, str) else linked.data
    code = (data if isinstance(data, str) else data.decode()).rstrip("\0")
    if suffix == ".ptx":
        return code
    # Numba's own call of NVRTC would ask the driver for its version.
    folder = Path(cuda.__file__).parent
    extra = filter(None, (config.CUDA_NVRTC_EXTRA_SEARCH_PATHS or "").split(":"))
    headers = [folder / "include" / str(nvrtc_version()[0]), folder / "memory_management", *extra]
    options = ("-rdc=true", *(f"-I{each}" for each in headers))
    try:
        return compile_source(Source(code, name, options=options), emulator().arch).ptx
    except CompileError as error:
        raise NVRTCError(f"NVRTC_ERROR_COMPILATION: {error}") from None


def _apart(ptx: str, number: int) -> str:
    """Give a later module its own numbers for files, and its own names for string constants."""
    if number == 0:
        return ptx
    first = number * _FILES_PER_MODULE
    ptx = _FILE_NUMBER.sub(lambda found: f"{found[1]}{found[2]}{first + int(found[3])}", ptx)
    ptx = re.sub(r"\.section\s+\.debug_\w+\s*\{[^}]*\}", "", ptx)
    return re.sub(r"\$str\b", f"$str{number}", ptx)
