"""A kernel with the user's own headers written into its source, so that it compiles anywhere."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpulib.adapters.cupy.compiling import cupy_source
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.lines import is_users

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](.+?)[>"].*', re.MULTILINE)
_FOLDER = re.compile(r"(?:-I|--include-path=)\s*(.+)")
_PRE_INCLUDE = re.compile(r"--?(?:pre-)?include[= ]\s*(.+)")


def self_contained(code: str, name: str, options: Sequence[str], file: str = "") -> Kernel:
    """A kernel whose options name no folder of this machine. `file` is where `code` came from.

    The folders of CUDA and of CuPy are left out too. gpulib finds those itself.
    """
    folders = [Path(file).parent] if os.path.isabs(file) else []
    kept = []
    for option in _joined(options):
        if found := _FOLDER.fullmatch(option):
            folder = Path(found[1])
            if _is_found_anyway(folder):
                continue
            if is_users(f"{folder}/"):
                folders.append(folder)
            else:
                kept.append(option)
        elif found := _PRE_INCLUDE.fullmatch(option):
            code = f'#include "{found[1]}"\n{code}'
        else:
            kept.append(option)
    done: set[Path] = set()

    def expand(text: str, nearby: list[Path]) -> str:
        def inline(line: re.Match[str]) -> str:
            places = [Path(line[1])] if os.path.isabs(line[1]) else [f / line[1] for f in nearby]
            path = next((place.resolve() for place in places if place.is_file()), None)
            if path is None:
                return line[0]
            if path in done:
                return ""
            done.add(path)
            header = path.read_text(errors="replace").replace("#pragma once", "")
            return expand(header, [path.parent, *folders])

        return _INCLUDE.sub(inline, text)

    return Kernel(expand(code, folders), name, kept)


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
