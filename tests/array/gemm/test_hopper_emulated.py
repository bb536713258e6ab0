"""Every path of the Hopper product on the emulator, with all its checks on.

The kernel is right on an H100 (`test_hopper.py`), so this holds the emulator to that card too.
"""

from functools import partial

import pytest
from gemm_cases import check, check_batch

import gpulib
from gpulib.array.gemm import hopper


def tiled(*shape, **more):
    return partial(hopper.plan, tiling=hopper.Tiling(*shape, **more))


def emulated(function, *args, **options):
    call = partial(function, *args, **options)
    outcome = gpulib.isolate(call, backend="cpu", gpu="h100", nan=True, timeout=300)
    gpulib.expect(outcome, None)
    assert not outcome.warnings and "race" in outcome.checks


ROWS, COLUMNS = "padded rows", "padded columns"
PATHS = {
    "a cluster, both along k": ("float16", (ROWS, COLUMNS), tiled(128, 2, 2)),
    "a cluster, both transposed": ("bfloat16", (COLUMNS, ROWS), tiled(128, 4, 2)),
    "three groups, one piece": ("float16", (ROWS, ROWS), tiled(192, 4, 2, 3, 1, 1)),
    "two strips": ("float16", (COLUMNS, COLUMNS), tiled(160, 3, 2, 2, 2)),
    "tf32, repacked": ("tf32", ("stepped", ROWS), tiled(64, 3, 1, 1)),
    "int8": ("int8", (ROWS, COLUMNS), tiled(96, 2, 2)),
    "thirds": ("float32", (ROWS, ROWS), tiled(128, 2, 2)),
    "doubles": ("float64", (ROWS, ROWS), tiled(32, 2, 1, 2, 2)),
    "split, with tickets": ("float16", (ROWS, ROWS), tiled(128, 4, 2, parts=3)),
    "split, in two launches": (
        "tf32",
        (ROWS, COLUMNS),
        tiled(64, 4, 1, parts=2, second_launch=True),
    ),
}


@pytest.mark.parametrize("path", PATHS)
def test_a_ragged_product(path):
    kind, layouts, plan = PATHS[path]
    emulated(check, kind, 301, 136, 333, layouts, "relu", biased=True, path=plan)


def test_fewer_rows_than_a_tile_and_rows_that_tma_cannot_store():
    emulated(check, "float16", 37, 131, 200, (ROWS, COLUMNS), "tanh", path=tiled(64, 2, 1, 1))


def test_a_batch_with_more_tiles_than_blocks():
    def few_blocks():
        gpulib.runtime.backend.get_backend().multiprocessors = 2
        try:
            check_batch("float16", 144, 80, 96, "crossed", path=tiled(64, 2, 2))
        finally:
            gpulib.runtime.backend.get_backend().multiprocessors = 132

    emulated(few_blocks)
