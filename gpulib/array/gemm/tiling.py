"""The shapes that Hopper's kernel can take, and the choice of the quickest for a product.

Blocks take tiles in waves, one tile for each multiprocessor, and a last wave that is half empty
wastes the card. 3072³ in tiles of 128 × 256 is 288 tiles: three waves on 132 multiprocessors. Tiles
of 128 × 192 make 384, which is still three waves, of tiles that are a quarter smaller. Where there
are too few tiles for even one wave, the sum over k is split into parts. `cycles` weighs all this.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpulib.array.gemm.product import Product
from gpulib.array.layout import ceil_div

SHARED_BYTES = 227 * 1024
PIECE_BYTES = 2048  # in which a warp stages its results
MOST_STAGES = 12

# An H100's costs, in its cycles, from timings of many tilings at many shapes.
START_CYCLES = 3700  # of any launch
SLICE_CYCLES = 115  # that the tensor cores wait in each slice
TILE_CYCLES = 485  # to drain the tensor cores, and start them again
CLUSTER_CYCLES = 285  # to start and end in step with a neighbour
COMBINE_CYCLES = 4400  # to add up a split sum, apart from its traffic
MEETING_CYCLES, PART_CYCLES = 2500, 200  # more, where its own warps do: once, and for each part
FETCH_RATE = 60  # bytes a cycle that one multiprocessor takes from L2
STORE_RATE = 33  # bytes a cycle that it finishes and stores
PARTS_RATE = 1050  # bytes a cycle of partial sums, written and read again
MEMORY_RATE = 1600  # bytes a cycle from main memory
CROWDING = 1 / 30_000  # cycles lost for each byte that all blocks together take from L2
STREAM_CROWDING = 1 / 45_000  # the same, while waiting for main memory
MISALIGNED = 1.15  # the cost of fetching boxes that straddle L2's lines
SHORT_RUNS = 1.08  # the cost of reading main memory in runs of only 128 bytes
IDLE_GAIN = 0.28  # busy multiprocessors run this much quicker, for the share that is idle
CACHED_BYTES = 40e6  # a product of up to this size stays in L2

# What Python takes for a call, in the same cycles: a plain one, one with scratch memory for a split
# sum, and one with a second launch.
LAUNCH_CYCLES, SPLIT_LAUNCH_CYCLES, TWO_LAUNCHES_CYCLES = 22_000, 27_000, 39_000

# Blocks that wait for main memory drift apart, until L2 has dropped the operand that two of them
# share. New blocks start in step again, so they are replaced after this long.
BLOCK_CYCLES = 45_000


class Tiling(NamedTuple):
    """The shape of `gemm_hopper`: see its template parameters. `parts` split the sum over k."""

    columns: int
    stages: int
    cluster: int
    groups: int = 2
    strips: int = 1
    pieces: int = 2
    parts: int = 1
    second_launch: bool = False  # to add up the parts. Otherwise the kernel's own warps do

    @property
    def rows(self) -> int:
        return 64 * self.groups * self.strips

    def tasks(self, p: Product) -> int:
        """How many tiles, or pairs of them in clusters, there are to compute."""
        return p.tiles(self.rows * self.cluster, self.columns) * self.parts

    def waves(self, p: Product, processors: int) -> int:
        return ceil_div(self.tasks(p), processors // self.cluster)

    def blocks(self, p: Product, processors: int) -> int:
        """The size of the grid. More blocks than this would end no sooner."""
        each, waiting = self.waves(p, processors), _memory_cycles(p)
        if waiting > _working_cycles(p, self, processors) * 0.8:
            each = ceil_div(each, max(1, round(waiting / BLOCK_CYCLES)))
        return ceil_div(self.tasks(p), each) * self.cluster

    def stage_bytes(self, p: Product) -> int:
        return 128 * self.rows + _b_bytes(p, self.columns) + 16  # with its two barriers

    def shared_bytes(self, p: Product) -> int:
        return self.stages * self.stage_bytes(p) + 4 * self.groups * self.pieces * PIECE_BYTES


def depth(p: Product) -> int:
    """The k of one slice: 128 bytes."""
    return 128 // p.dtype.itemsize


def quickest(p: Product, processors: int, scratch: int) -> Tiling:
    """The best tiling, where a split sum may take `scratch` bytes."""

    def cost(t: Tiling) -> float:
        """Calls made back to back go at the pace of the GPU or of Python, whichever is slower."""
        on_gpu, on_host = cycles(p, t, processors), LAUNCH_CYCLES
        if t.parts > 1:
            on_host = TWO_LAUNCHES_CYCLES if t.second_launch else SPLIT_LAUNCH_CYCLES
        return max(on_gpu, on_host) + 0.2 * on_gpu  # the GPU's time counts too, as in a graph

    return min(choices(p, processors, scratch), key=cost)


def choices(p: Product, processors: int, scratch: int) -> Iterator[Tiling]:
    for shape in _shapes(p):
        whole = _with_most_stages(p, shape)
        yield whole
        fill = processors // whole.cluster // whole.tasks(p)  # parts that make one full wave
        most = min(fill, scratch // p.part_bytes)
        for wanted in sorted({most, most // 2, most // 4} - {0, 1}):
            _, parts = p.split(wanted, depth(p))
            if parts > 1:
                yield whole._replace(parts=parts)
                yield whole._replace(parts=parts, second_launch=True)


def _shapes(p: Product) -> list[Tiling]:
    """Those whose sums fit in registers. Each is a kernel to compile, so there are few widths."""
    if p.dtype == np.float64:  # it reads too little for a cluster to help
        return [Tiling(n, 0, 1, groups, strips=2) for groups in (1, 2) for n in range(32, 81, 8)]
    if p.full_float32:  # it holds two sets of sums
        return [Tiling(128, 0, 1, groups=1), Tiling(128, 0, 1), Tiling(128, 0, 2)]
    shapes = [Tiling(n, 0, 1, groups=1) for n in range(64, 257, 32)]
    for cluster in (1, 2):
        shapes += [Tiling(n, 0, cluster) for n in range(64, 257, 32)]
        shapes += [Tiling(n, 0, cluster, groups=3) for n in range(64, 193, 32)]
        shapes += [Tiling(n, 0, cluster, strips=2) for n in range(64, 161, 32)]
    return shapes


def _with_most_stages(p: Product, shape: Tiling) -> Tiling:
    """Where the sum is long and the ring short, one more stage is worth a slower store."""

    def filled(t: Tiling) -> Tiling:
        room = SHARED_BYTES - t.shared_bytes(p)
        return t._replace(stages=min(room // t.stage_bytes(p), MOST_STAGES))

    usual, lean = filled(shape), filled(shape._replace(pieces=1))
    return lean if usual.stages < min(4, lean.stages) and p.k > 8 * depth(p) else usual


def cycles(p: Product, t: Tiling, processors: int) -> float:
    """An estimate of the product's time."""
    working, waiting = _working_cycles(p, t, processors), _memory_cycles(p)
    if waiting:
        waiting += STREAM_CROWDING * _l2_bytes(p, t)
        if t.columns == 64 and not p.b.along_k and p.n > 64:
            waiting *= SHORT_RUNS
    total = START_CYCLES + (working**5 + waiting**5) ** (1 / 5)  # the two overlap, though not fully
    if t.cluster > 1:
        total += CLUSTER_CYCLES
    if t.parts > 1:
        total += COMBINE_CYCLES + t.parts * p.part_bytes / PARTS_RATE
    if t.parts > 1 and not t.second_launch:
        total += MEETING_CYCLES + PART_CYCLES * t.parts
    return total


