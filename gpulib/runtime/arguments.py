"""Turning Python values into a kernel's parameters, or saying why they cannot be."""

import ctypes
import math
import struct
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpulib.runtime.entry import Slot
from gpulib.runtime.layouts import both_layouts, same_layout, sole_element
from gpulib.runtime.pointers import describe_value, pointer_converter
from gpulib.runtime.signature import CType

# A converter gives what `struct` packs. Its errors continue the sentence "parameter 1, `T x`, ",
# with {} for the parameter's name.
Converter = Callable[[Any], Any]

_SIGNED = {1: "b", 2: "h", 4: "i", 8: "q"}
_FLOATS = {2: "e", 4: "f", 8: "d"}
# Concrete classes come first: asking an abstract one would double the cost of a check.
_WHOLE = (np.integer, Integral)
_PLAIN = (np.floating, int, np.integer)


def slot_format(slot: Slot) -> str:
    """The `struct` code for a slot. Integers are packed signed, whatever the C++ type."""
    if slot.kind == "bytes" or slot.size > 8:
        return f"{slot.size}s"
    return (_FLOATS if slot.kind[0] == "f" else _SIGNED)[slot.size]


def packer(slots: tuple[Slot, ...], formats: list[str]) -> Callable[..., bytes]:
    """A function from one value per slot to the whole parameter buffer."""
    text, end = "<", 0
    for slot, code in zip(slots, formats, strict=True):
        text += f"{slot.offset - end}x{code}"
        end = slot.offset + slot.size
    return struct.Struct(text).pack


def converter_for(ctype: CType, slot: Slot) -> tuple[Converter, str]:
    """The check for a parameter of a C++ type, and the `struct` code of what it gives."""
    if ctype.pointee:
        return pointer_converter(ctype.pointee), "Q"
    if ctype.is_struct or not ctype.fields:
        return _structure(ctype), f"{slot.size}s"
    element = ctype.fields[0].element
    if element == "bfloat16":
        return _bfloat16, "H"
    if element.startswith("float") and slot.size in _FLOATS:
        return _float(slot.size), _FLOATS[slot.size]
    bits = 8 * slot.size
    if slot.size > 8:
        low = -(2 ** (bits - 1)) if element.startswith("int") else 0
        whole = _integer(low, low + 2**bits)
        return lambda value: (whole(value) % 2**bits).to_bytes(slot.size, "little"), f"{slot.size}s"
    if element.startswith(("int", "char")):
        return _integer(-(2 ** (bits - 1)), 2 ** (bits - 1)), _SIGNED[slot.size]
    if element.startswith("enum"):
        return _bits(slot.size), _SIGNED[slot.size].upper()
    return _integer(0, 2 if element == "bool" else 2**bits), _SIGNED[slot.size].upper()


def ptx_converter_for(slot: Slot) -> tuple[Converter, str]:
    """As `converter_for`, knowing only the PTX type. That tells no pointer from an integer."""
    if slot.kind == "bytes" or slot.size > 8:
        return _structure(CType("", slot.size)), f"{slot.size}s"
    if slot.kind[0] == "f":
        return _float(slot.size), _FLOATS[slot.size]
    pointer, whole = pointer_converter(CType("void", is_const=True)), _bits(slot.size)

    def convert(value: Any) -> int:
        if slot.kind[0] == "b" and slot.size > 1 and isinstance(value, float | np.floating):
            packed = struct.pack("<" + _FLOATS[slot.size], _float(slot.size)(value))
            return int.from_bytes(packed, "little")
        return pointer(value) if slot.size == 8 and not isinstance(value, Real) else whole(value)

    return convert, _SIGNED[slot.size].upper()


