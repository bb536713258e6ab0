"""The kernel that only Hopper runs."""

from functools import partial

import numpy as np
import pytest
from gemm_cases import LAYOUTS, check

import gpulib
from gpulib.array.gemm import gemm, hopper, portable
from gpulib.runtime.backend import get_backend

pytestmark = pytest.mark.gpu
each_kind = pytest.mark.parametrize("kind", ["float16", "tf32", "int8", "float32"])


@pytest.fixture(autouse=True)
def on_hopper():
    if get_backend().arch != "sm_90":
        pytest.skip("needs a Hopper GPU")


@pytest.mark.parametrize("layout", LAYOUTS)
@each_kind
def test_ragged_views(kind, layout):
    check(kind, 301, 264, 333, (layout, "padded columns"), path=hopper.plan)
    check(kind, 301, 264, 333, ("padded rows", layout), path=hopper.plan)


@each_kind
def test_each_tiling_over_several_waves(kind):
    activation = "relu" if kind == "int8" else "tanh"
    for tiling in hopper.THIRDS_TILINGS if kind == "float32" else hopper.TILINGS:
        path = partial(hopper.plan, tiling=tiling)
        check(kind, 4097, 2056, 400, ("rows", "columns"), activation, biased=True, path=path)
        check(kind, 2049, 2307, 130, ("padded columns", "padded rows"), path=path)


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
