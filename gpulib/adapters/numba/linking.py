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
from numba.cuda.cudadrv.driver import _Linker

from gpulib.adapters import gpu
from gpulib.adapters.memory import emulator
from gpulib.adapters.refusals import refuse
from gpulib.faults import CompileError
from gpulib.runtime.compiler import compile_source, nvrtc_version
from gpulib.runtime.lines import warn_user
from gpulib.runtime.source import Source

_FILE_NUMBER = re.compile(r"(\.file|\.loc|inlined_at)(\s+)(\d+)")
_DECLARED_WITH_RESULT = re.compile(r"\.extern\s+\.func\s+(\([^)]*\))\s*([\w$]+)")
_FILES_PER_MODULE = 1000


class Linker(_Linker):
    """Numba's, which tells the kinds of linked code apart. This one gathers PTX."""

    def __init__(self) -> None:
        super().__init__(cc=gpu.COMPUTE_CAPABILITY)
        self.modules: list[str] = []

    def add_ptx(self, ptx: str | bytes, name: str = "") -> None:
        self.modules.append(_text(ptx))

    def add_cu_file(self, path: str) -> None:
        self.add_cu(Path(path).read_bytes(), os.path.abspath(path))

    def add_cu(self, code: str | bytes, name: str) -> None:
        """Numba's own call of NVRTC may ask the real driver for its version."""
        folder = Path(cuda.__file__).parent
        extra = filter(None, (config.CUDA_NVRTC_EXTRA_SEARCH_PATHS or "").split(":"))
        headers = [folder / "include" / str(nvrtc_version()[0]), folder / "memory_management"]
        options = ("-rdc=true", *(f"-I{each}" for each in (*headers, *extra)))
        source = Source(_text(code), name, options=options)
        try:
            compiled = compile_source(source, emulator().arch)
        except CompileError as error:
            raise NVRTCError(f"NVRTC_ERROR_COMPILATION: {error}") from None
        if compiled.log:
            warn_user(f"NVRTC log messages whilst compiling {name}:\n\n{compiled.log}", UserWarning)
        self.add_ptx(compiled.ptx)

    def add_cubin(self, code: bytes, name: str) -> None:
        refuse(f"linking machine code ({name}) into a Numba kernel")

    add_ltoir = add_fatbin = add_object = add_library = add_cubin


def _text(code: str | bytes) -> str:
    return (code if isinstance(code, str) else code.decode()).rstrip("\0")


def kernel_ptx(library: Any) -> str:
    """`library` is the kernel's `CUDACodeLibrary`. It is compiled for the emulator's target."""
    linker = Linker()
    for linked in library._linking_files:
        linker.add_file_guess_ext(linked)
    modules = [*library.get_asm_strs(cc=gpu.COMPUTE_CAPABILITY), *sorted(linker.modules)]
    whole = "\n".join(_apart(ptx, number) for number, ptx in enumerate(modules))
    # Numba calls a void C function as if it gave a result, and a GPU's linker lets that pass.
    for result, name in _DECLARED_WITH_RESULT.findall(whole):
        without_result = rf"(\.visible\s+\.func\s+)(?={re.escape(name)}\s*\()"
        whole = re.sub(without_result, rf"\1{result} ", whole)
    return whole


def _apart(ptx: str, number: int) -> str:
    """Give a later module its own numbers for files, and its own names for string constants."""
    if number == 0:
        return ptx
    first = number * _FILES_PER_MODULE
    ptx = _FILE_NUMBER.sub(lambda found: f"{found[1]}{found[2]}{first + int(found[3])}", ptx)
    ptx = re.sub(r"\.section\s+\.debug_\w+\s*\{[^}]*\}", "", ptx)
    return re.sub(r"\$str\b", f"$str{number}", ptx)
