"""Passing a RawKernel's arguments as CuPy passes them, and saying when that changes their meaning.

CuPy does not know a kernel's signature. It hands over each value's own bytes: 8 for a Python int
or float, and a NumPy scalar's own size. The kernel reads as many as its parameter has. So 64
reaches an `int` intact, and 2.0 reaches a `float` as 0.0. Only the second is reported.

Arrays are read by their attributes alone, so this serves real CuPy arrays too.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpulib.runtime.entry import Slot, pack_parameters
from gpulib.runtime.layouts import both_layouts, dtype_fields, element_names, sole_element
from gpulib.runtime.signature import CType, Field, Parameter


class ArgumentMismatch(TypeError):
    """The kernel would not see what the caller meant. `argument` names the first such parameter."""

    def __init__(self, message: str, kernel: str = "", argument: str | None = None) -> None:
        super().__init__(message)
        self.kernel, self.argument = kernel, argument


def pack_arguments(
    name: str, parameters: Sequence[Parameter], slots: Sequence[Slot], args: Sequence[Any]
) -> bytes:
    """The parameter buffer that CuPy would give the kernel `name`, or an ArgumentMismatch."""
    if len(args) < len(parameters):
        missing = parameters[len(args) :]
        raise ArgumentMismatch(
            f"{name}({', '.join(map(str, parameters))}) got {len(args)} of its {len(parameters)} "
            f"arguments. Missing: {', '.join(f'`{parameter}`' for parameter in missing)}.",
            name,
            missing[0].name,
        )
    packed, problems = [], {}
    # The driver reads as many arguments as the kernel has, so further ones do no harm.
    for value in args[len(parameters) :]:
        if _device_address(value) is None and _as_scalar(value) is None:
            raise TypeError(f"Unsupported type {type(value)}: CuPy cannot pass it to {name}().")
    for number, (parameter, slot, value) in enumerate(zip(parameters, slots, args, strict=False)):
        data, problem = _pass(value, parameter, slot.size)
        packed.append(data)
        if problem:
            problems[parameter.name] = f"{name}(): parameter {number + 1}, `{parameter}`, {problem}"
    if problems:
        raise ArgumentMismatch("\n".join(problems.values()), name, next(iter(problems)))
    return pack_parameters(slots, packed)


def pack_array(array: Any) -> bytes:
    """An array as CuPy's `CArray` struct. A pointer parameter reads only its first member."""
    numbers = array.data.ptr, array.size, *array.shape, *array.strides
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _pass(value: Any, parameter: Parameter, size: int) -> tuple[bytes, str | None]:
    """The bytes that CuPy hands over, and what is wrong with them, if anything."""
    ctype = parameter.type
    address = _device_address(value)
    if address is not None and ctype.spelling.removeprefix("const ").startswith("CArray<"):
        return pack_array(value), None
    if address is not None:
        return address.to_bytes(8, "little"), _pointer_problem(value, parameter, size)
    if isinstance(value, np.ndarray) and (
        np.asarray(value).size != 1 or ctype.pointee and not _is_address(value)
    ):
        return b"", "got a NumPy array, which is host memory. Copy it with cupy.asarray()."
    scalar = _as_scalar(value)
    if scalar is None:
        return b"", f"got a {type(value).__name__}, which CuPy cannot pass to a kernel."
    if ctype.spelling.startswith("."):  # ready PTX, which does not say what its types mean
        problem = None
    elif ctype.pointee:
        problem = None if _is_address(scalar) else f"got the number {value}. Pass an array."
    elif ctype.is_struct or not ctype.fields:
        problem = _struct_problem(ctype, scalar)
    else:
        problem = _number_problem(value, scalar, ctype.fields[0], parameter.name)
    return scalar.tobytes(), problem


def _device_address(value: Any) -> int | None:
    if value is None:
        return 0
    if isinstance(value, (int, float, np.generic)):
        return None
    if type(value).__module__.partition(".")[0] == "cupy" and hasattr(value, "ptr"):
        return value.ptr  # a MemoryPointer, or a texture's handle
    return getattr(getattr(value, "data", None), "ptr", None)


def _as_scalar(value: Any) -> np.ndarray | None:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).reshape(())
    if isinstance(value, int):
        return np.array(value, np.uint64 if value >= 2**63 else np.int64)
    if isinstance(value, float | complex):
        return np.array(value)
    return None


def _is_address(scalar: np.ndarray) -> bool:
    return scalar.dtype.kind in "iu" and (scalar.itemsize == 8 or not scalar.any())