def _working_cycles(p: Product, t: Tiling, processors: int) -> float:
    """The time if everything came from L2."""
    rows, waves = min(t.rows, p.m), t.waves(p, processors)
    multiply = t.rows * t.columns / 32  # for 16-bit floats, tf32 and int8 alike
    if p.full_float32:
        multiply *= 3
    fetch = (128 * rows + _b_bytes(p, t.columns)) / FETCH_RATE
    if p.dtype == np.float64:
        multiply *= 4 if t.groups > 1 else 6  # one warp alone cannot keep its tensor core busy
    elif t.columns % 64 and not p.b.along_k:
        fetch *= MISALIGNED
    stored = p.sum_dtype if t.parts > 1 else p.result
    tile = _slices(p, t) * max(multiply + SLICE_CYCLES, fetch)
    tile += rows * t.columns * stored.itemsize / STORE_RATE + TILE_CYCLES
    total = waves * tile + CROWDING * _l2_bytes(p, t)
    if p.dtype == np.float64:  # it draws too little power to lower the clock
        return total
    idle = 1 - t.tasks(p) * t.cluster / waves / processors
    return total * (1 - IDLE_GAIN * idle)


def _memory_cycles(p: Product) -> float:
    nbytes = p.operand_bytes + p.results * p.result.itemsize
    return nbytes / MEMORY_RATE if nbytes > CACHED_BYTES else 0


def _l2_bytes(p: Product, t: Tiling) -> int:
    """What all blocks read. Those of a cluster read b once."""
    each_slice = 128 * min(t.rows, p.m) * t.cluster + _b_bytes(p, t.columns)
    return t.tasks(p) * _slices(p, t) * each_slice


def _slices(p: Product, t: Tiling) -> int:
    return ceil_div(p.k, depth(p) * t.parts)


def _b_bytes(p: Product, columns: int) -> int:
    """The size of a slice of b in shared memory, as gemm_boxes.cuh lays it out."""
    if p.full_float32:
        return 192 * columns  # three bfloat16 for each float
    if p.b.along_k:
        return 128 * columns
    return 128 * depth(p) * ceil_div(columns, depth(p))  # whole boxes
