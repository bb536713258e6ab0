"""The kernel that only Hopper runs."""

from functools import partial

import numpy as np
import pytest
from gemm_cases import BATCHES, LAYOUTS, check, check_batch

import gpulib
from gpulib.array import workspace
from gpulib.array.gemm import gemm, hopper, portable
from gpulib.runtime.backend import get_backend

pytestmark = pytest.mark.gpu
each_kind = pytest.mark.parametrize(
    "kind", ["float16", "tf32", "int8", "float32", "bfloat16", "float64"]
)


@pytest.fixture(autouse=True)
def on_hopper():
    if get_backend().arch != "sm_90":
        pytest.skip("needs a Hopper GPU")


@pytest.mark.parametrize("layout", LAYOUTS)
@each_kind
def test_ragged_views(kind, layout):
    check(kind, 301, 264, 333, (layout, "padded columns"), path=hopper.plan)
    check(kind, 301, 264, 333, ("padded rows", layout), path=hopper.plan)


def tilings(kind):
    """Columns, stages, cluster, groups, strips and pieces: each kind, and odd widths."""
    shapes = [(128, 4, 2), (128, 4, 1), (128, 5, 1, 1)]
    if kind == "float64":
        shapes = [(32, 5, 1, 2, 2), (64, 4, 1), (72, 4, 1, 2, 2), (80, 4, 1, 1, 2)]
    elif kind != "float32":
        shapes += [(64, 12, 1, 1), (96, 6, 2), (160, 3, 1, 3), (192, 4, 2, 3, 1, 1), (256, 4, 2)]
        shapes += [(160, 3, 2, 2, 2)]
    return [hopper.Tiling(*shape) for shape in shapes]


@each_kind
def test_each_tiling_over_several_waves(kind):
    activation = "relu" if kind == "int8" else "tanh"
    for tiling in tilings(kind):
        path = partial(hopper.plan, tiling=tiling)
        check(kind, 4097, 2056, 400, ("rows", "columns"), activation, biased=True, path=path)
        check(kind, 2049, 2307, 130, ("padded columns", "padded rows"), path=path)


@pytest.mark.parametrize("second_launch", [False, True])
@each_kind
def test_split_sums(kind, second_launch):
    def path(**tiling):
        columns = 64 if kind == "float64" else 128
        shape = hopper.Tiling(columns, 4, second_launch=second_launch, **tiling)
        return partial(hopper.plan, tiling=shape)

    check(kind, 301, 264, 2000, activation="relu", biased=True, path=path(cluster=2, parts=7))
    check(kind, 37, 131, 9000, path=path(cluster=1, groups=1, parts=50))
    # More blocks than the card holds at once: the first ones give up waiting for the last.
    check(kind, 1000, 1100, 700, biased=True, path=path(cluster=1, parts=4))
    assert not workspace.take().buffer.read(0, 4 * workspace.TICKETS).any()


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("kind", ["float16", "int8", "float64"])
def test_batches(kind, batch):
    check_batch(kind, 144, 80, 96, batch, path=hopper.plan)
    check_batch(kind, 67, 35, 41, batch, path=hopper.plan)  # both are repacked
    split = partial(hopper.plan, tiling=hopper.Tiling(64, 4, 2, parts=3))
    check_batch(kind, 144, 80, 400, batch, path=split)


def test_a_batch_of_large_float32_matrices():
    check_batch("float32", 520, 512, 528, "crossed")


@pytest.mark.parametrize(
    "shape", [(1, 4096, 1024), (3, 1000, 520), (2048, 1, 1024), (64, 64, 65536), (8, 520, 16384)]
)
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_few_rows_and_long_sums(shape, layout):
    check("float16", *shape, ("rows", layout), "relu", biased=True)


def test_a_split_sum_is_the_same_every_time():
    rng = gpulib.random.default_rng(0)
    a, b = (rng.standard_normal(shape, "float16") for shape in ((128, 65536), (65536, 128)))
    assert len({(a @ b).get().tobytes() for _ in range(20)}) == 1


@each_kind
def test_the_smallest_product(kind):
    check(kind, 32, 32, 32, path=hopper.plan)


def times(a, b, path=hopper.plan):
    return gemm(gpulib.asarray(a), gpulib.asarray(b), path=path).get()


def test_float32_keeps_every_bit_of_either_operand():
    rng, identity = np.random.default_rng(0), np.eye(160, dtype="float32")
    x = (rng.standard_normal((160, 160)) * 10.0 ** rng.integers(-25, 38, (160, 160))).astype("f4")
    x[0, :2] = np.finfo("float32").max, np.finfo("float32").min
    np.testing.assert_array_equal(times(x, identity), x)
    np.testing.assert_array_equal(times(identity, x), x)


@pytest.mark.parametrize("k", [32, 128, 4096])
@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_float32_is_as_accurate_as_on_plain_arithmetic_units(draw, k):
    """Terms of one sign show a rounding that leans one way."""
    a, b = getattr(np.random.default_rng(k), draw)((2, 256, k)).astype("float32")
    exact = a.astype("float64") @ b.T
    ours, plain = (np.linalg.norm(times(a, b.T, p) - exact) for p in (hopper.plan, portable.tiled))
    assert ours <= max(plain, 2 * np.finfo("float32").eps * np.linalg.norm(exact))


def test_float32_infinity_and_nan_follow_ieee():
    special = np.array([np.inf, -np.inf, np.nan, 0, 1, -1, 1 / 3, -1e-20, 2e15], "float32")
    a, b = np.zeros((2, 64, 64), "float32")
    a[: len(special), 40] = b[40, : len(special)] = special
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(times(a, b), np.outer(a[:, 40], b[40]), rtol=3e-7, atol=1e-37)
