"""A `Source` to PTX and machine code, by the compiler that it names and through the disk cache."""

import base64
import json
import os
from dataclasses import asdict
from typing import NamedTuple

from gpulib.runtime.cache import cache_path, read_cached, write_cached
from gpulib.runtime.compilers import nvcc, nvrtc
from gpulib.runtime.compilers.headers import Header, find_headers, include_folders
from gpulib.runtime.compilers.nvrtc import nvrtc_version
from gpulib.runtime.source import Compiled, Source, source_file

__all__ = ["compile_kernel", "compile_source", "include_folders", "inputs_of", "nvrtc_version"]

_FORMAT = 4  # of a cache entry. Raise it too when a compiler's fixed flags change.


class CompileInputs(NamedTuple):
    """All that decides what a compile gives, besides the `Source` and the architecture."""

    compiler: object
    headers: tuple[Header, ...]


def compile_kernel(code: str, name: str, arch: str, options: tuple[str, ...] = ()) -> Compiled:
    """`compile_source` for CUDA C++ with one kernel, whose C++ name is `name`."""
    return compile_source(Source(code, source_file(name), "nvrtc", options, (name,)), arch)


def compile_source(source: Source, arch: str) -> Compiled:
    """Compile for `arch`: "compute_80" gives PTX alone, "sm_90" machine code too."""
    if source.compiler is None:
        return Compiled(source.code)
    inputs = inputs_of(source)
    if inputs is None:
        return _run_compiler(source, arch)
    path = cache_path("kernels", _FORMAT, source, arch, inputs)
    if entry := read_cached(path):
        fields = json.loads(entry)
        return Compiled(**fields | {"cubin": base64.b64decode(fields["cubin"])})
    compiled = _run_compiler(source, arch)
    if inputs_of(source) == inputs:  # or else a header was saved meanwhile
        fields = asdict(compiled) | {"cubin": base64.b64encode(compiled.cubin).decode()}
        write_cached(path, json.dumps(fields).encode())
    return compiled


def inputs_of(source: Source) -> CompileInputs | None:
    """None where they cannot be known. What is compiled from such a source must not be reused."""
    if source.compiler is None:
        return CompileInputs(None, ())
    if source.compiler == "nvcc":
        path = nvcc.find_nvcc()
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NVCC_"))
        compiler: object = path, os.path.getmtime(path), tuple(settings)
        headers = find_headers(source)
    else:
        shipped = tuple(nvrtc.library_headers(source).items())
        compiler = nvrtc_version(), include_folders(), shipped
        headers = find_headers(source, also=(nvrtc.STANDARD_HEADERS,))
    return None if headers is None else CompileInputs(compiler, headers)


def _run_compiler(source: Source, arch: str) -> Compiled:
    if source.compiler == "nvcc":
        return nvcc.compile_file(source, arch)
    return nvrtc.compile_string(source, arch)
