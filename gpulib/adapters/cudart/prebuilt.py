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
from functools import partial, wraps
from importlib.machinery import ExtensionFileLoader
from typing import Any

from gpulib.adapters.refusals import refuse
from gpulib.faults import EmulatorRefusal

# These have adapters, or are only used through one.
_ADAPTED = re.compile(r"-packages/(torch|triton|numba_cuda|cupy\w*|cuda|nvidia)/|/libcudart\.so")
_CALL = re.compile(r"cuda[A-Z]|__cuda(Launch|PushCall)|cu[A-Z]")
_MISSING = re.compile(
    r"undefined symbol: (\w*cuda\w*|cu[a-z]*[A-Z]\w*)|(lib\w*cu\w*)\.so\S*: cannot"
)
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
    create_module, open_library = ExtensionFileLoader.create_module, ctypes.CDLL.__init__

    def load_and_look(name: Any, load: Callable[[], Any]) -> Any:
        if not name or _ADAPTED.search(path := os.fsdecode(name)):
            return load()
        try:
            result = load()
        except (ImportError, OSError) as error:
            on_failure(path, error)
            raise
        for loaded in _new_libraries(path):
            file = os.fsdecode(loaded.path)
            sections = [] if _ADAPTED.search(file) else _section_names(file)
            if ".nv_fatbin" in sections and ".gpulib" not in sections:
                on_load(file, loaded.base)
        return result

    @wraps(create_module)
    def create_and_look(loader: Any, spec: Any) -> Any:
        return load_and_look(spec.origin, partial(create_module, loader, spec))

    @wraps(open_library)
    def open_and_look(library: Any, name: Any, *args: Any, **options: Any) -> None:
        load_and_look(name, partial(open_library, library, name, *args, **options))

    ExtensionFileLoader.create_module = create_and_look  # type: ignore[method-assign, assignment]
    ctypes.CDLL.__init__ = open_and_look  # type: ignore[method-assign, assignment]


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
        symbols, imports = elf.get_section_by_name(".dynsym"), elf.get_section_by_name(".rela.plt")
        for entry in imports.iter_relocations() if imports else ():
            name = symbols.get_symbol(entry["r_info_sym"]).name
            if name == "dlopen" or _CALL.match(name):
                _overwrite(base + entry["r_offset"], opening if name == "dlopen" else refusing)


def _overwrite(address: int, function: Any) -> None:
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    if not _libc.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE):
        ctypes.c_void_p.from_address(address).value = ctypes.cast(function, ctypes.c_void_p).value


_libc = ctypes.CDLL(None)
_Dlopen = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
_dlopen = _Dlopen(("dlopen", _libc))
