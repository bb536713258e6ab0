"""The PTX of a Numba kernel, joined with that of the CUDA C++ it links to.

Numba's half-precision functions are such C++, and so is whatever a kernel gives as `link=`.
"""

import re
from pathlib import Path
from typing import Any

from numba.cuda.cudadrv import nvrtc

from gpulib.adapters import gpu
from gpulib.adapters.refusals import refuse

_FILE_NUMBER = re.compile(r"(\.file|\.loc|inlined_at)(\s+)(\d+)")
_FILES_PER_MODULE = 1000


def kernel_ptx(library: Any) -> str:
    """`library` is the kernel's `CUDACodeLibrary`. It is compiled for the emulator's target."""
    modules = [*library.get_asm_strs(cc=gpu.COMPUTE_CAPABILITY)]
    modules += sorted(map(_linked_ptx, library._linking_files))
    return "\n".join(_apart(ptx, number) for number, ptx in enumerate(modules))


def _linked_ptx(linked: Any) -> str:
    if isinstance(linked, str):
        name, kind = linked, Path(linked).suffix.lstrip(".")
    else:
        name, kind = linked.name, Path(linked.default_name).suffix.lstrip(".")
    if kind not in ("cu", "ptx"):
        refuse(f"linking machine code ({name}) into a Numba kernel")
    data = Path(linked).read_bytes() if isinstance(linked, str) else linked.data
    if kind == "cu":
        compiled, _ = nvrtc.compile(data, name, gpu.COMPUTE_CAPABILITY, lineinfo=True)
        data = compiled.code
    return (data if isinstance(data, str) else data.decode()).rstrip("\0")


def _apart(ptx: str, number: int) -> str:
    """Give a later module its own numbers for files, and its own names for string constants."""
    if number == 0:
        return ptx
    first = number * _FILES_PER_MODULE
    ptx = _FILE_NUMBER.sub(lambda found: f"{found[1]}{found[2]}{first + int(found[3])}", ptx)
    ptx = re.sub(r"\.section\s+\.debug_\w+\s*\{[^}]*\}", "", ptx)
    return re.sub(r"\$str\b", f"$str{number}", ptx)
