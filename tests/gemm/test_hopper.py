"""The kernel that only Hopper runs."""

from functools import partial

import pytest
from gemm_cases import LAYOUTS, check

from gpulib.array.gemm import hopper
from gpulib.runtime.backend import get_backend

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("kind", ["float16", "tf32", "int8", "float32"]),
]


@pytest.fixture(autouse=True)
def on_hopper():
    if get_backend().arch != "sm_90":
        pytest.skip("needs a Hopper GPU")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ragged_views(kind, layout):
    check(kind, 301, 264, 333, (layout, "padded columns"), path=hopper.plan)
    check(kind, 301, 264, 333, ("padded rows", layout), path=hopper.plan)


def test_each_tiling_over_several_waves(kind):
    activation = "relu" if kind == "int8" else "tanh"
    for tiling in hopper.THIRDS_TILINGS if kind == "float32" else hopper.TILINGS:
        path = partial(hopper.plan, tiling=tiling)
        check(kind, 4097, 2056, 400, ("rows", "columns"), activation, biased=True, path=path)
        check(kind, 2049, 2307, 130, ("padded columns", "padded rows"), path=path)


def test_the_smallest_product(kind):
    check(kind, 32, 32, 32, path=hopper.plan)
