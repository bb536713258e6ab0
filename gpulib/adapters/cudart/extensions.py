"""Has PyTorch's `load`, `load_inline` and `CUDAExtension` build for the emulator."""

import os
import sys
from functools import cache, wraps
from inspect import signature
from pathlib import Path
from typing import Any

import torch

from gpulib.adapters.cudart import nvcc, toolkit
from gpulib.faults import CompileError
from gpulib.runtime.compilers.headers import include_folders

FOLDER = "gpulib-emulator"  # inside a real build's, which it leaves as it is
_NEEDED = ["cudart", "c10"]  # by the stand-in for c10_cuda. A static library's come after it
_LONG_AGO = 10**9  # in 2001. A zip file cannot hold a time before 1980


@cache
def _libraries() -> str:
    """A folder with stand-ins for the two libraries that PyTorch links a CUDA extension with."""
    source, headers = toolkit.NATIVE / "c10_cuda.cpp", Path(torch.__file__).with_name("include")

    def make(folder: Path) -> None:
        folders = (headers, *include_folders(), nvcc.HEADERS)
        toolkit.archive(source, folder / "libc10_cuda.a", [f"-I{each}" for each in folders])
        (folder / "libtorch_cuda.a").symlink_to("libc10_cuda.a")

    build = str(torch.__version__), torch.version.git_version, include_folders()
    return str(toolkit.cached_folder(make, source.read_bytes(), *build))


def adapt() -> None:
    building: Any = sys.modules["torch.utils.cpp_extension"]
    include_paths, jit_compile = building.include_paths, building._jit_compile
    prepare_ldflags, cuda_extension = building._prepare_ldflags, building.CUDAExtension
    build_extensions = building.BuildExtension.build_extensions

    @wraps(include_paths)
    def paths_with_fallbacks(*args: Any, **options: Any) -> list[str]:
        paths = include_paths(*args, **options)
        return [*paths, nvcc.HEADERS] if any(map(_is_toolkits, paths)) else paths

    @wraps(prepare_ldflags)
    def link_with_stand_ins(flags: list[str], with_cuda: bool, *rest: Any, **options: Any) -> Any:
        if not with_cuda:
            return prepare_ldflags(flags, with_cuda, *rest, **options)
        folders = [f"-L{_libraries()}", f"-L{toolkit.home()}/lib"]
        flags = prepare_ldflags([*folders, *flags], with_cuda, *rest, **options)
        return [*flags, *(f"-l{name}" for name in _NEEDED)]

    @wraps(jit_compile)
    def compile_apart(*args: Any, **options: Any) -> Any:
        call = signature(jit_compile).bind(*args, **options)
        given = call.arguments
        if given["with_cuda"] or any(map(building._is_cuda_file, given["sources"])):
            given["build_directory"] = os.path.join(given["build_directory"], FOLDER)
            os.makedirs(given["build_directory"], exist_ok=True)
        return jit_compile(*call.args, **call.kwargs)

    @wraps(cuda_extension)
    def extension_with_stand_ins(name: str, *args: Any, **options: Any) -> Any:
        extension = cuda_extension(name, *args, **options)
        extension.library_dirs[:0] = [_libraries(), f"{toolkit.home()}/lib"]
        extension.libraries += _NEEDED
        toolkit.warn_of_build(name)
        return extension

    @wraps(build_extensions)
    def build_for_once(command: Any) -> None:
        """Without ninja, setuptools reuses a library in `build/` that is newer than its sources."""
        command.force = True
        build_extensions(command)
        for path in filter(os.path.exists, command.get_outputs()):
            os.utime(path, (_LONG_AGO, _LONG_AGO))

    building.BuildExtension.build_extensions = build_for_once
    building.include_paths = paths_with_fallbacks
    building._prepare_ldflags = link_with_stand_ins
    building._jit_compile = compile_apart
    building.CUDAExtension = extension_with_stand_ins
    building._check_cuda_version = lambda *compiler: None  # none of PyTorch's CUDA is linked
    building._join_cuda_home = lambda *parts: str(toolkit.home().joinpath(*parts))
    try:
        building.CUDA_HOME = str(toolkit.home())
    except CompileError:  # there is no nvcc, which `_join_cuda_home` will say in a build
        building.CUDA_HOME = None


def _is_toolkits(path: str) -> bool:
    return os.path.exists(os.path.join(path, "cuda_runtime.h"))
