"""The lines of the user's C++ that are calling the runtime now, from the native stack."""

import ctypes
import os
import subprocess
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from types import FunctionType
from typing import NamedTuple, TypeVar

from gpulib.runtime.lines import Site
from gpulib.runtime.naming import is_users_source
from gpulib.runtime.source import Source

_DEEPEST = 96
_libc = ctypes.CDLL(None)
Result = TypeVar("Result")


class Library(NamedTuple):
    path: str
    base: int  # the address at which it was loaded


class _AddressInfo(ctypes.Structure):
    _fields_ = (
        ("path", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("symbol", ctypes.c_size_t * 2),
    )


programs: dict[Library, Source] = {}  # the whole programs that this process has loaded
# The libraries with kernels of the user's. A descriptor keeps each file, which may be deleted.
followed: dict[Library, int] = {}


def library_at(address: int) -> Library | None:
    info = _AddressInfo()
    if not _libc.dladdr(ctypes.c_void_p(address), ctypes.byref(info)):
        return None
    return Library(os.fsdecode(info.path), info.base)


def follow(library: Library) -> None:
    """Look for lines in this library from now on."""
    if library not in followed:
        followed[library] = os.open(library.path, os.O_RDONLY)
        _sites.cache_clear()


def kept_path(library: Library) -> str:
    return f"/proc/self/fd/{followed[library]}"


def return_addresses() -> tuple[int, ...]:
    addresses = (ctypes.c_size_t * _DEEPEST)()
    count = _libc.backtrace(addresses, _DEEPEST)
    return tuple(addresses[:count])


def calling_sites() -> tuple[Site, ...]:
    """Innermost first. There are none in code that was built without lines."""
    return _sites(return_addresses())


@cache
def _sites(addresses: tuple[int, ...]) -> tuple[Site, ...]:
    frames = []
    for library, group in groupby(addresses, library_at):
        if library in followed:
            frames += _frames(library, list(group))
    # `kernel<<<...>>>` calls a host function that has the kernel's name and line, and that calls
    # a stub of nvcc's.
    stubs = [index for index, (function, _) in enumerate(frames) if "device_stub_" in function]
    outer = frames[stubs[-1] + 2 :] if stubs else frames
    return tuple(site for _, site in outer if site[1] and is_users_source(site[0]))


def _frames(library: Library, addresses: list[int]) -> list[tuple[str, Site]]:
    """The function and the line of each call, with those that were inlined."""
    calls = [hex(address - library.base - 1) for address in addresses]  # just before the return
    done = subprocess.run(
        ["addr2line", "--functions", "--inlines", "-e", kept_path(library), *calls],
        capture_output=True,
        pass_fds=[followed[library]],
    )
    lines, frames = os.fsdecode(done.stdout).splitlines(), []
    for function, place in zip(lines[::2], lines[1::2], strict=False):
        file, _, number = place.partition(" (discriminator")[0].rpartition(":")
        frames.append((function, (os.path.normpath(file), int(number) if number.isdigit() else 0)))
    return frames


def call_from_sites(function: Callable[[], Result]) -> Result:
    """Call `function` under a Python frame for each C++ line, so that they count as the user's."""
    for site in calling_sites():
        function = partial(_frame_at(site), function)
    return function()


@cache
def _frame_at(site: Site) -> FunctionType:
    file, number = site
    code = (lambda function: function()).__code__
    return FunctionType(code.replace(co_filename=file, co_firstlineno=number, co_name="C++"), {})