def _integer(low: int, high: int) -> Converter:
    def convert(value: Any) -> int:
        if type(value) is not int:
            number = value if isinstance(value, np.integer) else _number(value)
            if not isinstance(number, _WHOLE) and not float(number).is_integer():
                raise ValueError(f"got {number}, which is not a whole number.")
            value = int(number)
        if not low <= value < high:
            given = (
                value if value.bit_length() < 256 else f"an integer of {value.bit_length()} bits"
            )
            raise ValueError(f"got {given}, but it holds {low} to {high - 1}.")
        return value

    return convert


def _bits(size: int) -> Converter:
    """An integer that may be signed or not."""
    limit = 1 << 8 * size
    whole = _integer(-limit // 2, limit)
    return lambda value: whole(value) % limit


def _float(size: int) -> Converter:
    limits = np.finfo(f"f{size}")
    return _real(float(limits.smallest_subnormal), float(limits.max), limits.nmant)


def _real(smallest: float, largest: float, fraction_bits: int) -> Converter:
    vanishes, overflows = smallest / 2, largest + math.ulp(largest) * 2 ** (51 - fraction_bits)

    def convert(value: Any) -> float:
        if type(value) is not float:
            value = value if isinstance(value, _PLAIN) else _number(value)
            if type(value) is int and abs(value) > largest:
                raise ValueError(f"got an integer over the largest that it holds, {largest:.3g}.")
            value = float(value)
        if not vanishes < abs(value) < overflows and value and math.isfinite(value):
            raise ValueError(
                f"got {value}, but it holds sizes from {smallest:.3g} to {largest:.3g}."
            )
        return value

    return convert


_in_bfloat16_range = _real(2.0**-133, 2.0**128 - 2.0**120, 7)


def _bfloat16(value: Any) -> int:
    bits = int.from_bytes(struct.pack("<f", _in_bfloat16_range(value)), "little")
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to nearest, ties to even


def _structure(ctype: CType) -> Converter:
    fitting: set[np.dtype[Any]] = set()

    def convert(value: Any) -> bytes:
        if isinstance(value, bytes):
            if len(value) != ctype.size:
                raise ValueError(f"got {len(value)} bytes, but it has {ctype.size}.")
            return value
        if isinstance(value, Real | complex) and (sole_element(ctype), ctype.size) in _COMPLEX:
            value = (
                np.array(value, f"c{ctype.size}") if "complex" in ctype.spelling.lower() else value
            )
        if isinstance(value, ctypes.Structure | ctypes.Union):
            data, dtype = bytes(value), _ctypes_dtype(type(value))
        elif isinstance(value, np.ndarray | np.generic):
            data = value.tobytes()
            dtype = value.dtype if value.size == 1 else np.dtype((value.dtype, value.size))
        else:
            advice = (
                "Pass a NumPy structured scalar, a NumPy array of its elements, or a Structure."
            )
            raise TypeError(f"got {describe_value(value)}. {advice}")
        if dtype not in fitting:
            if not same_layout(ctype, dtype):
                raise TypeError(f"got a struct with another layout.{both_layouts(ctype, dtype)}")
            fitting.add(dtype)
        return data

    return convert


_COMPLEX = (("float32", 8), ("float64", 16))


def _ctypes_dtype(kind: type) -> np.dtype[Any]:
    try:
        return np.dtype(kind)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"got a struct whose layout NumPy cannot read ({error}). Declare its pointers as "
            "ctypes.c_void_p, or pass bytes(value) to go without the check."
        ) from None


def _number(value: Any) -> Any:
    """The number that `value` is, or holds alone on the host."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    elif isinstance(value, ctypes._SimpleCData):
        value = value.value
    elif type(value).__name__ in ("TextureObject", "SurfaceObject"):  # CuPy's handles
        value = value.ptr
    if isinstance(value, Real | np.bool_):
        return value
    if isinstance(value, np.generic) and value.dtype.name.startswith(("bfloat", "float8")):
        return float(value.item())
    advice = "Pass {}.item()" if getattr(value, "shape", None) == () else "Pass a number"
    raise TypeError(f"got {describe_value(value)}. {advice}, or check the arguments' order.")
