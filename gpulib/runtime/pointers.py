"""Checking an array against a pointer parameter, and saying how to mend one that does not fit.

As in `arguments.py`, each error continues the sentence "parameter 1, `T* x`, ", and has {} for the
parameter's name.
"""

import ctypes
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from gpulib.runtime.backend import get_backend
from gpulib.runtime.foreign import reader_for
from gpulib.runtime.layouts import both_layouts, element_names, same_layout, sole_element
from gpulib.runtime.signature import CType
from gpulib.runtime.strided import Strided

# What else an array for a pointer may be. CUDA's wide atomics exist only for unsigned types, which
# PyTorch hardly has, and a mask is bool in Python and a char in C.
_ALSO_POINTED_TO = {
    "uint64": "int64",
    "uint32": "int32",
    "uint8": "bool",
    "int8": "bool",
    "char": "bool",
}


class NeedsCopy(Exception):
    """The cure for this wrong argument is a copy, and what a kernel writes then goes there."""


class _WrongDtype(NeedsCopy, TypeError):
    pass


class _WrongOrder(NeedsCopy, ValueError):
    pass


def pointer_converter(pointee: CType) -> Callable[[Any], int]:
    fitting: set[Any] = set()

    def convert(value: Any) -> int:
        reading = reader_for(type(value))(value)  # type: ignore[arg-type]
        if reading is None:
            return _address(value)
        ptr, dtype, in_order, read_only = reading
        if dtype not in fitting:
            _check_dtype(pointee, dtype, is_tensor=hasattr(value, "is_cuda"))
            fitting.add(dtype)
        if not in_order:
            copy = ".contiguous()" if hasattr(value, "is_cuda") else ".copy()"
            raise _WrongOrder(
                "got a view that is not contiguous (strided, transposed or broadcast). The kernel "
                f"would read its parent's layout. Pass a copy, made with {copy}."
            )
        if read_only and not pointee.is_const:
            raise ValueError(
                "got a read-only array. Declare the pointer const if the kernel only reads there, "
                "or pass a copy."
            )
        return ptr

    return convert


def _address(value: Any) -> int:
    if value is None:
        return 0
    if isinstance(value, ctypes.c_void_p):
        return value.value or 0
    if type(value).__name__ == "MemoryPointer" and get_backend().reaches(value.ptr):
        return value.ptr
    if hasattr(value, "__cuda_array_interface__"):
        advice = "The cpu back end cannot reach GPU memory. Copy it with gpulib.asarray()."
    elif hasattr(value, "is_cuda") and get_backend().name == "cuda":
        advice = "That is host memory. Pass {}.cuda()."
    elif isinstance(value, np.ndarray) and value.dtype.fields:
        advice = 'That is host memory. Copy its bytes with gpulib.asarray(x.view("uint8")).'
    elif hasattr(value, "__len__"):
        advice = "That is host memory. Copy it to the device with gpulib.asarray()."
    else:
        advice = "Pass an array, or a raw address as ctypes.c_void_p(address)."
    raise TypeError(f"got {describe_value(value)}. {advice}")


def _check_dtype(pointee: CType, dtype: np.dtype[Any] | str, is_tensor: bool) -> None:
    element, given = sole_element(pointee), str(dtype)
    if not pointee.fields:
        return
    if element and (given in element_names(element) or given == _ALSO_POINTED_TO.get(element)):
        return
    if pointee.is_struct and given in ("uint8", "int8"):  # structs are often carried as their bytes
        return
    if not isinstance(dtype, str):
        if same_layout(pointee, dtype):
            return
        if pointee.is_struct and (dtype.fields or not element):
            message = f"got an array with another layout.{both_layouts(pointee, dtype)}"
            if not dtype.fields:
                message += (
                    '\nA gpulib array holds structs as their bytes: asarray(x.view("uint8")).'
                )
            raise TypeError(message)
    if element == "pointer":
        advice = "Pass a uint64 array of device addresses."
        raise TypeError(f"got {_article(given)} array, but it points to pointers. {advice}")
    wanted = element_names(element)[0] if element else f"`{pointee.spelling}`"
    advice = (
        _how_to_get(wanted, given, pointee, is_tensor) if element else "Pass a structured array."
    )
    raise _WrongDtype(f"got {_article(given)} array, but it points to {wanted}. {advice}")


def _how_to_get(wanted: str, given: str, pointee: CType, is_tensor: bool) -> str:
    """Converting ruins bytes and complex numbers, and viewing ruins any other array."""

    def spelt(dtype: str) -> str:
        return f"torch.{dtype}" if is_tensor else f'"{dtype}"'

    convert = "to" if is_tensor else "astype"
    view = f"view({spelt(wanted)})"
    if given.startswith("complex") and wanted in ("float32", "float64"):
        pair = "complex64" if wanted == "float32" else "complex128"
        steps = [] if given == pair else [f"{convert}({spelt(pair)})"]
        if pointee.size != np.dtype(pair).itemsize:
            steps.append(view)
        return f"Pass {{}}.{'.'.join(steps)}."
    if given.startswith("complex"):
        return "Pass its real or its imaginary part, or declare a complex type."
    advice = f"Pass {{}}.{convert}({spelt(wanted)})."
    if given in ("uint8", "int8") or pointee.is_struct:
        advice += f" If its bytes are already right, pass {{}}.{view}."
    return advice


def describe_value(value: Any) -> str:
    if isinstance(value, Strided):
        return f"{_article(str(value.dtype))} array"
    if isinstance(value, np.ndarray):
        return f"a NumPy {value.dtype} array"
    if value is None or isinstance(value, Real):
        return str(value)
    kind = type(value)
    return _article(f"{kind.__module__}.{kind.__name__}".removeprefix("builtins."))


def _article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeio' else 'a'} {noun}"
