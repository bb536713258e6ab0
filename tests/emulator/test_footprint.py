"""A launch's footprint holds the bytes that it used, and no others."""

import numpy as np
import pytest

import gpulib
from gpulib.emulator.footprint import Footprint
from gpulib.runtime.backend import get_backend

pytestmark = pytest.mark.skipif(gpulib.backend_name() != "cpu", reason="it is the emulator's")

SIZE = 8192
SOURCE = "__global__ void put(TYPE* x, const int* at) { x[at[threadIdx.x]] = 1; }"
THREADS = np.arange(96)
INDICES = {
    "a run": THREADS + 5,
    "rows with gaps": THREADS // 32 * 45 + THREADS % 32 + 3,
    "scattered": np.random.default_rng(0).permutation(SIZE)[:96],
    "two pitches": np.where(THREADS < 32, 2 * THREADS, 64 + 3 * (THREADS - 32)),
    "two phases": 4 * (THREADS % 32) + THREADS // 32,
    "backwards": SIZE - 1 - 2 * THREADS,
    "part of a warp": 4 * THREADS[:40],
    **{f"every {step}": 7 + step * THREADS for step in (2, 3, 4, 8, 16, 64, 65)},
}


@pytest.mark.parametrize(("name", "dtype"), [("char", "i1"), ("float", "f4"), ("double", "f8")])
def test_the_bytes_that_a_launch_writes(name, dtype):
    put = gpulib.Kernel(SOURCE.replace("TYPE", name), "put")
    for case, indices in INDICES.items():
        x, at = gpulib.zeros(SIZE, dtype), gpulib.asarray(indices.astype("i4"))
        footprint = Footprint()
        with get_backend().observing(lambda launch, footprint=footprint: [footprint]):
            put(1, len(indices), (x, at))
        found = np.zeros(x.nbytes, bool)
        for region, place, _, _ in (each for each in footprint.touched if each.writes):
            first = region.data.ctypes.data + region.skip
            for start, end in zip(*place.stretches(), strict=True):
                found[start - first : end - first] = True
        expected = np.isin(np.arange(SIZE), indices).repeat(np.dtype(dtype).itemsize)
        assert (found == expected).all(), case
