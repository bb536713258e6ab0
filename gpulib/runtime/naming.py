"""Naming memory and source files as the user knows them, for a fault on the emulator."""

import linecache
import os
import sys
from collections.abc import Iterator
from itertools import zip_longest
from math import prod
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from gpulib.emulator import Argument
from gpulib.runtime.compilers.headers import installed_folders
from gpulib.runtime.launch import ArrayArgument, Launch
from gpulib.runtime.lines import is_users
from gpulib.runtime.strided import Strided, c_strides

_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/")


def array_arguments(launch: Launch) -> Iterator[ArrayArgument]:
    """Each parameter, or member of one, that is wide enough to be a pointer."""
    if launch.arrays is not None:
        yield from launch.arrays
        return
    kernel = launch.kernel
    for parameter, slot, value in zip_longest(kernel.parameters, kernel.slots, launch.args):
        members = {field.offset: field.name for field in parameter.type.fields} or {0: ""}
        for offset, member in members.items():
            if offset + 8 > slot.size:
                continue
            position = slot.offset + offset
            address = int.from_bytes(launch.params[position : position + 8], "little")
            name = f"{parameter.name}.{member}" if member else parameter.name
            if not member and _is_device_array(value):
                array = array_argument(name, address, value)
            else:
                array = ArrayArgument(name, address)
            pointee = parameter.type.pointee
            has_members = pointee is not None and len(pointee.members) > 1
            yield array._replace(parameter=position, has_members=has_members)


def arguments_into(launch: Launch, start: int, nbytes: int) -> list[Argument]:
    """The arguments that point into an allocation."""
    inside = (a for a in array_arguments(launch) if start <= a.address <= start + nbytes)
    return [_for_emulator(array, start, nbytes) for array in inside]


def users_variable(start: int, nbytes: int) -> Argument | None:
    """The largest array over an allocation that a variable of the user's holds."""
    found = [(name, array) for name, array in users_arrays() if array.buffer.address == start]
    if not found:
        return None
    name, array = max(found, key=lambda pair: pair[1].size)
    return _for_emulator(array_argument(name, array.ptr, array), start, nbytes)


def users_arrays() -> Iterator[tuple[str, Strided]]:
    """The arrays in the variables of the user's calls under way, from the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            for name, value in [*frame.f_locals.items(), *frame.f_globals.items()]:
                # Not `isinstance`, which would wake a lazy object.
                if issubclass(type(value), Strided) and _is_chosen_name(name):
                    yield name, value
        frame = frame.f_back


def describe_array(dtype: object, shape: tuple[int, ...]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def users_files(paths: dict[int, str], file: str) -> dict[str, str]:
    """Of the files that some PTX names, those whose lines a fault should show, and under what name.

    `file` is the module's own. A Python kernel from an installed package has no file of the
    user's at all, and then its own, which is the first, is better than the lines of the PTX.
    """
    real = {written: _unescaped(written) for _, written in sorted(paths.items())}
    readable = [path for path in real.values() if path == file or _can_quote(path)]
    own = [path for path in readable if path == file or is_users_source(path)]
    if not own:
        own = [path for path in readable[:1] if path.endswith(".py")]
    return {
        written: os.path.abspath(path) if os.path.isfile(path) else path
        for written, path in real.items()
        if path in own
    }


def _unescaped(path: str) -> str:
    """PTX spells the bytes outside ASCII in octal, as C does."""
    return os.fsdecode(
        os.fsencode(path).decode("unicode_escape", "replace").encode("latin-1", "replace")
    )


def _is_chosen_name(name: str) -> bool:
    """IPython keeps results in `_` and `_5`, and pytest in `@py_assert1`."""
    return name.isidentifier() and bool(name.strip("_0123456789"))


def _can_quote(path: str) -> bool:
    return path in linecache.cache or os.path.isfile(path)  # a cell is only in the cache


def is_users_source(path: str) -> bool:
    path = os.path.abspath(path)
    if not is_users(path) or path.startswith((*installed_folders(), *_SYSTEM_FOLDERS)):
        return False
    in_a_toolkit = any((folder / "cuda_runtime.h").exists() for folder in Path(path).parents)
    return not in_a_toolkit


def _is_device_array(value: Any) -> bool:
    """Whichever library made it. A NumPy value here is a number or a struct, passed by value."""
    is_array = hasattr(value, "shape") and hasattr(value, "dtype")
    return is_array and not isinstance(value, np.ndarray | np.generic)


def array_argument(name: str, address: int, array: Any) -> ArrayArgument:
    dtype, itemsize = str(array.dtype).removeprefix("torch."), array.dtype.itemsize
    strides = getattr(array, "strides", None)
    if hasattr(array, "stride"):  # PyTorch counts in elements
        strides = tuple(step * itemsize for step in array.stride())
    return ArrayArgument(name, address, dtype, tuple(array.shape), itemsize, strides)


def _for_emulator(array: ArrayArgument, start: int, nbytes: int) -> Argument:
    text = f"{nbytes} bytes"
    layout: dict[str, Any] = {}
    if array.dtype:
        text = describe_array(array.dtype, array.shape)
        if prod(array.shape) * array.itemsize < nbytes:
            text += f", a view at byte {array.address - start} of {nbytes}"
        strides = array.strides or c_strides(array.shape, array.itemsize)
        layout = {"itemsize": array.itemsize, "shape": array.shape, "strides": strides}
    return Argument(
        array.name, text, array.parameter, array.address, has_members=array.has_members, **layout
    )
