"""Refusing, by name, the libraries whose kernels were built for a real GPU.

Many packages hold such a library and never use it without a GPU, so it may load. But the
functions through which it would reach a GPU are replaced, in its own table of imports.
"""

import _ctypes
import ctypes
import mmap
import os
import re
import struct
from collections.abc import Callable, Iterator
from functools import wraps
from importlib.machinery import ExtensionFileLoader
from typing import Any

from gpulib.adapters.hooks import after_import
from gpulib.adapters.refusals import refuse
from gpulib.faults import EmulatorRefusal

# These have adapters, or are only used through one.
_ADAPTED = re.compile(r"-packages/(torch|triton|numba_cuda|cupy\w*|cuda|nvidia)/|/libcudart\.so")
_CALL = re.compile(r"cuda[A-Z]|__cuda(Launch|PushCall)|cu[A-Z]")
_MISSING = re.compile(
    r"undefined symbol: (\w*cuda\w*|cu[a-z]*[A-Z]\w*)|(lib\w*cu\w*)\.so\S*: cannot"
)
_RELOCATION = struct.Struct("<Q4xI8x")  # a place in the library, and its symbol's number
_NOT_SUPPORTED = 801
_CURE = "(build it under gpulib, as with `gpulib run -m pip install --no-build-isolation .`)"

OnLoad = Callable[[str, int], None]
OnFailure = Callable[[str, Exception], None]

_seen: set[bytes] = set()
_replacements: list[Any] = []  # kept alive


class _Loaded(ctypes.Structure):
    """The dynamic linker's `link_map`, to which dlopen's handle points."""

    _fields_ = (
        ("base", ctypes.c_size_t),
        ("path", ctypes.c_char_p),
        ("dynamic", ctypes.c_size_t),
        ("next", ctypes.c_size_t),
    )


def refuse_when_used() -> None:
    watch_loads(_cut_off, _refuse_unloadable)


def watch_loads(on_load: OnLoad, on_failure: OnFailure = lambda path, error: None) -> None:
    """`on_load` gets the path and the address of each library that has kernels for a real GPU."""

    def watch(owner: Any, method: str, path_in: Callable[..., Any]) -> None:
        load = getattr(owner, method)

        @wraps(load)
        def load_and_look(*args: Any, **options: Any) -> Any:
            name = path_in(*args, **options)
            is_file = name and isinstance(name, str | bytes | os.PathLike)  # and not a handle
            if not is_file or _ADAPTED.search(path := os.fsdecode(name)):
                return load(*args, **options)
            try:
                result = load(*args, **options)
            except (ImportError, OSError) as error:
                on_failure(path, error)
                raise
            for loaded in _new_libraries(path):
                file = os.fsdecode(loaded.path)
                sections = [] if _ADAPTED.search(file) else _section_names(file)
                if ".nv_fatbin" in sections and ".gpulib" not in sections:
                    on_load(file, loaded.base)
            return result

        setattr(owner, method, load_and_look)

    watch(ExtensionFileLoader, "create_module", lambda loader, spec: spec.origin)
    watch(ctypes.CDLL, "__init__", lambda library, name, *rest, **options: name)
    after_import("_cffi_backend", lambda cffi: watch(cffi, "load_library", lambda name, *_: name))


def _refuse_unloadable(path: str, error: Exception) -> None:
    from gpulib.emulator.ptx.names import demangle

    missing = _MISSING.search(str(error))
    if missing is None or ".nv_fatbin" not in (sections := _section_names(path)):
        return
    if ".gpulib" in sections:
        refuse(f"{demangle(missing[1] or missing[2])}, which {path} uses,")
    refuse(f"the prebuilt CUDA library {path} {_CURE}")


def _new_libraries(path: str) -> Iterator[_Loaded]:
    """A library, and those that were loaded for it, which follow it in the linker's list."""
    try:
        address = _ctypes.dlopen(path, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:  # it was given as a handle
        return
    _ctypes.dlclose(address)
    while address and (loaded := _Loaded.from_address(address)).path not in _seen:
        _seen.add(loaded.path)
        yield loaded
        address = loaded.next


def _section_names(path: str) -> list[str]:
    """Every library that is loaded is asked, and pyelftools would take 50 times as long."""
    try:
        with open(path, "rb") as file:
            table, size, _, names = struct.unpack("<40xQ10xHHH", file.read(64))
            file.seek(table + size * names)
            start, length = struct.unpack("<24xQQ", file.read(40))
            file.seek(start)
            return file.read(min(length, 1 << 20)).decode("latin-1").split("\0")
    except (OSError, ValueError, struct.error):
        return []


def _cut_off(path: str, base: int) -> None:
    """A library calls NVIDIA's shared runtime, or has the static one, which opens the driver."""
    from elftools.elf.elffile import ELFFile

    from gpulib.adapters.memory import emulator

    def refuse_later() -> int:
        try:
            refuse(f"the prebuilt CUDA library {path} {_CURE}")
        except EmulatorRefusal as refusal:  # which cannot pass through the library's frames
            emulator().pending = refusal
        return _NOT_SUPPORTED

    def open_all_but_driver(name: bytes | None, flags: int) -> int | None:
        if name and b"libcuda.so" in name:
            refuse_later()
            return None
        return _dlopen(name, flags)

    refusing, opening = ctypes.CFUNCTYPE(ctypes.c_int)(refuse_later), _Dlopen(open_all_but_driver)
    _replacements.extend((refusing, opening))
    with open(path, "rb") as file:
        elf: Any = ELFFile(file)
        symbols = elf.get_section_by_name(".dynsym")
        # With -fno-plt, as conda's compilers give, the calls are among the other relocations.
        for table in elf.iter_sections("SHT_RELA"):
            for offset, number in _RELOCATION.iter_unpack(table.data()):
                symbol = number and symbols.get_symbol(number)
                if not symbol or symbol["st_shndx"] != "SHN_UNDEF":
                    continue
                if symbol.name == "dlopen":
                    _overwrite(base + offset, opening)
                elif _CALL.match(symbol.name):
                    _overwrite(base + offset, refusing)


def _overwrite(address: int, function: Any) -> None:
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    if not _libc.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE):
        ctypes.c_void_p.from_address(address).value = ctypes.cast(function, ctypes.c_void_p).value


_libc = ctypes.CDLL(None)
_Dlopen = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
_dlopen = _Dlopen(("dlopen", _libc))
