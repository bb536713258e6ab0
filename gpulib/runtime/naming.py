"""Naming an allocation as the user knows it: by the argument that points into it."""

from collections.abc import Iterator
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np

from gpulib.runtime.launch import ArrayArgument, Launch


def array_arguments(launch: Launch) -> Iterator[ArrayArgument]:
    """Each parameter, or member of one, that is wide enough to be a pointer."""
    if launch.arrays is not None:
        yield from launch.arrays
        return
    kernel = launch.kernel
    for parameter, slot, value in zip_longest(kernel.parameters, kernel.slots, launch.args):
        if slot.size < 8:
            continue
        members = {field.offset: field.name for field in parameter.type.fields} or {0: ""}
        for offset, member in members.items():
            position = slot.offset + offset
            address = int.from_bytes(launch.params[position : position + 8], "little")
            name = f"{parameter.name}.{member}" if member else parameter.name
            if not member and _is_device_array(value):
                dtype = str(value.dtype).removeprefix("torch.")
                strides = getattr(value, "strides", None)
                yield ArrayArgument(
                    name, address, dtype, tuple(value.shape), value.dtype.itemsize, strides
                )
            else:
                yield ArrayArgument(name, address)


def _is_device_array(value: Any) -> bool:
    """Whichever library made it. A NumPy value here is a number or a struct, passed by value."""
    is_array = hasattr(value, "shape") and hasattr(value, "dtype")
    return is_array and not isinstance(value, np.ndarray | np.generic)


def describe_argument(launch: Launch, start: int, nbytes: int) -> tuple[str, str] | None:
    """The name and type of the first argument that points into an allocation."""
    for array in array_arguments(launch):
        if start <= array.address <= start + nbytes:
            return array.name, _type_of(array, start, nbytes)
    return None


def _type_of(array: ArrayArgument, start: int, nbytes: int) -> str:
    if not array.dtype:
        return f"{nbytes} bytes"
    text = f"{array.dtype}[{', '.join(map(str, array.shape))}]"
    if prod(array.shape) * array.itemsize < nbytes:
        text += f", a view at byte {array.address - start} of {nbytes}"
    return text
