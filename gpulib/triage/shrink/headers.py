"""A kernel with the user's own headers written into its source, so that it compiles anywhere."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpulib.adapters.cupy.compiling import cupy_source
from gpulib.runtime.compilers.headers import included, paths_of
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.lines import is_users

_FOLDER = re.compile(r"(?:-I|--include-path=)\s*(.+)")
_PRE_INCLUDE = re.compile(r"--?(?:pre-)?include[= ]\s*(.+)")


def self_contained(code: str, name: str, options: Sequence[str], file: str = "") -> Kernel:
    """A kernel whose options name no folder of this machine. `file` is where `code` came from.

    The folders of CUDA and of CuPy are left out too. gpulib finds those itself.
    """
    folders = [os.path.dirname(file)] if os.path.isabs(file) else []
    kept = []
    for option in _joined(options):
        if found := _FOLDER.fullmatch(option):
            folder = Path(found[1])
            if _is_found_anyway(folder):
                continue
            if is_users(f"{folder}/"):
                folders.append(str(folder))
            else:
                kept.append(option)
        elif found := _PRE_INCLUDE.fullmatch(option):
            code = f'#include "{found[1]}"\n{code}'
        else:
            kept.append(option)
    return Kernel(_inlined(code, "/", folders, set()), name, kept)


def _inlined(text: str, home: str, folders: list[str], done: set[str]) -> str:
    """`text`, which lies in `home`, with each header that is not yet `done` in its line's place."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        is_directive = line.lstrip("# \t").startswith("include")  # and no `#if __has_include`
        name = next(iter(included(line)), None) if is_directive else None
        if not name or not (path := next(paths_of(name, [home, *folders]), None)):
            continue
        lines[number], path = "", os.path.realpath(path)
        if path not in done:
            done.add(path)
            header = Path(path).read_text("utf-8", "replace").replace("#pragma once", "")
            lines[number] = _inlined(header, os.path.dirname(path), folders, done)
    return "\n".join(lines)


def _joined(options: Sequence[str]) -> list[str]:
    """With `-I` and the folder after it as one option."""
    joined: list[str] = []
    for option in options:
        if joined[-1:] == ["-I"]:
            joined[-1] += option
        else:
            joined.append(option)
    return joined


def _is_found_anyway(folder: Path) -> bool:
    is_cuda = (folder / "cuda.h").exists()
    return is_cuda or f"-I{folder}" in cupy_source("", "").options