def _pointer_problem(value: Any, parameter: Parameter, size: int) -> str | None:
    pointee, dtype = parameter.type.pointee, getattr(value, "dtype", None)
    if pointee is None:
        holds_address = size == 8 and all(_is_whole(f.element) for f in parameter.type.fields)
        is_number = getattr(value, "shape", None) == ()  # such as `mask.sum()`, meant as a size
        if value is None or (holds_address and not is_number):
            return None
        advice = (
            f"Pass {parameter.name}.item()" if getattr(value, "size", 0) == 1 else "Pass a value"
        )
        return f"got an array, and would read its address. {advice}, or check the order."
    if dtype is None or not pointee.fields or _is_raw_bytes(dtype):
        return None
    if dtype.fields:
        is_alike = dtype.itemsize == pointee.size and _same_members(pointee, dtype)
        if is_alike or not pointee.is_struct:
            return None
        return f"got an array with another layout.{both_layouts(pointee, dtype)}"
    if _may_point_to(pointee, dtype_fields(dtype)[0]) or not (element := sole_element(pointee)):
        return None
    wanted = element_names(element)[0]
    return (
        f"got an array of {dtype}, and would read its bytes as {wanted}. "
        f'Pass {parameter.name}.astype("{wanted}").'
    )


def _is_raw_bytes(dtype: np.dtype[Any]) -> bool:
    return not dtype.fields and (dtype.kind == "V" or dtype in (np.uint8, np.int8))


def _may_point_to(pointee: CType, given: Field) -> bool:
    """Whether such a pointer into such an array is a known idiom, and not a slip."""
    wanted = pointee.fields[0]
    if _same_element(wanted, given):
        return True
    if not _is_whole(wanted.element) or wanted.element == "bool":
        return False
    is_bytes = wanted.width == 1  # `char*`, for pitched rows and copies
    is_bits = wanted.element.startswith("uint") and wanted.width == given.width
    is_wide_load = pointee.size == 16 and given.width <= wanted.width  # `uint4*` over halves
    return is_bytes or is_bits or is_wide_load


def _is_whole(element: str) -> bool:
    return "float" not in element


def _same_element(wanted: Field, given: Field) -> bool:
    """Signed and unsigned count as the same, since a kernel often takes one for the other."""
    if _is_whole(wanted.element) and _is_whole(given.element):
        return wanted.width == given.width
    return given.element in element_names(wanted.element)


def _same_members(ctype: CType, dtype: np.dtype[Any]) -> bool:
    given = _by_offset(dtype_fields(dtype))
    return all(
        offset in given and _same_element(wanted, given[offset])
        for offset, wanted in _by_offset(ctype.fields).items()
    )


def _by_offset(fields: Sequence[Field]) -> dict[int, Field]:
    return {f.offset + step * f.width: f for f in fields for step in range(f.length)}


def _struct_problem(ctype: CType, scalar: np.ndarray) -> str | None:
    dtype = scalar.dtype
    is_opaque = not ctype.fields or _is_raw_bytes(dtype)
    if (is_opaque and dtype.itemsize >= ctype.size) or (
        ctype.fields and _same_members(ctype, dtype)
    ):
        return None
    if dtype.fields:
        return f"got a struct with another layout.{both_layouts(ctype, dtype)}"
    if not any(scalar.tobytes()):
        return None
    advice = "Pass a NumPy structured scalar with the same members."
    if len(_by_offset(ctype.fields)) == 2 and sole_element(ctype) in ("float32", "float64"):
        advice = f"Pass a numpy.complex{8 * ctype.size}, or a structured scalar."
    return f"got a {dtype} of {dtype.itemsize} bytes, and it has {ctype.size}. {advice}"


def _number_problem(value: Any, scalar: np.ndarray, wanted: Field, name: str) -> str | None:
    given = dtype_fields(scalar.dtype)[0]
    if scalar.dtype.kind != "c" and _same_element(wanted, given):
        return None
    data = scalar.tobytes()[: wanted.width].ljust(wanted.width, b"\0")
    if _is_whole(wanted.element):
        is_signed = not wanted.element.startswith(("uint", "bool"))
        read: Any = int.from_bytes(data, "little", signed=is_signed)
        other_sign = int.from_bytes(data, "little", signed=not is_signed)
        if scalar.item() in (read, other_sign):  # such as -1 for a mask, or 0xFFFFFFFF
            return None
    else:
        import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")

        read = float(np.frombuffer(data, wanted.element)[0])
        if scalar.item() == read:
            return None
    kind = str(scalar.dtype) if hasattr(value, "dtype") else f"Python {type(value).__name__}"
    advice = f"Pass numpy.{element_names(wanted.element)[0]}({name})."
    if _is_whole(wanted.element) and _is_whole(given.element) and given.width > wanted.width:
        advice = "It does not fit: give the parameter a wider type."
    return (
        f"got {scalar.item()} as a {kind} ({scalar.itemsize} bytes), and would read it as {read}. "
        + advice
    )
