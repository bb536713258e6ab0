"""The plan for Hopper's kernel, and the repacking of operands that its copy engine cannot read."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpulib.array.gemm.product import ACTIVATIONS, TYPES, Operand, Plan, Product, ceil_div, instance
from gpulib.faults import BackendError
from gpulib.runtime.backend import get_backend
from gpulib.runtime.memory import Buffer

ROWS = 128  # of a tile
LONGEST = 2**31 - 4096  # coordinates are 32 bits wide, and reach past the edge of a ragged matrix
MAP_TYPES = {"float16": "FLOAT16", "float32": "FLOAT32", "int8": "UINT8", "int32": "INT32"}
NO_MAP = bytes(128)


class Tiling(NamedTuple):
    """The shape of `gemm_hopper`: see its template parameters."""

    columns: int
    stages: int
    cluster: int

    @property
    def shared_bytes(self) -> int:
        return self.stages * ((ROWS + self.columns) * 128 + 16) + 32768


# Each with its time for one tile, relative to the others.
TILINGS = {Tiling(256, 4, 2): 1.0, Tiling(256, 4, 1): 1.05, Tiling(128, 6, 1): 0.62}


def suits(p: Product) -> bool:
    """Whether this is a Hopper, and the product is not one that wants splitting along k."""
    narrow = p.tiles(ROWS, 128) < 32 and p.k > 4096
    fits = min(p.m, p.n, p.k) >= 32 and max(p.m, p.n, p.k) <= LONGEST
    return get_backend().arch == "sm_90" and fits and not narrow


def plan(p: Product, tiling: Tiling | None = None) -> Plan:
    processors = get_backend().multiprocessors

    def clusters(t: Tiling) -> int:
        return p.tiles(ROWS * t.cluster, t.columns)

    t = tiling or min(
        TILINGS, key=lambda t: ceil_div(clusters(t), processors // t.cluster) * TILINGS[t]
    )
    grid = (min(clusters(t), processors // t.cluster) * t.cluster, 1, 1)
    (a_along_k, read_a), (b_along_k, read_b) = _reader(p.a, p), _reader(p.b, p)
    packed = p.n * p.result.itemsize % 16 == 0
    head, tail = (*TYPES[p.dtype.name], ACTIVATIONS[p.activation]), (a_along_k, b_along_k, packed)
    kernel = instance("gemm_hopper.cu", "gemm_hopper", *head, p.biased, *t, *tail, arch="sm_90a")
    sizes, shared = p.as_struct(p.k), t.shared_bytes
    c_layout = _layout(p.result, MAP_TYPES[p.result.name], p.n, p.m, p.n, 16)

    def launch(a: int, b: int, bias: int, c: int) -> None:
        scratch: list[Buffer] = []
        maps = read_a(a, scratch), read_b(b, scratch), _map(c, *c_layout) if packed else NO_MAP
        kernel(grid, (384, 1, 1), (*maps, bias, c, sizes), shared)

    return launch


def _reader(x: Operand, p: Product) -> tuple[bool, Callable[[int, list[Buffer]], bytes]]:
    """Whether the kernel gets the operand along k, and a function from its address to its map."""
    size, k = p.dtype.itemsize, p.k
    kind = "TFLOAT32" if size == 4 else MAP_TYPES[p.dtype.name]  # rounds as it copies
    length, runs = (k, x.lines) if x.along_k else (x.lines, k)
    if x.packed(size) and x.pitch >= length and (x.along_k or size == 2):
        layout = _layout(p.dtype, kind, length, runs, x.pitch, 64)
        return x.along_k, lambda address, _: _map(address, *layout)

    pitch = ceil_div(k * size, 16) * 16 // size
    layout, lines = _layout(p.dtype, kind, k, x.lines, pitch, 64), 1 if x.along_k else 32
    repack = instance("gemm_repack.cu", "gemm_repack", TYPES[p.dtype.name][0], lines)
    grid = (ceil_div(x.lines, lines) * ceil_div(k * size, 4096 // lines), 1, 1)

    def read(address: int, scratch: list[Buffer]) -> bytes:
        scratch.append(copy := Buffer(x.lines * pitch * size))
        repack(grid, (256, 1, 1), (address, copy.ptr, x.lines, k, x.line_stride, x.step, pitch))
        return _map(copy.ptr, *layout)

    return True, read


def _layout(
    dtype: np.dtype[Any], kind: str, length: int, runs: int, pitch: int, box_runs: int
) -> tuple[str, int, int, int, int, int]:
    return kind, length, runs, pitch * dtype.itemsize, 128 // dtype.itemsize, box_runs


@lru_cache(maxsize=1024)
def _map(
    address: int, kind: str, length: int, runs: int, pitch: int, box_length: int, box_runs: int
) -> bytes:
    """The copy engine's description of `runs` runs of `length` elements, `pitch` bytes apart."""
    from cuda.bindings import driver

    long, short = driver.cuuint64_t, driver.cuuint32_t
    status, made = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        2,
        address,
        [long(length), long(runs)],
        [long(pitch)],
        [short(box_length), short(box_runs)],
        [short(1), short(1)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise BackendError(f"the driver refused to map a {runs}×{length} matrix: {status.name}.")
    return ctypes.string_at(made.getPtr(), 128)
