"""The element types that arrays hold, and their names in numbers.cuh."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

DType = np.dtype[Any]

C_NAMES: dict[DType, str] = {np.dtype(bool): "bool"} | {
    np.dtype(f"{kind}{bits // 8}"): f"{kind}{bits}"
    for kind in "iuf"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("f", 8)
}


def as_dtype(dtype: DTypeLike | None) -> DType:
    """`dtype` in this machine's byte order, if arrays can hold it. None is float64."""
    found = np.dtype(dtype)
    if found not in C_NAMES:
        found = found.newbyteorder("=") if found.kind in "iuf" else found
        if found not in C_NAMES:
            advice = "Use bool, an integer type, float16, float32 or float64."
            if found.fields:
                advice = 'For a pointer to structs, pass their bytes: asarray(x.view("uint8")).'
            raise TypeError(f"gpulib arrays cannot hold {found}. {advice}")
    return found


def float_dtype(name: str, dtype: DTypeLike) -> DType:
    """`dtype`, for the function `name` that works on floats alone."""
    found = as_dtype(dtype)
    if found.kind != "f":
        raise TypeError(f"{name}() works in float16, float32 or float64, not in {found}.")
    return found


def wide(dtype: DType) -> DType:
    """The type in which the arithmetic of `dtype` is done."""
    return np.dtype("float32") if dtype == np.float16 else dtype


def describe(array: Any) -> str:
    """An array's type and shape, such as float32[3, 4]."""
    return f"{array.dtype}{list(array.shape)}"
