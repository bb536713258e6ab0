"""Where compilers and other tools keep their caches, which are no part of a program."""

import getpass
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from gpulib.watch.confinement import CACHE_VARIABLES
from gpulib.watch.program import UserProgram

_FOLDER_NAMES = {"__pycache__", ".pytest_cache", ".cupy", ".ipython", ".nv", ".triton"}
_SUFFIXES = (".pyc", ".nbi", ".nbc")  # Python's and Numba's
_IN_USER_CACHE = ("gpulib", "matplotlib", "torch/kernels", "torch_extensions")
_DIGEST = re.compile(r"[0-9a-f]{32}|[0-9A-Z]{52}")  # in base 16, or in Triton's base 32


class Caches:
    """`path in caches` tells whether a file belongs to one.

    `environment` is as the program left it, since it may have moved a cache itself.
    """

    def __init__(self, program: UserProgram, environment: Mapping[str, str]) -> None:
        names = [*_named_folders(os.environ), *_named_folders(environment)]
        with suppress(KeyError, OSError):  # in a container, the user may have no name
            names.append(f"{tempfile.gettempdir()}/torchinductor_{getpass.getuser()}")
        folders = {Path(os.path.abspath(program.folder / name)) for name in names}
        folders |= {folder.resolve() for folder in folders}
        # With `TRITON_CACHE_DIR=.`, the cache shares its folder with the user's own files.
        homes = program.path.parent, program.folder
        self._shared = {each for each in folders if any(h.is_relative_to(each) for h in homes)}
        self._folders = folders - self._shared

    def __contains__(self, file: str | Path) -> bool:
        path = Path(file)
        if path.suffix in _SUFFIXES or _FOLDER_NAMES.intersection(path.parts):
            return True
        parents = set(path.parents)
        if self._folders & parents:
            return True
        ways = (path.relative_to(folder) for folder in self._shared & parents)
        return any(_DIGEST.search(str(way)) for way in ways)


def _named_folders(environment: Mapping[str, str]) -> list[str]:
    given = [environment.get(name) for name in (*CACHE_VARIABLES, "GPULIB_CACHE")]
    user_cache = environment.get("XDG_CACHE_HOME") or platformdirs.user_cache_dir()
    usual = [f"{user_cache}/{name}" for name in _IN_USER_CACHE]
    return [*usual, *(os.path.expanduser(folder) for folder in given if folder)]
