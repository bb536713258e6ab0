"""Looking for NaN in the arrays that a launch on a GPU is given."""

import gc
import sys
from typing import Any

from cuda.bindings import driver

from gpulib.capture.memory import words_of
from gpulib.runtime.launch import ArrayArgument
from gpulib.runtime.strided import Strided
from gpulib.watch import sources

# A float is NaN if its bits, without the sign, are above those of infinity.
_INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F80 << 16, "float64": 0x7FF << 52}
_INFINITY |= {"float8_e5m2": 0x7C, "float8_e4m3fn": 0x7E}  # the second has none: its largest number
_REACH = 1 << 38  # bytes


def is_float(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def arrays_at(params: bytes, known: set[int]) -> list[ArrayArgument]:
    """The live arrays that start where the parameters point, other than at `known` addresses."""
    words = dict.fromkeys(words_of(params).tolist())
    pointers = [word for word in words if word not in known and _is_pointer(word)]
    found: dict[int, ArrayArgument] = {}
    for generation in range(3):  # most arrays are young, and there are few young objects
        if len(found) < len(pointers):
            for value in gc.get_objects(generation)[::-1]:
                address = _address(value)
                if address and address in pointers and address not in found:
                    found[address] = _described(value)
    return [found[address] for address in pointers if address in found]


def has_nan(array: ArrayArgument) -> bool:
    import cupy

    if array.dtype not in _INFINITY or 0 in array.shape:
        return False
    # CuPy checks a view against its memory, whose bounds are not known here.
    around = cupy.cuda.UnownedMemory(
        array.address - _REACH, 2 * _REACH, None, cupy.cuda.Device().id
    )
    start = cupy.cuda.MemoryPointer(around, _REACH)
    bits = cupy.ndarray(array.shape, f"u{array.itemsize}", start, array.strides)
    magnitude = bits & bits.dtype.type((1 << 8 * array.itemsize - 1) - 1)
    return int(magnitude.max()) > _INFINITY[array.dtype]


def _is_pointer(word: int) -> bool:
    return word >= 1 << 32 and not driver.cuMemGetAddressRange(word)[0]


def _address(value: Any) -> int | None:
    kind, cupy = type(value), sys.modules.get("cupy")
    if cupy and issubclass(kind, cupy.ndarray):
        return value.data.ptr if value.data else None
    if issubclass(kind, Strided) and hasattr(value, "buffer") and value.buffer.address:
        return value.ptr
    torch = sys.modules.get("torch")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        return value.data_ptr() if value.is_cuda and value.layout == torch.strided else None
    return None


def _described(value: Any) -> ArrayArgument:
    if isinstance(value, Strided):
        dtype = value.dtype
        return ArrayArgument("", value.ptr, str(dtype), value.shape, dtype.itemsize, value.strides)
    array = sources.device_array("", value)
    assert array
    return array
