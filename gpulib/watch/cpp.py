"""On a GPU, the launches that the user's C++ makes: whose they are, and their code.

The native stack tells which library is calling. Its source is known if it is a whole program, or
if ninja built it where it lies, as PyTorch's `load` and `load_inline` do. Or it may hold PTX.
"""

import json
import os
import re
import shlex
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

from gpulib.adapters import origins
from gpulib.adapters.cudart import binaries, host_lines, nvcc
from gpulib.adapters.cudart.host_lines import Library
from gpulib.capture.launch import KernelCode
from gpulib.faults import Line
from gpulib.runtime.lines import Site, locate
from gpulib.runtime.loading import plain_name
from gpulib.runtime.source import Source

_NVIDIAS = re.compile(r"/lib(cuda|cudart|cupti)\.so")


def calling_libraries() -> list[Library]:
    """Those that have led to this callback of CUPTI's, from the innermost outwards."""
    libraries = list(filter(None, map(_library_at, host_lines.return_addresses())))
    nvidias = [number for number, each in enumerate(libraries) if _NVIDIAS.search(each.path)]
    return libraries[nvidias[-1] + 1 :] if nvidias else []


_library_at = cache(host_lines.library_at)


def users_library() -> Library | None:
    """The library that is calling CUDA now, unless that is PyTorch, CuPy or the like."""
    callers = calling_libraries() if host_lines.followed else []  # most programs have none
    return callers[0] if callers and callers[0] in host_lines.followed else None


def code_of(library: Library, symbol: str, sites: tuple[Site, ...]) -> KernelCode | None:
    """`sites` are the Python calls under way, near which the source may stand as a string."""
    name = plain_name(symbol)
    defines = re.compile(rf"__global__[^;{{]*\b{_bare(name)}\s*\(")
    sources = _sources(library)
    found = [each for each in sources if len(sources) == 1 or defines.search(each.code)]
    if len(found) == 1:
        return KernelCode(name, found[0], symbol, origins.of_written_file(found[0], sites))
    for ptx in binaries.ptx_of_library(host_lines.kept_path(library)):
        if f".entry {symbol}(" in ptx:
            return KernelCode(name, Source(ptx, f"{_bare(name)}.ptx", compiler=None), symbol)
    return None


def line_of_call(library: Library, function: str, opening: str) -> Line | None:
    """The line that is calling a kernel or a function, whose name "<<<" or "(" follows.

    A library is seldom built with lines. Then this is the source's only such call, if it has one.
    """
    for site in host_lines.calling_sites():
        return locate(site)
    call = re.compile(rf"\b{_bare(function)}\s*(<[^;]*>)?\s*{re.escape(opening)}")
    sites = origins.calling_sites()
    files = [Path(file) for file, _ in sites[:1] if os.path.isfile(file)]
    running = [Source(file.read_text("utf-8", "replace"), str(file), None) for file in files]
    found = [
        (source, source.code.count("\n", 0, each.start()) + 1)
        for source in _sources(library) or running
        for each in call.finditer(source.code)
    ]
    if len(found) != 1:
        return None
    source, number = found[0]
    return origins.of_written_file(source, sites).get(number) or locate((source.file, number))


def _bare(name: str) -> str:
    return name.partition("<")[0].rpartition(":")[2]


@cache
def _sources(library: Library) -> list[Source]:
    if library in host_lines.programs:
        return [_named_as_built(host_lines.programs[library])]
    folder = Path(library.path).parent
    if not (folder / "build.ninja").exists():
        return []
    try:
        listed = subprocess.run(["ninja", "-t", "compdb"], cwd=folder, capture_output=True).stdout
        commands = [shlex.split(each["command"]) for each in json.loads(listed)]
        sources = []
        for words in (each for each in commands if each and os.path.basename(each[0]) == "nvcc"):
            files, options = nvcc.sources_and_options(words[1:], str(folder))
            for file in files:
                code = Path(file).read_text("utf-8", "surrogateescape")
                sources.append(_named_as_built(Source(code, file, "nvcc", tuple(options))))
    except (OSError, ValueError):
        return []
    return sources


def _named_as_built(source: Source) -> Source:
    """With the flags under which its unnamed namespaces get the symbols that the GPU knows."""
    options = [*source.options, "-isystem", nvcc.HEADERS]
    if re.fullmatch(r"[\w/.+-]+", source.file):  # nvcc hands it to a shell
        name = os.path.basename(source.file)
        options.append(f"-Xcicc=--orig_src_file_name={name},--orig_src_path_name={source.file}")
    return replace(source, options=tuple(options))
