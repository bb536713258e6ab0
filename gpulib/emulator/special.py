"""The special registers: what a thread knows of its place in the launch."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from gpulib.emulator.ptx.parse import Variable
from gpulib.emulator.values import I32, Value
from gpulib.faults import Dim3

if TYPE_CHECKING:
    from gpulib.emulator.batch import Batch

# Where cooperative groups keeps the barriers of tiles wider than a warp.
RESERVED = Variable("reserved", "shared", "b8", 1024, 16)


def coordinate(number: Value, extent: Dim3, axis: int) -> Value:
    """The x, y or z of threads or blocks that are numbered with x running fastest."""
    if extent[axis] == 1:
        return np.int32(0)
    return number // (1, extent[0], extent[0] * extent[1])[axis] % extent[axis]


@lru_cache(64)
def thread_numbers(count: int) -> np.ndarray:
    return np.arange(count, dtype=I32)[None]


@lru_cache(64)
def _thread_index(block: Dim3, axis: int) -> Value:
    return coordinate(thread_numbers(block[0] * block[1] * block[2]), block, axis)


def lane_numbers(batch: Batch) -> Value:
    return thread_numbers(batch.shape[1]) & 31


def _axis(axis: int) -> dict[str, Callable[[Batch], Value]]:
    name = "xyz"[axis]
    return {
        f"%tid.{name}": lambda batch: _thread_index(batch.run.block, axis),
        f"%ntid.{name}": lambda batch: np.int32(batch.run.block[axis]),
        f"%ctaid.{name}": lambda batch: coordinate(batch.block_numbers, batch.run.grid, axis),
        f"%nctaid.{name}": lambda batch: np.int32(batch.run.grid[axis]),
    }


CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")

SPECIAL_REGISTERS: dict[str, Callable[[Batch], Value]] = {
    **_axis(0),
    **_axis(1),
    **_axis(2),
    "WARP_SZ": lambda batch: np.int32(32),
    "%laneid": lane_numbers,
    "%warpid": lambda batch: thread_numbers(batch.shape[1]) >> 5,
    "%nwarpid": lambda batch: np.int32(64),
    "%smid": lambda batch: np.int32(0),
    "%gridid": lambda batch: np.int32(0),
    "%nsmid": lambda batch: np.int32(1),
    "%lanemask_eq": lambda batch: 1 << lane_numbers(batch),
    "%lanemask_lt": lambda batch: ~(-1 << lane_numbers(batch)),
    "%lanemask_le": lambda batch: ~(-2 << lane_numbers(batch)),
    "%lanemask_ge": lambda batch: -1 << lane_numbers(batch),
    "%lanemask_gt": lambda batch: -2 << lane_numbers(batch),
    "%reserved_smem_offset_1": lambda batch: np.int32(batch.address_of(RESERVED, 0)),
    "%envreg1": lambda batch: np.int64(batch.run.grid_workspace >> 32).astype(I32),
    "%envreg2": lambda batch: np.int64(batch.run.grid_workspace).astype(I32),
    "%dynamic_smem_size": lambda batch: np.int32(batch.run.dynamic_shared),
    "%total_smem_size": lambda batch: np.int32(
        batch.run.dynamic_shared + batch.run.kernel.static_shared
    ),
}
