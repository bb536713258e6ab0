"""A CUDA_HOME whose nvcc and libraries build for the emulator. It is made once, in the cache."""

import atexit
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from gpulib.adapters.cudart import nvcc
from gpulib.adapters.cxx import compile_cpp
from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import CompileError, Fault
from gpulib.runtime.backend import report_warning
from gpulib.runtime.cache import cache_path
from gpulib.runtime.compilers.headers import include_folders
from gpulib.runtime.compilers.nvcc import find_nvcc

NATIVE = Path(__file__).with_name("native")


@cache
def home() -> Path:
    real, arch = find_nvcc(), chosen_gpu().arch

    def make(folder: Path) -> None:
        (folder / "include").symlink_to(include_folders()[0])
        (folder / "lib").mkdir()
        (folder / "lib64").symlink_to("lib")
        names = *_runtime_functions(), "cuTensorMapEncodeTiled"  # the driver's, for TMA
        functions = "".join(f"FUNCTION({name})\n" for name in names)
        (folder / "functions.inc").write_text(functions, "utf-8")
        archive(NATIVE / "runtime.cpp", folder / "lib/libcudart.a", [f"-I{folder}"])
        for alias in ("libcudart_static.a", "libcuda.a"):
            (folder / "lib" / alias).symlink_to("libcudart.a")
        (folder / "bin").mkdir()
        # -I and -S keep gpulib's start-up code out of this Python.
        command = shlex.join([sys.executable, "-I", "-S", nvcc.__file__, real, arch])
        script = f'#!/bin/sh\nexec {command} "${{0%/*}}/../lib" "$@"\n'
        descriptor = os.open(folder / "bin/nvcc", os.O_WRONLY | os.O_CREAT, 0o755)
        with open(descriptor, "wb") as file:
            file.write(os.fsencode(script))

    texts = [path.read_bytes() for path in (NATIVE / "runtime.cpp", Path(nvcc.__file__))]
    return cached_folder(make, sys.executable, __file__, real, os.path.getmtime(real), arch, texts)


def command(words: Sequence[str]) -> list[str]:
    return [str(home() / "bin/nvcc"), *words]


def redirected(program: str, words: Sequence[str]) -> list[str]:
    """The command for the emulator, in place of one with which a program builds a library."""
    if not program.startswith(str(home())):
        outputs = (value for name, value, _ in nvcc.parse(words) if name in ("-o", "--output-file"))
        warn_of_build(next(outputs, "a.out"))
    return command(words)


def warn_of_build(name: str) -> None:
    """For a build that goes where a real one would."""
    message = f"`{name}` was built for the emulator. For a GPU, build it again without gpulib."
    report_warning(Fault("unchecked", message))


def cached_folder(make: Callable[[Path], None], *key: object) -> Path:
    """A folder that `make` has filled. It is a temporary one if the cache cannot take it."""
    path = cache_path("cudart", *key)
    if path.is_dir():
        return path
    try:
        folder = Path(tempfile.mkdtemp(dir=path.parent, prefix="gpulib-"))
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="gpulib-"))
    atexit.register(_remove, folder, os.getpid())
    make(folder)
    with suppress(OSError):  # the cache is read-only, or another process was quicker
        folder.rename(path)
    return path if path.is_dir() else folder


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)


def archive(source: Path, output: Path, flags: Sequence[str]) -> None:
    """Build a static library. Each user gets a hidden copy, which no other library can replace."""
    built = output.with_suffix(".o")
    purpose = "the emulator's CUDA runtime"
    compile_cpp(purpose, source, "-fvisibility=hidden", *flags, "-c", f"-o{built}")
    subprocess.run(["ar", "rcs", output, built], check=True)
    built.unlink()


def runtime_library() -> Path:
    """NVIDIA's libcudart, of the same version as the headers."""
    root = Path(include_folders()[0]).parent
    for path in sorted(root.glob("lib*/**/libcudart.so.*")):
        return path
    raise CompileError(f'there is no libcudart under {root}. Install gpulib\'s "nvcc" extra.')


def _runtime_functions() -> list[str]:
    with runtime_library().open("rb") as file:
        table: Any = ELFFile(file).get_section_by_name(".dynsym")
        defined = {each.name for each in table.iter_symbols() if each["st_shndx"] != "SHN_UNDEF"}
    return sorted(name for name in defined if name.startswith(("cuda", "__cuda")))
