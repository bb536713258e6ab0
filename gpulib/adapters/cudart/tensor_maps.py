"""The one function of the driver's that a kernel with TMA needs, and the runtime's way to it."""

import ctypes

from gpulib.adapters import tensor_maps
from gpulib.adapters.cudart import calls
from gpulib.adapters.cudart.calls import Int, serves, store
from gpulib.adapters.refusals import refuse

_ENCODE, _INVALID_VALUE = "cuTensorMapEncodeTiled", 1
_Words = ctypes.c_uint64 * 12


@serves(_ENCODE)
def _encode(
    target: int,
    kind: Int,
    rank: Int,
    address: int,
    lengths: int,
    strides: int,
    box: int,
    steps: int,
    interleave: Int,
    swizzle: Int,
    promotion: Int,
    fill: Int,
) -> int:
    if not (1 <= rank <= 5 and target and lengths and box and steps and (strides or rank == 1)):
        return _INVALID_VALUE
    wide, narrow = ctypes.c_uint64, ctypes.c_uint32
    arrays = (wide * rank, lengths), (wide * (rank - 1), strides), (narrow * rank, box)
    sizes = [list(array.from_address(at)) for array, at in (*arrays, (narrow * rank, steps))]
    is_valid = tensor_maps.encode(target, kind, address, sizes, interleave, swizzle, fill)
    return 0 if is_valid else _INVALID_VALUE


@ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * 12)
def _entry_point(*arguments: int) -> int:
    words = _Words(*arguments)
    return calls.call(_ENCODE, ctypes.addressof(words))


@serves("cudaGetDriverEntryPoint")
def _get_entry_point(symbol: int, result: int, flags: int, status: int) -> None:
    if (name := ctypes.string_at(symbol).decode()) != _ENCODE:
        refuse(f"the driver's {name}")
    store(result, ctypes.cast(_entry_point, ctypes.c_void_p).value)
    if status:
        store(status, 0, ctypes.c_int)


@serves("cudaGetDriverEntryPointByVersion")
def _get_versioned_entry_point(symbol: int, result: int, _: Int, flags: int, status: int) -> None:
    _get_entry_point(symbol, result, flags, status)
