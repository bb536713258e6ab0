"""The classes that stand in for CuPy's while triage watches. Making a kernel needs no GPU."""

import sys
from importlib.machinery import PathFinder

import pytest
from notebook_tools import run

PROGRAM = """
import pickle
from gpulib.watch import cupy_calls, sources
cupy_calls.install()
import cupy

class Mine(cupy.RawKernel):
    pass

def describe(call):
    raise SystemExit(f"{sources.raw_kernel_code(call).origins[1].number} {call.name} {call.args}")

cupy.ElementwiseKernel("T x", "T y", "y = x", name="same")
cupy.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0", "total")
kernel = cupy.RawKernel('extern "C" __global__ void k(int n) {}', "k", options=("-DA",))
assert pickle.loads(pickle.dumps(kernel)).options == ("-DA",) and Mine("", "k").name == "k"
cupy_calls.listeners.append(describe)
kernel((1,), (1,), (5,))
"""


def test_a_call_is_seen_with_its_source_s_line_and_its_arguments(tmp_path):
    if not PathFinder.find_spec("cupy"):
        pytest.skip("needs the real CuPy")
    (tmp_path / "main.py").write_text(PROGRAM)
    assert run([sys.executable, "main.py"], tmp_path).stderr.strip() == "15 k (5,)"
