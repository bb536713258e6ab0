"""Making CuPy and Numba compile with line information, as Triton and gpulib always do.

It changes no machine code. CuPy compiles from a temporary file, so its sources are kept here.
"""

import hashlib
from functools import wraps
from types import ModuleType
from typing import Any, NamedTuple

from gpulib.adapters.hooks import after_import
from gpulib.adapters.origins import calling_sites
from gpulib.runtime.lines import Site

CUPY_FOLDER = "/cupy-source/"  # no such folder exists


class CupySource(NamedTuple):
    code: str
    sites: tuple[Site, ...]  # the calls that led to its compiling; one of their files may hold it


cupy_sources: dict[str, CupySource] = {}  # by the file name in the line information


def install() -> None:
    """For the rest of this process's life. It imports neither library."""
    after_import("cupy.cuda.compiler", _patch_cupy)
    after_import("numba.cuda.dispatcher", _patch_numba)


def _patch_cupy(compiler: Any) -> None:
    compile_module = compiler._compile_module_with_cache

    @wraps(compile_module)
    def with_lines(source: str, options: tuple[str, ...] = (), **others: Any) -> Any:
        file = f"{CUPY_FOLDER}{hashlib.sha256(source.encode()).hexdigest()[:16]}.cu"
        cupy_sources[file] = CupySource(source, calling_sites())
        if not {"-G", "--device-debug", "-lineinfo", "--generate-line-info"} & set(options):
            options = (*options, "-lineinfo")
        return compile_module(f'#line 1 "{file}"\n{source}', options, **others)

    compiler._compile_module_with_cache = with_lines


def _patch_numba(dispatcher: ModuleType) -> None:
    initialize = dispatcher.CUDADispatcher.__init__

    @wraps(initialize)
    def with_lines(self: Any, py_func: Any, targetoptions: Any, *args: Any, **others: Any) -> None:
        if not targetoptions.get("debug"):  # which has lines of its own
            targetoptions = targetoptions | {"lineinfo": True}
        initialize(self, py_func, targetoptions, *args, **others)

    dispatcher.CUDADispatcher.__init__ = with_lines
