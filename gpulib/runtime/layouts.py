"""Comparing a C++ type's layout with a NumPy dtype's."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gpulib.runtime.signature import CType, Field, nest, repeat

# What else may hold a C++ element. NumPy has no bfloat16 or float8, so their bits are taken too.
_ALSO_HELD_BY = {
    "char": ("int8", "uint8", "bytes8"),
    "pointer": ("uint64", "int64"),
    "bfloat16": ("uint16",),
    "float8_e4m3fn": ("uint8",),
    "float8_e5m2": ("uint8",),
    **{f"enum{bits}": (f"int{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
}


def element_names(element: str) -> tuple[str, ...]:
    """The dtypes that hold `element`, the most natural first."""
    others = _ALSO_HELD_BY.get(element, ())
    return (element, *others) if element.startswith(("bfloat", "float8")) else others or (element,)


@lru_cache(maxsize=256)
def dtype_fields(dtype: np.dtype[Any]) -> tuple[Field, ...]:
    if dtype.fields:
        members = (nest(dtype_fields(t), name, at) for name, (t, at, *_) in dtype.fields.items())
        return tuple(field for member in members for field in member if field.element != "padding")
    if dtype.subdtype:
        item, shape = dtype.subdtype
        return repeat(dtype_fields(item), item.itemsize, prod(shape))
    if dtype.kind == "c":
        return (Field("", 0, f"float{4 * dtype.itemsize}", dtype.itemsize // 2, 2),)
    if dtype.kind == "S":
        return (Field("", 0, "bytes8", 1, dtype.itemsize),)
    name = dtype.name if dtype.isnative else f"big-endian {dtype.name}"
    return (Field("", 0, "padding" if name.startswith("void") else name, dtype.itemsize),)


def same_layout(ctype: CType, dtype: np.dtype[Any]) -> bool:
    """Whether one item of `dtype` is one `ctype`, byte for byte.

    Members may have other names than in C++, but not each other's.
    """
    if ctype.size != dtype.itemsize:
        return False
    if not ctype.fields:
        return True
    fields = dtype_fields(dtype)
    names = [[field.name for field in each] for each in (ctype.fields, fields)]
    if sorted(names[0]) == sorted(names[1]) and _places(ctype.fields) != _places(fields):
        return False
    wanted, given = _elements(ctype.fields), _elements(fields)
    return wanted.keys() == given.keys() and all(
        given[offset] in element_names(element) for offset, element in wanted.items()
    )


def sole_element(ctype: CType) -> str | None:
    """The element type of a number, or of a vector such as `float4`; None for a mixed struct."""
    elements = {field.element for field in ctype.fields}
    packed = sum(field.width * field.length for field in ctype.fields) == ctype.size
    return elements.pop() if len(elements) == 1 and packed else None


def padding_of(ctype: CType) -> np.ndarray | None:
    """Which bytes of a struct belong to no member. None if all do, or if that is not known."""
    if not ctype.fields:
        return None
    padding = np.ones(ctype.size, bool)
    for field in ctype.fields:
        padding[field.offset : field.offset + field.width * field.length] = False
    return padding if padding.any() else None


def both_layouts(ctype: CType, dtype: np.dtype[Any]) -> str:
    return (
        f"\n  C++:   {_show(ctype.fields, ctype.size)}"
        f"\n  given: {_show(dtype_fields(dtype), dtype.itemsize)}"
        "\nGive the dtype the same members in the same order, and build it with align=True."
    )


def _elements(fields: tuple[Field, ...]) -> dict[int, str]:
    return {f.offset + i * f.width: f.element for f in fields for i in range(f.length)}


def _places(fields: tuple[Field, ...]) -> set[tuple[str, int]]:
    return {(field.name, field.offset) for field in fields}


def _show(fields: tuple[Field, ...], size: int) -> str:
    members = [
        f"{f.element}{f'[{f.length}]' if f.length > 1 else ''} {f.name}".strip() + f" at {f.offset}"
        for f in fields
    ]
    return ", ".join([*members, f"{size} bytes in all"])
