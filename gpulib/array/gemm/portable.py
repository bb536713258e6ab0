"""Plans for the kernels that run on every GPU and on the emulator."""

from typing import NamedTuple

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
from gpulib.array.layout import ceil_div
from gpulib.runtime.backend import get_backend

SHORT_K = 32  # a thread sums this many terms by itself
CROWD = 2**14  # results that keep a large GPU busy with a thread for each
BUSY = 256  # blocks that keep a large GPU busy


class WmmaShape(NamedTuple):
    """The shape of `gemm_wmma`: see its template parameters."""

    down: int
    across: int
    m: int
    n: int
    depth_bytes: int
    stages: int

    @property
    def rows(self) -> int:
        return 16 * self.m * self.down

    @property
    def columns(self) -> int:
        return 16 * self.n * self.across

    @property
    def shared_bytes(self) -> int:
        """The ring, under its widest padding. The staged sums, which follow it, need less."""
        return self.stages * (self.rows + self.columns) * (self.depth_bytes + 16)


# The first that fits in shared memory and leaves enough blocks is taken, or else the last.
WMMA_SHAPES = (
    WmmaShape(2, 4, 4, 4, 128, 3),
    WmmaShape(2, 2, 4, 4, 64, 3),
    WmmaShape(2, 2, 2, 2, 64, 3),
)


def dot(p: Product) -> ProductLauncher:
    if p.k <= SHORT_K or (p.results >= CROWD and p.k <= SHORT_K**2 and p.matrices > 1):
        blocks = ceil_div(p.results, 128)
        return _plan(p, "gemm_dot.cu", "gemm_by_thread", (), blocks, 128, least_k=2**30)
    threads = min(ceil_div(p.k, 128) * 32, 256)
    return _plan(p, "gemm_dot.cu", "gemm_by_block", (), p.results, threads, least_k=4096)


def tiled(p: Product) -> ProductLauncher:
    wide = p.dtype.name == "float32" and min(p.m, p.n) > 64 and p.tiles(128, 128) >= BUSY // 2
    tile = 128 if wide else 64
    shape = (tile, p.a.along_k, p.b.along_k)
    return _plan(p, "gemm_tiled.cu", "gemm_tiled", shape, p.tiles(tile, tile), 256)


def wmma(p: Product, tiling: WmmaShape | None = None) -> ProductLauncher:
    def suits(t: WmmaShape) -> bool:
        filled = 2 * p.m > t.rows and 2 * p.n > t.columns
        busy = p.tiles(t.rows, t.columns) >= BUSY // 2
        return filled and busy and t.shared_bytes <= get_backend().shared_limit

    t = tiling or next(filter(suits, WMMA_SHAPES), WMMA_SHAPES[-1])
    packed = capability() >= 80 and _in_whole_packs(p.a, p) and _in_whole_packs(p.b, p)
    shape = (*t, p.a.along_k, p.b.along_k, packed)
    blocks, threads = p.tiles(t.rows, t.columns), 32 * t.down * t.across
    return _plan(p, "gemm_wmma.cu", "gemm_wmma", shape, blocks, threads, t.shared_bytes)


def _in_whole_packs(x: Operand, p: Product) -> bool:
    """Whether `gemm_wmma` can copy the operand 16 bytes at a time, with a pitch of 32 bits."""
    size, run = p.dtype.itemsize, p.k if x.along_k else x.lines
    return x.packed(size) and run * size % 16 == 0 and abs(x.pitch) < 2**31


def _plan(
    p: Product,
    file: str,
    name: str,
    shape: tuple[int, ...],
    blocks: int,
    threads: int,
    shared: int = 0,
    least_k: int = 256,
) -> ProductLauncher:
    """Launch a kernel. With too few blocks, split k into parts of `least_k` or more."""
    operand, total, result = TYPES[p.dtype.name]
    activation, block = ACTIVATIONS[p.activation], (threads, 1, 1)
    wanted = min(BUSY // blocks, p.k // least_k, p.operand_bytes // p.part_bytes)
    # A block counts k in 32 bits. Every part starts as well aligned as the first.
    k_part, parts = p.split(max(wanted, ceil_div(p.k, 2**30), 1), 64)
    grid, sizes = (blocks, parts, 1), p.as_struct(k_part, parts)
    ending = (result, activation) if parts == 1 else (total, "none")
    kernel = instance(file, name, operand, total, *ending, *shape)

    def launch(a: int, b: int, bias: int, c: int) -> None:
        kernel(grid, block, (a, b, bias, c, sizes), shared)

    return launch if parts == 1 else combined(launch, p, parts, sizes)
