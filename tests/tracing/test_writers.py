"""Who wrote an element, on which line, and how often."""

import numpy as np
import pytest

import gpulib
from gpulib.tracing import touches

pytestmark = pytest.mark.usefixtures("emulator")


def zeros(shape, dtype="i4"):
    return gpulib.asarray(np.zeros(shape, dtype))


def trace(source, grid, block, *args, **options):
    return gpulib.trace(gpulib.Kernel(source, "k"), grid, block, args, **options)


@pytest.fixture(params=[True, False], ids=["with maps", "too large for maps"])
def has_maps(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(touches, "MAX_ELEMENTS", 0)
    return request.param


@pytest.mark.parametrize(
    "statement, winner, value, is_once",
    [
        ("atomicCAS(y, 0, t + 7);", 0, 7, True),
        ("found[t] = atomicCAS(y, 0, t + 7);", 0, 7, True),
        ("atomicCAS(y, t - 5, 9 * t);", 5, 45, True),
        ("if (t < 3) atomicCAS(y, t, t + 1);", 2, 3, False),
        ("atomicMax(y, t == 9 ? 4 : 0);", 9, 4, True),
        ("atomicMin(y, t < 20 ? -t : -3);", 19, -19, False),
    ],
)
def test_only_an_atomic_that_wins_writes(has_maps, statement, winner, value, is_once):
    source = f"__global__ void k(int* y, int* found) {{ int t = threadIdx.x; {statement} }}"
    found = trace(source, 1, 32, zeros(1), zeros(32))
    assert found.writer("y", 0) == ((0, 0, 0), (winner, 0, 0), 1, value)
    assert ("more than once" in repr(found)) == (has_maps and not is_once)


def test_a_swap_that_nobody_wins_is_only_a_read():
    found = trace("__global__ void k(int* y) { atomicCAS(y, 5, 1); }", 2, 32, zeros(1))
    assert found.writer("y", 0) is None and "`y` (int32[1]): all read" in repr(found)
