"""CUDA C++ to PTX and machine code, through NVRTC and the disk cache."""

import json
import re
import zipfile
from functools import cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

from gpulib.faults import CompileError
from gpulib.runtime.cache import cache_path, write_whole
from gpulib.runtime.source import Compiled, Source, source_file

KERNELS = Path(__file__).parent.parent / "kernels"

# NVRTC would put the working folder before a relative name, and so into the cached PTX.
SOURCE_FOLDER = "/gpulib-source/"


@cache
def nvrtc_version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    return tuple(nvrtc.nvrtcVersion()[1:])


@cache
def include_folders() -> tuple[str, ...]:
    """CUDA's header folders. The `crt` headers that `mma.h` needs may lie only beside nvcc."""
    from cuda.pathfinder import find_nvidia_header_directory

    found = [find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
    if not any(folder and Path(folder, "crt").is_dir() for folder in found):
        found.append(find_nvidia_header_directory("nvcc"))
    return tuple(dict.fromkeys(folder for folder in found if folder))


def compile_kernel(code: str, name: str, arch: str, options: tuple[str, ...] = ()) -> Compiled:
    """`compile_source` for CUDA C++ with one kernel, whose C++ name is `name`."""
    return compile_source(Source(code, source_file(name), "nvrtc", options, (name,)), arch)


def compile_source(source: Source, arch: str) -> Compiled:
    """Compile for `arch`: "compute_80" gives PTX alone, "sm_90" machine code too.

    The source may include gpulib's `.cuh` files.
    """
    if source.compiler is None:
        return Compiled(source.code)
    headers = _own_headers(source.code)
    key = (source, arch, headers, nvrtc_version(), include_folders())
    # A header of the user's own can change with nothing in the key changing.
    searches = ("-I", "--include-path", "--pre-include")
    if any(option.startswith(searches) for option in source.options) or (
        '#include "/' in source.code
    ):
        return _run_nvrtc(source, arch, headers)
    path = cache_path("kernels", *key)
    try:
        with zipfile.ZipFile(path) as entry:
            ptx, cubin, symbols = (entry.read(part) for part in ("ptx", "cubin", "symbols"))
        return Compiled(ptx.decode(), cubin, json.loads(symbols))
    except (FileNotFoundError, zipfile.BadZipFile):
        compiled = _run_nvrtc(source, arch, headers)
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as entry:
        entry.writestr("ptx", compiled.ptx)
        entry.writestr("cubin", compiled.cubin)
        entry.writestr("symbols", json.dumps(compiled.symbols))
    write_whole(path, packed.getvalue())
    return compiled


@cache
def _shipped_headers() -> dict[str, str]:
    return {path.name: path.read_text() for path in sorted(KERNELS.glob("*/*.cuh"))}


def _own_headers(source: str) -> dict[str, str]:
    """The headers from `gpulib/kernels` that `source` includes, directly or not."""
    found: dict[str, str] = {}
    for name, text in _shipped_headers().items():
        if f'#include "{name}"' in source:
            found |= {name: text} | _own_headers(text)
    return found


def _run_nvrtc(source: Source, arch: str, headers: dict[str, str]) -> Compiled:
    from cuda.bindings import nvrtc

    flags = [f"-arch={arch}", *(f"-I{folder}" for folder in include_folders()), *source.options]
    if "<cupy/" in source.code and (cupy := find_spec("cupy")) and cupy.origin:
        flags.append(f"-I{Path(cupy.origin).parent / '_core' / 'include'}")
    if "-G" not in source.options:
        flags.append("-lineinfo")
    _, program = nvrtc.nvrtcCreateProgram(
        source.code.encode(),
        (SOURCE_FOLDER + source.file).encode(),
        len(headers),
        [text.encode() for text in headers.values()],
        [header.encode() for header in headers],
    )
    try:
        for name in source.names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        if status:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(
                _explain(source.code, ", ".join(source.names) or source.file, arch, log)
            )
        return Compiled(
            ptx=_fetch(program, "PTX").rstrip(b"\0").decode(),
            cubin=_fetch(program, "CUBIN") if arch.startswith("sm_") else b"",
            symbols={
                name: nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode()
                for name in source.names
            },
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, part: str) -> bytes:
    from cuda.bindings import nvrtc

    _, size = getattr(nvrtc, f"nvrtcGet{part}Size")(program)
    data = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{part}")(program, data)
    return bytes(data)


def _explain(source: str, name: str, arch: str, log: str) -> str:
    log = log.replace(SOURCE_FOLDER, "").strip()
    if log.startswith("__nv_name_map"):
        complaint = log.partition("error: ")[2].partition("\n")[0]
        return (
            f"the source has no single __global__ function `{name}` ({complaint}). Check its "
            "spelling, its namespace and its template arguments."
        )
    if "cannot open source file" in log:
        log += (
            "\nNVRTC has none of the host's headers: use <cuda/std/cstdint> and the like. For a "
            "library's, such as cuRAND's, give options=('-IFOLDER',). If it is one of CUDA's "
            "basic headers, `gpulib doctor` names the package that holds it."
        )
    if re.search(r"include\s*[<\"]cub/cub\.cuh", source):
        log += "\n<cub/cub.cuh> needs the host's headers. Include its parts, as <cub/block/...>."
    if arch == "compute_80" and re.search(r"error.*(cluster|GPU architecture|SM_90)", log):
        log += "\nThat is Hopper-only, and this is compiled for compute capability 8.0, as the "
        log += "emulator models it. Run this kernel on a Hopper GPU."
    return f"kernel `{name}` does not compile:\n{log}"
