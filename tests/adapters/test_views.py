"""An access that leaves its view is a warning, and one that keeps to it is not."""

import re

import pytest
from adapter_tools import run_tests

TESTS = '''
import cupy as cp, gpulib, numpy as np, pytest

SOURCE = r"""extern "C" __global__ void NAME(float* x, float* y, int first, int step) {
    y[threadIdx.x] = x[first + (int)threadIdx.x * step];
}"""
WIDE = r"""extern "C" __global__ void keeps_with_a_wide_load(const float4* x, float* y) {
    float4 v = x[threadIdx.x];
    y[threadIdx.x] = v.x + v.y + v.z + v.w;
}"""
x, y = cp.zeros(64, "f4"), cp.zeros(8, "f4")
CASES = {
    "leaves_a_column": (x.reshape(8, 8)[:, 0], y, 0, 1),
    "leaves_a_broadcast": (cp.broadcast_to(x[:4], (16, 4)), y, 0, 1),
    "leaves_a_slice": (x[:8], y, 1, 1),
    "leaves_backwards": (x[8:16], y, -1, 1),
    "leaves_to_write": (y, x[:7], 0, 1),
    "keeps_to_a_column": (x.reshape(8, 8)[:, 3], y, 0, 8),
    "keeps_to_a_slice": (x[8:16], y, 0, 1),
    "keeps_to_a_reversed_view": (x[::-2], y, 0, -2),
    "keeps_to_a_broadcast": (cp.broadcast_to(x[5:6], (8,)), y, 0, 0),
    "keeps_to_a_transpose": (x.reshape(8, 8).T, y, 0, 1),
    "keeps_to_another_argument": (x[:1], x[1:32], 16, 1),
    "keeps_to_a_bare_pointer": (x[:1].data, y, 0, 1),
}

def launch(name, x, y, first, step):
    kernel = cp.RawKernel(SOURCE.replace("NAME", name), name)
    kernel((1,), (8,), (x, y, np.int32(first), np.int32(step)))

@pytest.mark.parametrize("name", CASES)
def test_it(name):
    launch(name, *CASES[name])

def test_a_wide_load_may_reach_past_the_end():
    cp.RawKernel(WIDE, "keeps_with_a_wide_load")((1,), (8,), (x[:30], y))

def test_gpulib_s_own_arrays():
    name = "leaves_an_array_of_gpulib_s"
    own = gpulib.zeros(16, "f4")[:8], gpulib.zeros(8, "f4")
    gpulib.Kernel(SOURCE.replace("NAME", name), name)(1, 8, (*own, 1, 1))

@pytest.mark.gpulib(allow="outside_view:allowed")
def test_allowed():
    launch("allowed", x[:8], y, 1, 1)
'''


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return run_tests(tmp_path_factory.mktemp("views"), TESTS)


def test_only_what_leaves_its_view_is_warned_of(session):
    assert session.status == 0 and len(session.results) == 15, session.output
    warned = re.findall(r"warning: outside_view in kernel `(\w+)`", session.output)
    assert warned == re.findall(r'"(leaves_\w+)"', TESTS)


def test_the_warning_has_the_line_the_place_and_the_strides(session):
    assert "y[threadIdx.x] = x[first" in session.output
    assert "read 4 bytes at `x + 1`, which is no element of `x` (float32[8]" in session.output
    assert "Its strides are (8,)" in session.output
    assert "read 4 bytes at `x - 1`" in session.output
    assert "wrote 4 bytes at `y + 7`" in session.output
