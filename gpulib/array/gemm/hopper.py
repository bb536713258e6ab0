"""The plan for Hopper's kernel, and the repacking of operands that its copy engine cannot read."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from gpulib.array import workspace
from gpulib.array.gemm.product import (
    ACTIVATIONS,
    TYPES,
    Operand,
    Product,
    ProductLauncher,
    capability,
    combined,
    instance,
)
from gpulib.array.gemm.tensor_map import NO_MAP, Axis, mapper
from gpulib.array.gemm.tiling import Tiling, depth, quickest
from gpulib.array.layout import ceil_div
from gpulib.runtime.backend import get_backend
from gpulib.runtime.kernel import LibraryKernel
from gpulib.runtime.memory import Buffer

LONGEST = 2**29  # coordinates are 32 bits wide, and reach past the edge of a ragged matrix

Copier = Callable[[int], Buffer]  # from an operand's address to a copy that the kernel can read


def suits(p: Product) -> bool:
    """Whether this is a Hopper, and its kernel is the better one for the product."""
    if capability() != 90 or max(p.m, p.n, p.k, p.tiles(64, 64)) > LONGEST:
        return False
    if p.full_float32 and p.matrices > 1:  # b is cut one matrix at a time
        return False
    large = p.results * p.k >= 2**20 and min(max(p.m, p.n), p.k) >= 16
    wants_splitting = p.tiles(128, 128) < 32 and p.k > 4096
    room = _spare_scratch(p) >= (4 * p.part_bytes if wants_splitting else 0)
    return room and (large or min(p.m, p.n, p.k) >= 32)


def plan(p: Product, tiling: Tiling | None = None) -> ProductLauncher:
    seen = as_read(p)
    t = tiling or quickest(seen, get_backend().multiprocessors, max(_spare_scratch(p), 0))
    launch = _launcher(seen, t)
    copy_a = _repacker(p.a, p)
    copy_b = _cutter(p) if p.full_float32 else _repacker(p.b, p)
    if not copy_a and not copy_b:
        return launch

    def launch_on_copies(a: int, b: int, bias: int, c: int) -> None:
        new_a = copy_a(a) if copy_a else None
        new_b = copy_b(b) if copy_b else None
        launch(new_a.ptr if new_a else a, new_b.ptr if new_b else b, bias, c)

    return launch_on_copies


def _launcher(p: Product, t: Tiling) -> ProductLauncher:
    """Launches the kernel, on operands that it can read."""
    k_part, parts = p.split(t.parts, depth(p))
    t = t._replace(parts=parts, second_launch=t.second_launch and parts > 1)
    map_a = _operand_mapper(p.a, p, min(t.rows, p.m))
    if p.full_float32:
        rows, pitch = _planes(p)
        map_b = mapper("bfloat16", 2, p.n, (Axis(rows, pitch), Axis(1, 0), Axis(1, 0)), 96)
    else:
        map_b = _operand_mapper(p.b, p, t.columns // t.cluster)
    stored = p.sum_dtype if parts > 1 else p.result
    packed = p.n * stored.itemsize % 16 == 0  # whether the copy engine can store the rows
    planes = Axis(p.m, p.n), Axis(parts * p.matrices, p.m * p.n), Axis(1, 0)
    map_c = mapper(stored.name, stored.itemsize, p.n, planes, 16) if packed else lambda _: NO_MAP
    kernel, sizes = _kernel(p, t, packed), p.as_struct(k_part, parts)
    grid, block = (t.blocks(p, get_backend().multiprocessors), 1, 1), (128 * (t.groups + 1), 1, 1)
    shared, partial_bytes = t.shared_bytes(p), parts * p.part_bytes

    def launch(a: int, b: int, bias: int, c: int) -> None:
        kernel(grid, block, (map_a(a), map_b(b), map_c(c), bias, c, 0, 0, sizes), shared)

    def launch_in_parts(a: int, b: int, bias: int, c: int) -> None:
        scratch, space = Buffer(partial_bytes), workspace.take()
        partial = scratch.ptr
        args = map_a(a), map_b(b), map_c(partial), bias, c, partial, space.tickets, sizes
        kernel(grid, block, args, shared)
        workspace.put_back(space)

    if parts == 1:
        return launch
    if t.second_launch:
        return combined(launch, p, parts, sizes)
    strips = t.tasks(p) // parts * t.cluster * t.rows // 16  # each has a ticket
    if strips > workspace.TICKETS:
        raise ValueError(f"{t} splits more tiles than there are tickets for.")
    return launch_in_parts


def _kernel(p: Product, t: Tiling, packed: bool) -> LibraryKernel:
    operand, total, result = TYPES[p.dtype.name]
    orders = f"{p.a.along_k:d}, {p.b.along_k:d}"
    if p.full_float32:
        method = "Thirds"
    elif p.dtype == np.float64:
        method = f"Doubles<{orders}>"
    else:
        method = f"Direct<{operand}, {orders}>"
    if t.second_launch:  # this one only stores the parts' sums
        ending = total, "none", False, packed, False
    else:
        ending = result, ACTIVATIONS[p.activation], p.biased, packed, t.parts > 1
    form = method, total, *ending, t.groups, t.strips, t.stages, t.pieces, t.cluster
    macros = _macros(t.columns)
    return instance(
        "gemm_hopper.cu", "gemm_hopper", *form, arch="sm_90a", starts_early=True, macros=macros
    )


def _macros(columns: int) -> str:
    """What wgmma.cuh needs to know of the tile's width."""
    sums = range(columns // 2)  # that each thread holds
    macros = {
        "COLUMNS": columns,
        "SHAPE": f'"m64n{columns}"',
        "SUM_NAMES": '"' + ",".join(f"%{n}" for n in sums) + '"',
        "SUMS(r)": ", ".join(f"r(sums[{n}])" for n in sums),
        **{f"INPUT_{n}": f'"%{len(sums) + n}"' for n in range(6)},
    }
    return "".join(f"#define {name} {text}\n" for name, text in macros.items()) + "#line 1\n"


def as_read(p: Product) -> Product:
    """The product as the kernel sees it, once any operand that needs it has been repacked."""
    a, b = (x if _readable(x, p) else _repacked(x, p) for x in (p.a, p.b))
    return replace(p, a=a, b=b)


def _readable(x: Operand, p: Product) -> bool:
    """Whether the kernel can take the operand as it lies. wgmma transposes only 16-bit floats."""
    apart = x.pitch >= (p.k if x.along_k else x.lines)
    forwards = min(x.outer_stride, x.inner_stride) >= 0
    either_way = p.dtype.itemsize in (2, 8)
    return x.packed(p.dtype.itemsize) and apart and forwards and (x.along_k or either_way)


def _repacked(x: Operand, p: Product) -> Operand:
    """The operand's copy: its distinct matrices, in dense lines that are padded to 16 bytes."""
    pitch = p.k + -p.k % (16 // p.dtype.itemsize)
    matrix, (_, inner) = x.lines * pitch, p.distinct(x)
    outer_stride = inner * matrix if x.outer_stride else 0
    return Operand(x.lines, pitch, 1, True, outer_stride, matrix if x.inner_stride else 0)


def _copy_bytes(x: Operand, p: Product) -> int:
    if _readable(x, p):
        return 0
    return prod(p.distinct(x)) * x.lines * _repacked(x, p).pitch * p.dtype.itemsize


def _spare_scratch(p: Product) -> int:
    """The bytes of scratch memory left after repacking. The 1% is for the lines' padding."""
    b_copy = 2 * prod(_planes(p)) if p.full_float32 else _copy_bytes(p.b, p)
    return int(1.01 * p.operand_bytes) - _copy_bytes(p.a, p) - b_copy


def _operand_mapper(x: Operand, p: Product, box_lines: int) -> Callable[[int], bytes]:
    outer, inner = p.distinct(x)
    length, runs = (p.k, x.lines) if x.along_k else (x.lines, p.k)
    axes = Axis(runs, x.pitch), Axis(inner, x.inner_stride), Axis(outer, x.outer_stride)
    box_runs = box_lines if x.along_k else depth(p)
    return mapper("tf32" if p.tf32 else p.dtype.name, p.dtype.itemsize, length, axes, box_runs)


def _repacker(x: Operand, p: Product) -> Copier | None:
    if _readable(x, p):
        return None
    (outer, inner), pitch = p.distinct(x), _repacked(x, p).pitch
    lines = 1 if x.along_k else 32  # that a block of `gemm_repack` covers
    repack = instance("gemm_repack.cu", "gemm_repack", TYPES[p.dtype.name][0], lines)
    across = ceil_div(p.k * p.dtype.itemsize, 4096 // lines)
    grid = outer * inner * ceil_div(x.lines, lines) * across, 1, 1
    sizes = x.lines, p.k, x.line_stride, x.step, pitch, inner, x.outer_stride, x.inner_stride
    nbytes = _copy_bytes(x, p)

    def copy(address: int) -> Buffer:
        repacked = Buffer(nbytes)
        repack(grid, (256, 1, 1), (address, repacked.ptr, *sizes))
        return repacked

    return copy


def _planes(p: Product) -> tuple[int, int]:
    """The shape of b's thirds."""
    return ceil_div(p.k, 32) * 96, p.n + -p.n % 8


def _cutter(p: Product) -> Copier:
    """Cuts a float32 b into its thirds."""
    (rows, pitch), sizes = _planes(p), p.as_struct(p.k, 1)
    cut = instance("gemm_cut.cu", "gemm_cut", arch="sm_90a")
    grid = (rows // 96 * ceil_div(p.n, 64), 1, 1)

    def copy(address: int) -> Buffer:
        planes = Buffer(2 * rows * pitch)
        cut(grid, (256, 1, 1), (address, planes.ptr, pitch, sizes))
        return planes

    return copy
