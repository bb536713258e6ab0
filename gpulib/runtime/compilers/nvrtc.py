"""A source string to PTX and machine code, through NVRTC."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gpulib.emulator.gpus import which_would
from gpulib.faults import CompileError
from gpulib.runtime.compilers.headers import cure_for_cuda_header, installed_folders
from gpulib.runtime.source import Compiled, Source

KERNELS = Path(__file__).parents[2] / "kernels"

# NVRTC has none of the host's headers. These stand in for the ones that device code uses.
STANDARD_HEADERS = str(Path(__file__).with_name("include"))

# NVRTC would put the working folder before a relative name, and so into the cached PTX.
SOURCE_FOLDER = "/gpulib-source/"

# As in CuPy, a function without `__device__` is a device function.
_DEFAULT_DEVICE = "--device-as-default-execution-space"
_MAY_NEED_ALL = re.compile(r"#\s*if|include|cuda|\b(tex|surf)", re.IGNORECASE)


@cache
def nvrtc_version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    return tuple(nvrtc.nvrtcVersion()[1:])


def supported_capabilities() -> list[int]:
    """The compute capabilities that NVRTC compiles for, as 75 for 7.5."""
    from cuda.bindings import nvrtc

    return list(nvrtc.nvrtcGetSupportedArchs()[1])


def compile_string(source: Source, arch: str) -> Compiled:
    # With -minimal, NVRTC declares no textures and no device runtime, which saves a third of a
    # small kernel's time. Code that may name them, or test for their macros, gets them all.
    if arch.startswith("compute_") and not _MAY_NEED_ALL.search(f"{source.code} {source.options}"):
        with suppress(CompileError):
            return _compile(replace(source, options=(*source.options, "-minimal")), arch)
    return _compile(source, arch)


def _compile(source: Source, arch: str) -> Compiled:
    from cuda.bindings import nvrtc

    # Python keeps the bytes of a path that the locale cannot decode as surrogates.
    flags = [flag.encode(errors="surrogateescape") for flag in _flags(source, arch)]
    headers = library_headers(source)
    _, program = nvrtc.nvrtcCreateProgram(
        source.code.removeprefix("\ufeff").encode(),  # a file's byte order mark, read as text
        os.path.join(SOURCE_FOLDER, source.file).encode(errors="surrogateescape"),
        len(headers),
        [text.encode() for text in headers.values()],
        [name.encode() for name in headers],
    )
    try:
        for name in source.names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        log = log.replace(SOURCE_FOLDER, "").strip()
        if status:
            raise CompileError(_explain(source, arch, log))
        symbols = {
            name: nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode()
            for name in source.names
        }
        ptx = _fetch(program, "PTX").rstrip(b"\0").decode()
        cubin = _fetch(program, "CUBIN") if arch.startswith("sm_") else b""
        return Compiled(ptx, cubin, symbols, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def library_headers(source: Source) -> dict[str, str]:
    """The headers from `gpulib/kernels` that `source` includes, directly or not, by name."""
    return _headers_within(source.code, hidden=folders_given(source))


def folders_given(source: Source) -> list[str]:
    """The folders that the options put on the include path."""
    found = (re.fullmatch(r"(?:-I|--include-path)[\s=]*(.+)", flag) for flag in source.options)
    return [each[1] for each in found if each]


def _headers_within(code: str, hidden: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, text in _shipped_headers().items():
        if f'#include "{name}"' not in code:
            continue
        if not any(Path(folder, name).exists() for folder in hidden):  # the user's namesake wins
            found |= {name: text} | _headers_within(text, hidden)
    return found


@cache
def _shipped_headers() -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(KERNELS.glob("*/*.cuh"))}


def _flags(source: Source, arch: str) -> list[str]:
    flags = [f"-arch={arch}", *source.options]
    flags += [f"-I{folder}" for folder in installed_folders()]
    if source.standard_headers:
        flags.append(f"-I{STANDARD_HEADERS}")
    if not {_DEFAULT_DEVICE, "-default-device"} & set(flags):
        flags.append(_DEFAULT_DEVICE)
    if not source.has_line_flag:
        flags.append("-lineinfo")
    return flags


def _fetch(program: Any, part: str) -> bytes:
    from cuda.bindings import nvrtc

    _, size = getattr(nvrtc, f"nvrtcGet{part}Size")(program)
    data = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{part}")(program, data)
    return bytes(data)


def _explain(source: Source, arch: str, log: str) -> str:
    """The compiler's log, with advice where a kind of error has a known cure."""
    if unknown := re.match(r"__nv_name_map\(\d+\): error: (.*)", log):
        return source.no_such_name(unknown[1])
    missing = re.search(r'cannot open source file "(.*)"', log)
    if missing and (cure := cure_for_cuda_header(missing[1])):
        log += "\n" + cure
    elif missing and not source.standard_headers:
        log += "\nCuPy gives NVRTC none of the host's headers. Use <cuda/std/cstdint> and the like."
    elif missing:
        log += (
            "\nA source string has the standard C headers, but not the host's others: use "
            "<cuda/std/array> and the like, or compile a whole file with Kernel.from_file(). For "
            "a library's header, give options=('-IFOLDER',). If it is one of CUDA's basic "
            "headers, `gpulib doctor` names the package that holds it."
        )
    if re.search(r"include\s*[<\"]cub/cub\.cuh", source.code):
        log += "\n<cub/cub.cuh> needs the host's headers. Include its parts, as <cub/block/...>."
    if re.search(r"_[78]\d$", arch) and re.search(r"error.*(cluster|GPU architecture|SM_90)", log):
        log += f"\nThat is Hopper-only, and this is compiled for {arch}. "
        log += f"{which_would('take it', lambda gpu: gpu.capability >= 90)}."
    return f"{source.title} does not compile:\n{log}"
