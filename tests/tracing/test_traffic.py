"""Sectors and wavefronts, against what Nsight Compute counted on an H100."""

import json

import numpy as np
import pytest
from tracing.nsight.cases import FINGERPRINT, LAUNCHES, RECORDING, SOURCE, arguments

import gpulib
from gpulib.tracing.traffic import wavefronts

RECORDED = json.loads(RECORDING.read_text())
LANES = np.arange(32)


def test_the_recording_is_of_these_kernels():
    assert RECORDED["source_sha256"] == FINGERPRINT
    assert RECORDED["kernels"].keys() == LAUNCHES.keys()


@pytest.fixture(scope="module")
def module():
    return gpulib.Module(SOURCE)


# The manual lists this difference.
A_LOOP = pytest.mark.xfail(
    strict=True, reason="ptxas makes a loop of a float atomic on shared memory"
)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=A_LOOP) if n == "few_bins_of_floats" else n for n in LAUNCHES]
)
def test_counts_are_within_5_percent_of_nsight_computes(emulator, module, name):
    trace = gpulib.trace(module.get_function(name), *LAUNCHES[name], arguments(), blocks=[])
    assert trace.fault is None
    in_global = [row for row in trace.memory() if row.space == "global"]
    in_shared = [row for row in trace.memory() if row.space == "shared"]
    assert RECORDED["kernels"][name] == pytest.approx(
        {
            "sectors": sum(row.sectors for row in in_global),
            "ideal_sectors": sum(row.ideal for row in in_global),
            "wavefronts": sum(row.wavefronts for row in in_shared),
            "ideal_wavefronts": sum(row.ideal for row in in_shared),
        },
        rel=0.05,
    )


# One warp's elements, and an H100's wavefronts for a load and a store of 8 bytes, and of 16.
@pytest.mark.parametrize(
    ("elements", "counts"),
    [
        (LANES, [2, 2, 4, 4]),
        (LANES * 0, [1, 2, 2, 4]),
        (LANES % 2, [1, 2, 2, 4]),
        (LANES % 4, [2, 2, 4, 4]),
        (LANES // 3, [2, 2, 4, 4]),
        (LANES % 2 * 16, [4, 4, 8, 8]),
        (LANES // 16 * 16, [2, 2, 2, 4]),
        (np.where(LANES < 16, LANES // 2, LANES), [2, 2, 3, 4]),
        (np.where(LANES % 8, -1, LANES // 8), [1, 2, 2, 4]),
    ],
)
def test_wide_loads_serve_two_parts_of_a_warp_at_once(elements, counts):
    found = [
        wavefronts(np.where(elements < 0, -1, elements * width)[None], width, instruction).item()
        for width in (8, 16)
        for instruction in ("ld", "st")
    ]
    assert found == counts
