"""The element types that arrays hold, and their names in numbers.cuh."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

DType = np.dtype[Any]

FLOAT16, FLOAT32 = np.dtype("float16"), np.dtype("float32")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # importing ml_dtypes also teaches NumPy its name

C_NAMES: dict[DType, str] = {np.dtype(bool): "bool", BFLOAT16: "bf16"} | {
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
            advice = "Use bool, an integer type, float16, bfloat16, float32 or float64."
            if found.fields:
                advice = 'For a pointer to structs, pass their bytes: asarray(x.view("uint8")).'
            raise TypeError(f"gpulib arrays cannot hold {found}. {advice}")
    return found


def is_float(dtype: DType) -> bool:
    """Ask this, and not `dtype.kind`: to NumPy, bfloat16 is of no kind of number."""
    return dtype.kind == "f" or dtype == BFLOAT16


def float_dtype(name: str, dtype: DTypeLike) -> DType:
    """`dtype`, for the function `name` that works on floats alone."""
    found = as_dtype(dtype)
    if not is_float(found):
        raise TypeError(f"{name}() works in float16, bfloat16, float32 or float64, not in {found}.")
    return found


def wide(dtype: DType) -> DType:
    """The type in which the arithmetic of `dtype` is done."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def apply_rule(rule: Callable[..., Sequence[DType]], *dtypes: Any) -> Sequence[DType]:
    """The types that one of NumPy's rules gives, with bfloat16 treated as NumPy treats float16.

    So bfloat16 times a Python number stays bfloat16. With float16 itself, it gives float32.
    """
    if BFLOAT16 not in dtypes:
        return rule(*dtypes)
    stand_in = FLOAT32 if FLOAT16 in dtypes else FLOAT16
    try:
        found = rule(*(stand_in if each == BFLOAT16 else each for each in dtypes))
    except TypeError:
        rule(*dtypes)  # to refuse them under their own names
        raise
    return [BFLOAT16 if each == FLOAT16 else each for each in found]


def promote(*dtypes: Any) -> DType:
    """NumPy's common type, in which `int` and `float` stand for Python numbers."""

    def common(*given: Any) -> list[DType]:
        return [np.result_type(*(each() if isinstance(each, type) else each for each in given))]

    return apply_rule(common, *dtypes)[0]


def can_cast(source: DType, target: DType, casting: Any) -> bool:
    """`numpy.can_cast`, for "same_kind" and "unsafe"."""
    source, target = (FLOAT16 if each == BFLOAT16 else each for each in (source, target))
    return np.can_cast(source, target, casting)


def describe(array: Any) -> str:
    """An array's type and shape, such as float32[3, 4]."""
    return f"{array.dtype}{list(array.shape)}"
