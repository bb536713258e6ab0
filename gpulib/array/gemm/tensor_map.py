"""Descriptions of a batch of matrices for Hopper's copy engine (TMA)."""

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from gpulib.emulator.tensor_map import TensorMap
from gpulib.faults import BackendError
from gpulib.runtime.backend import get_backend

NO_MAP = bytes(128)

# The driver's name and PTX's, by NumPy's. "tf32" is float32 that is rounded as it is copied.
MAP_TYPES = {
    "float16": ("FLOAT16", "f16"),
    "bfloat16": ("BFLOAT16", "bf16"),
    "float32": ("FLOAT32", "f32"),
    "tf32": ("TFLOAT32", "tf32"),
    "float64": ("FLOAT64", "f64"),
    "int8": ("UINT8", "u8"),
    "int32": ("INT32", "s32"),
}


class Axis(NamedTuple):
    length: int
    stride: int  # in elements


def mapper(
    kind: str, itemsize: int, length: int, axes: tuple[Axis, Axis, Axis], box_runs: int
) -> Callable[[int], bytes]:
    """Gives the tensor map for an address. A memory pool hands out the same few again and again.

    The memory is runs of `length` neighbouring elements. `axes` go across the runs, and along the
    batch's inner and outer axis. One copy takes 128 bytes from each of `box_runs` runs.
    """
    lengths = [length, *(axis.length for axis in axes)]
    # The driver wants a stride that it could use, even for an axis with one place.
    strides = [(axis.stride or axes[0].stride) * itemsize for axis in axes]
    box = [128 // itemsize, box_runs, 1, 1]
    return lru_cache(maxsize=64)(partial(_encode, kind, lengths, strides, box))


def _encode(
    kind: str, lengths: list[int], strides: list[int], box: list[int], address: int
) -> bytes:
    if get_backend().model:
        return TensorMap(
            address, MAP_TYPES[kind][1], lengths, strides, box, [1] * len(box), 128
        ).packed()
    from cuda.bindings import driver

    status, made = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{MAP_TYPES[kind][0]}"),
        len(lengths),
        address,
        [driver.cuuint64_t(n) for n in lengths],
        [driver.cuuint64_t(n) for n in strides],
        [driver.cuuint32_t(n) for n in box],
        [driver.cuuint32_t(1) for _ in lengths],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise BackendError(f"the driver refused to map an array of {lengths[::-1]}: {status.name}.")
    return ctypes.string_at(made.getPtr(), 128)
