"""The plan for Hopper's kernel, and the repacking of operands that its copy engine cannot read."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpulib.array.gemm.product import (
    ACTIVATIONS,
    TYPES,
    Launcher,
    Operand,
    Product,
    ceil_div,
    instance,
)
from gpulib.faults import BackendError
from gpulib.runtime.backend import get_backend
from gpulib.runtime.memory import Buffer

ROWS = 128  # of a tile
LONGEST = 2**29  # coordinates are 32 bits wide, and reach past the edge of a ragged matrix
MAP_TYPES = {"float16": "FLOAT16", "float32": "FLOAT32", "int8": "UINT8", "int32": "INT32"}
NO_MAP = bytes(128)


Reader = Callable[[int, list[Buffer]], bytes]  # an operand's tensor map, given its address


class Tiling(NamedTuple):
    """The shape of `gemm_hopper`: see its template parameters."""

    columns: int
    stages: int
    cluster: int


# Each with its time for one tile, relative to the others.
TILINGS = {Tiling(256, 4, 2): 1.0, Tiling(256, 4, 1): 1.05, Tiling(128, 6, 1): 0.62}
THIRDS_TILINGS = {Tiling(128, 4, 2): 1.0, Tiling(128, 4, 1): 1.05}


def suits(p: Product) -> bool:
    """Whether this is a Hopper, and its kernel is the better one for the product."""
    wants_splitting = p.tiles(ROWS, 128) < 32 and p.k > 4096
    fits = min(p.m, p.n, p.k) >= 32 and max(p.m, p.n, p.k) <= LONGEST
    b_scratch = 2 * prod(_planes(p)) if p.full_float32 else _scratch(p.b, p)
    frugal = _scratch(p.a, p) + b_scratch <= 1.01 * p.operand_bytes
    return get_backend().arch == "sm_90" and fits and frugal and not wants_splitting


def plan(p: Product, tiling: Tiling | None = None) -> Launcher:
    processors = get_backend().multiprocessors
    operand, total, result = TYPES[p.dtype.name]
    a_along_k, read_a = _reader(p.a, p)
    if p.full_float32:
        method, costs, b_bytes, read_b = "Thirds", THIRDS_TILINGS, 192, _cutter(p)
    else:
        b_along_k, read_b = _reader(p.b, p)
        method, costs, b_bytes = f"Direct<{operand}, {a_along_k:d}, {b_along_k:d}>", TILINGS, 128

    def clusters(t: Tiling) -> int:
        return p.tiles(ROWS * t.cluster, t.columns)

    def waves(t: Tiling) -> int:
        return ceil_div(clusters(t), processors // t.cluster)

    t = tiling or min(costs, key=lambda t: waves(t) * costs[t])
    grid = (ceil_div(clusters(t), waves(t)) * t.cluster, 1, 1)  # more blocks would end no sooner
    shared = t.stages * (ROWS * 128 + t.columns * b_bytes + 16) + 32768
    packed = p.n * p.result.itemsize % 16 == 0
    form = (method, total, result, ACTIVATIONS[p.activation], p.biased, packed, *t)
    kernel = instance("gemm_hopper.cu", "gemm_hopper", *form, arch="sm_90a", starts_early=True)
    sizes = p.as_struct(p.k)
    map_c = _mapper(p.result.itemsize, MAP_TYPES[p.result.name], p.n, p.m, p.n, 16)

    def launch(a: int, b: int, bias: int, c: int) -> None:
        scratch: list[Buffer] = []
        args = (
            read_a(a, scratch),
            read_b(b, scratch),
            map_c(c) if packed else NO_MAP,
            bias,
            c,
            sizes,
        )
        kernel(grid, (384, 1, 1), args, shared)

    return launch


def _readable(x: Operand, p: Product) -> bool:
    """Whether the kernel can take the operand as it lies. It transposes only float16."""
    apart = x.pitch >= (p.k if x.along_k else x.lines)
    return x.packed(p.dtype.itemsize) and apart and (x.along_k or p.dtype == np.float16)


def _padded_k(p: Product) -> int:
    return p.k + -p.k % (16 // p.dtype.itemsize)


def _scratch(x: Operand, p: Product) -> int:
    return 0 if _readable(x, p) else x.lines * _padded_k(p) * p.dtype.itemsize


def _reader(x: Operand, p: Product) -> tuple[bool, Reader]:
    """Whether the kernel gets the operand along k, and its reader."""
    size, k = p.dtype.itemsize, p.k
    kind = "TFLOAT32" if p.tf32 else MAP_TYPES[p.dtype.name]  # rounds as it copies
    if _readable(x, p):
        length, runs = (k, x.lines) if x.along_k else (x.lines, k)
        map_x = _mapper(size, kind, length, runs, x.pitch, 64)
        return x.along_k, lambda address, _: map_x(address)

    pitch = _padded_k(p)
    map_copy, lines = _mapper(size, kind, k, x.lines, pitch, 64), 1 if x.along_k else 32
    repack = instance("gemm_repack.cu", "gemm_repack", TYPES[p.dtype.name][0], lines)
    grid = (ceil_div(x.lines, lines) * ceil_div(k * size, 4096 // lines), 1, 1)

    def read(address: int, scratch: list[Buffer]) -> bytes:
        scratch.append(copy := Buffer(x.lines * pitch * size))
        repack(grid, (256, 1, 1), (address, copy.ptr, x.lines, k, x.line_stride, x.step, pitch))
        return map_copy(copy.ptr)

    return True, read


def _planes(p: Product) -> tuple[int, int]:
    """The shape of b's thirds."""
    return ceil_div(p.k, 32) * 96, p.n + -p.n % 8


def _cutter(p: Product) -> Reader:
    (rows, pitch), sizes = _planes(p), p.as_struct(p.k)
    map_planes = _mapper(2, "BFLOAT16", p.n, rows, pitch, 96)
    cut = instance("gemm_cut.cu", "gemm_cut", arch="sm_90a")
    grid = (rows // 96 * ceil_div(p.n, 64), 1, 1)

    def read(address: int, scratch: list[Buffer]) -> bytes:
        scratch.append(planes := Buffer(2 * rows * pitch))
        cut(grid, (256, 1, 1), (address, planes.ptr, pitch, sizes))
        return map_planes(planes.ptr)

    return read


def _mapper(
    size: int, kind: str, length: int, runs: int, pitch: int, box_runs: int
) -> Callable[[int], bytes]:
    """Gives the tensor map for an address. A memory pool hands out the same few again and again."""
    layout = kind, length, runs, pitch * size, 128 // size, box_runs
    return lru_cache(maxsize=64)(lambda address: _map(address, *layout))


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
