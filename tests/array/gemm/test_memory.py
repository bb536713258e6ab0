"""Products stay inside their arrays, past 2³¹ elements too, and take little scratch memory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gemm_cases
import numpy as np
import pytest

import gpulib
from gpulib.array.gemm import gemm, hopper, portable, product
from gpulib.runtime.memory import Buffer


@pytest.mark.parametrize(
    ("kind", "m", "n", "k"),
    [
        ("float16", 65, 63, 33),
        ("float16", 65, 63, 1027),
        ("int8", 256, 256, 256),
        ("bfloat16", 64, 64, 4096),
        ("float32", 130, 130, 2049),
    ],
)
def test_scratch_is_within_one_copy_of_the_operands(kind, m, n, k, monkeypatch):
    taken = []
    for module in (hopper, product):
        monkeypatch.setattr(module, "Buffer", lambda n: taken.append(n) or Buffer(n))
    gemm_cases.check(kind, m, n, k)
    assert sum(taken) <= 1.01 * (m + n) * k * np.dtype(kind).itemsize  # lines are padded


@pytest.mark.gpu
@pytest.mark.parametrize("end", ["start", "end"])
def test_under_guarded_memory(end):
    gpulib.expect(gpulib.isolate(gemm_cases.check_every_path, guard=end, timeout=300), None)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_under_compute_sanitizer():
    script = "import cupy, gemm_cases; cupy.cuda.set_allocator(None); gemm_cases.check_every_path()"
    folders = [Path(module.__file__).parent for module in (gemm_cases, gpulib)]
    run = subprocess.run(
        ["compute-sanitizer", "--error-exitcode=9", sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": f"{folders[0]}{os.pathsep}{folders[1].parent}"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stdout[:3000] + run.stderr[-3000:]
    assert "ERROR SUMMARY: 0 errors" in run.stdout


@pytest.mark.gpu
@pytest.mark.parametrize("path", [None, portable.wmma, portable.tiled])
def test_indices_past_two_to_the_31(path):
    """a has 2³¹ + 2¹⁹ elements, and so has the result. Its last rows are the ones that count."""
    rows, rng = 2**25 + 2**13, np.random.default_rng(0)
    if gpulib.runtime.backend.get_backend().free_memory() < 3 * rows * 64 * 2:
        pytest.skip("needs 13 GB of free GPU memory")
    tail, b = (rng.integers(-4, 5, (n, 64)).astype("float16") for n in (2**14, 64))
    a = gpulib.zeros((rows, 64), "float16")
    a[-len(tail) :] = gpulib.asarray(tail)
    c = gemm(a, gpulib.asarray(b), path=path)
    np.testing.assert_array_equal(c[-len(tail) :].get(), tail.astype("f8") @ b)
    assert not c[: len(tail)].get().any()
