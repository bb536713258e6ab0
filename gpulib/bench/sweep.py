"""`gpulib bench --sweep`: products and softmax at shapes drawn from a seed, beside PyTorch."""

import math
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import NamedTuple

import numpy as np

import gpulib
from gpulib import nn
from gpulib.array import Array
from gpulib.bench.products import random, require_within
from gpulib.bench.work import Contest, Work, installed

HALVES = ("float16", "bfloat16")
HIDDEN = (768, 1024, 1280, 1600, 2048, 2560, 3072, 4096, 5120, 6144, 8192)  # of language models
SINGLES = ("squares", "few rows", "long sums", "transformer layers")  # the groups with no batch
EACH = 16  # shapes of each family
BATCH_BYTES = 2**30  # the most that a batch's operands and result take


class ProductShape(NamedTuple):
    """A product of `a_batch` × m × k and `b_batch` × k × n."""

    dtype: str
    m: int
    n: int
    k: int
    b_column_major: bool
    a_batch: tuple[int, ...] = ()
    b_batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        a, b = (*self.a_batch, self.m, self.k), (*self.b_batch, self.k, self.n)
        order = ", B column-major" if self.b_column_major else ""
        return f"{self.dtype}, {'×'.join(map(str, a))} @ {'×'.join(map(str, b))}{order}"


def works(seed: int) -> list[Work]:
    """The sweep's rows. A product's target is for each row; its group's mean should reach 1."""
    rng, found = Random(seed), []
    for group, shapes in product_shapes(rng).items():
        found += [Work(str(s), partial(_product, s), {"PyTorch": 0.9}, group) for s in shapes]
    for columns in _spread(rng, 128, 65536, EACH, 8):
        dtype, log = rng.choice(("float32", *HALVES)), rng.random() < 0.5
        rows = 2 ** rng.randint(23, 26) // columns
        name = f"{'log-softmax' if log else 'softmax'}, {rows}×{columns} {dtype}"
        prepare = partial(_softmax, dtype, rows, columns, log)
        found.append(Work(name, prepare, {"PyTorch": 1.0}, "softmax"))
    return found


def product_shapes(rng: Random) -> dict[str, list[ProductShape]]:
    def half(m: int, n: int, k: int) -> ProductShape:
        return ProductShape(rng.choice(HALVES), m, n, k, rng.random() < 0.5)

    def layer() -> tuple[int, int]:
        """The n and k of a transformer's projection: to q, k and v, out, up or down."""
        hidden = rng.choice(HIDDEN)
        wider_n, wider_k = rng.choice(((3, 1), (1, 1), (4, 1), (1, 4)))
        return wider_n * hidden, wider_k * hidden

    def side() -> int:
        return _drawn(rng, 64, 1024, 32)

    return {
        "squares": [half(s, s, s) for s in _spread(rng, 512, 8192, EACH, 64)],
        "few rows": [half(m, *layer()) for m in _spread(rng, 1, 128, EACH, 1)],
        "long sums": [half(side(), side(), k) for k in _spread(rng, 8192, 131072, EACH, 1024)],
        "transformer layers": [half(m, *layer()) for m in _spread(rng, 256, 8192, EACH, 256)],
        "batches": [_batch(rng, count) for count in _spread(rng, 8, 4096, 24, 4)],
        "float64": [
            ProductShape("float64", s, s, s, rng.random() < 0.5)
            for s in _spread(rng, 1024, 4096, 6, 64)
        ],
    }


def _batch(rng: Random, count: int) -> ProductShape:
    """Attention's two products, or squares. In a third of them one operand is broadcast."""
    while True:
        length, head = _drawn(rng, 32, 2048, 32), rng.choice((64, 64, 80, 128))
        m, n, k = rng.choice(((length, length, head), (length, head, length), (length,) * 3))
        if 2 * count * (m * k + k * n + m * n) <= BATCH_BYTES:
            break
    whole = (count // 4, 4)
    shared = rng.choice(((), (count // 4, 1)))
    batches = rng.choice([(whole, whole)] * 4 + [(whole, shared), (shared, whole)])
    return ProductShape(rng.choice(HALVES), m, n, k, rng.random() < 0.5, *batches)


def _drawn(rng: Random, low: float, high: float, step: int) -> int:
    """A multiple of `step`, drawn evenly on a logarithmic scale."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))) / step) * step


def _spread(rng: Random, low: int, high: int, count: int, step: int) -> Iterator[int]:
    """Both ends, and one number from each of the equal stretches between them."""
    edges = np.geomspace(low, high, count - 1)
    yield low
    yield from (_drawn(rng, edges[n], edges[n + 1], step) for n in range(count - 2))
    yield high


def operands(shape: ProductShape) -> tuple[Array, Array]:
    a = random((*shape.a_batch, shape.m, shape.k), shape.dtype, 1)
    if shape.b_column_major:
        return a, random((*shape.b_batch, shape.n, shape.k), shape.dtype, 2).swapaxes(-1, -2)
    return a, random((*shape.b_batch, shape.k, shape.n), shape.dtype, 2)


def _product(shape: ProductShape) -> Contest:
    _release_pools()
    a, b = operands(shape)
    torch, found = installed("torch"), gpulib.matmul(a, b)
    x, y = torch.from_dlpack(a), torch.from_dlpack(b)
    _require_all_close(found, x.double() @ y.double())
    amount = 2 * found.size * shape.k
    peers = {"PyTorch": partial(torch.matmul, x, y)}
    return Contest(partial(gpulib.matmul, a, b), peers, amount, "TFLOP/s")


def _softmax(dtype: str, rows: int, columns: int, log: bool) -> Contest:
    _release_pools()
    x, torch = random((rows, columns), dtype, 1), installed("torch")
    ours, theirs = (nn.log_softmax, torch.log_softmax) if log else (nn.softmax, torch.softmax)
    tensor = torch.from_dlpack(x)
    _require_all_close(ours(x), theirs(tensor.double(), -1))
    return Contest(partial(ours, x), {"PyTorch": partial(theirs, tensor, -1)}, 2 * x.nbytes, "GB/s")


def _release_pools() -> None:
    """Each library keeps the memory of earlier shapes, which together would fill a small card."""
    installed("cupy").get_default_memory_pool().free_all_blocks()
    installed("torch").cuda.empty_cache()


def _require_all_close(found: Array, exact: object) -> None:
    """Hold every element to a float64 tensor, on the GPU, since the arrays are large."""
    torch = installed("torch")
    error = torch.linalg.norm(torch.from_dlpack(found) - exact) / torch.linalg.norm(exact)
    require_within(error.item(), found.dtype.name)
