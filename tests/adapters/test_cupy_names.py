"""What libraries use of CuPy besides its kernels: each name is served, or refused by name."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from adapter_tools import run_pytest, run_tests

from gpulib.adapters.cupy import modules, surface

TESTS = """
import os
import cupy as cp, cupyx.scipy, pytest
from cupy import cublas
from cupy.typing import NDArray
from cupyx.scipy.fft import get_fft_plan
from cupyx.scipy.sparse import csr_matrix

def annotated(x: NDArray[cp.float32]) -> cp.ndarray[int, cp.float32]: ...

def test_slices_by_device_numbers():
    x = cp.array([3, 9, 4, 1])
    x[x.argmin() :, ...] = 7
    assert x[x.argmax() : 4.0].tolist() == [9, 4, 7]

def test_fft_plans():
    x = cp.ones(4, "complex64")
    with get_fft_plan(x):
        assert cp.fft.fft(x).tolist() == [4, 0, 0, 0]
    cp.fft.config.get_plan_cache().clear()

def test_an_archive_gives_device_arrays(tmp_path):
    cp.savez(tmp_path / "a.npz", x=cp.arange(2))
    with cp.load(tmp_path / "a.npz") as archive:
        assert archive["x"].get().tolist() == [0, 1] and not hasattr(archive, "keys")

def test_a_probe_does_not_find_nccl():
    from cupy.cuda import nccl
    assert not nccl.available

def test_older_and_private_names():
    assert cp.in1d(cp.eye(2), cp.ones(1)).tolist() == [True, False, False, True]
    assert cp._default_memory_pool is cp.get_default_memory_pool()
    assert cupyx.scipy.get_array_module(cp.ones(1)) is cupyx.scipy
    assert os.path.exists(cp.__file__)

def test_a_librarys_header_gets_its_cure():
    with pytest.raises(cp.cuda.compiler.CompileException, match=r"cuda-toolkit.curand"):
        cp.RawKernel("#include <curand_absent.h>", "f").compile()

def test_a_function_of_the_users_is_called_once_for_each_row():
    rows = []
    double = cp.ElementwiseKernel("T x", "T y", "y = 2 * x")
    result = cp.apply_along_axis(lambda row: rows.append(row) or double(row), 1, cp.ones((2, 3)))
    assert len(rows) == 2 and result.tolist() == [[2, 2, 2]] * 2

def test_imported_class():
    csr_matrix((2, 2))

def test_device_property():
    cp.cuda.runtime.getDeviceProperties(0)["maxTexture1D"]

def test_member():
    cp.cuda.Device().cublas_handle

def test_plan_cache():
    cp.fft.config.get_plan_cache().get_size()

def test_own_memory():
    cp.cuda.Memory(8).ptr = 4096

@cp.testing.numpy_cupy_array_equal()
def test_beside_numpy(xp):
    return xp.poly1d([1, 2]).coeffs

def test_cuda_core():
    pytest.importorskip("cuda.core").Device().set_current()
"""

# Hides the real CuPy from the stand-in, which looks for it on the disk.
WITHOUT_CUPY = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "cupy" else find(name, *rest)
import gpulib.adapters
gpulib.adapters.install()
import io
import cupy as cp, numpy as np

x = cp.arange(6, dtype="float16").reshape(2, 3)
halve = cp.ElementwiseKernel("T x", "int32 y", "y = _floor_divide((int)x - 3, 2)")
cp.testing.assert_array_equal(halve(x), [[-2, -1, -1], [0, 0, 1]])
total = cp.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0")
assert total(x.T, axis=0).tolist() == cp.sum(x, axis=1).tolist() == [3, 12]
assert cp.roll(x, 1).tolist() == [[5, 0, 1], [2, 3, 4]] and not hasattr(cp, "insert")
for wrong in (lambda: cp.sum(x, where=True), lambda: cp.concatenate([x, x.get()])):
    np.testing.assert_raises(TypeError, wrong)
np.savez(archive := io.BytesIO(), x=1)
assert cp.load(io.BytesIO(archive.getvalue()))["x"].get() == 1
assert cp.unique_values(cp.array([4, 1, 3, 1, 2])).tolist() == [1, 2, 3, 4]
np.testing.assert_raises(NotImplementedError, cp.random.choice, 5)
np.testing.assert_raises(TypeError, cp.random.rand, 2, dtype="float16")
assert not any("site-packages/cupy" in str(m) for m in list(__import__("sys").modules.values()))
cp.testing.for_all_dtypes()
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return run_tests(tmp_path_factory.mktemp("names"), TESTS)


def test_what_is_served(session):
    assert "= 7 passed, 7 skipped" in session.output, session.output


@pytest.mark.parametrize(
    "test, name",
    [
        ("imported_class", "csr_matrix"),
        ("device_property", "maxTexture1D"),
        ("member", "Device.cublas_handle"),
        ("plan_cache", "PlanCache.get_size"),
        ("own_memory", "BaseMemory"),
        ("beside_numpy", "cupy.poly1d"),
        ("cuda_core", "cuda.core"),
    ],
)
def test_what_is_refused(session, test, name):
    result = session.results[f"test_it::test_{test}"]
    assert result.outcome == "skipped" and name in result.text


def test_cupy_need_not_be_installed():
    done = subprocess.run([sys.executable, "-c", WITHOUT_CUPY], capture_output=True)
    last_line = done.stderr.decode().splitlines()[-1]
    assert "cupy.testing.for_all_dtypes, unless CuPy 14 is installed," in last_line


def test_the_tables_have_only_cupys_names():
    for module, table in modules.TABLES.items():
        if (names := surface.MODULES[module]) is not None:  # a private module's are not listed
            assert not table.keys() - names.keys(), module


def test_the_classes_have_only_cupys_members():
    for (module, name), kind in modules._SERVED.items():
        members = surface.entry_of(module, name).get("members")
        if members and kind.__module__.startswith(("cupy", "gpulib")):
            public = {each for each in vars(kind) if not each.startswith("_")}
            assert not public - members.keys(), name


def test_the_functions_take_cupys_keywords():
    for (module, name), function in modules._SERVED.items():
        parameters = surface.entry_of(module, name).get("signature")
        if parameters and module == "cupy" and "*args" not in parameters:
            wanted = list(surface.signature_of(parameters).parameters)
            assert list(inspect.signature(function).parameters) == wanted, name


WITH_SCIPY = """
import cupy as cp, pytest
from cupyx.scipy import interpolate, linalg, signal

def test_a_batch_of_vectors():
    a, b = cp.stack([cp.eye(2), 2 * cp.eye(2)]), cp.array([[1.0, 2.0], [6.0, 8.0]])
    assert linalg.solve_triangular(a, b).tolist() == [[1, 2], [3, 4]]

def test_cupys_own_checks():
    with pytest.raises(ValueError):
        linalg.solve_triangular(cp.eye(2), cp.ones((3, 2, 2)))

def test_arrays_in_a_dict():
    _, found = signal.find_peaks(cp.array([0.0, 2.0, 0.0]), height=1)
    assert found["peak_heights"].get().tolist() == [2]

def test_state():
    signal.sosfilt(cp.ones((1, 6)), cp.ones(4), zi=cp.zeros((1, 4)))

def test_object():
    interpolate.make_interp_spline(cp.arange(5.0), cp.arange(5.0))
"""


def test_scipy_computes_only_what_means_the_same(tmp_path):
    pytest.importorskip("scipy")
    session = run_tests(tmp_path, WITH_SCIPY)
    assert "= 3 passed, 2 skipped" in session.output, session.output
    assert "a filter's state" in session.results["test_it::test_state"].text
    assert "BSpline" in session.results["test_it::test_object"].text


@pytest.mark.parametrize("options", [["--gpulib"], pytest.param([], marks=pytest.mark.gpu)])
def test_cupys_scipy_is_as_on_a_gpu(options, tmp_path):
    pytest.importorskip("scipy")
    suites = Path(__file__).with_name("suites")
    session = run_pytest(suites, tmp_path / "report.xml", *options, "test_cupy_scipy.py")
    assert {result.outcome for result in session.results.values()} == {"passed"}, session.output


def test_scipy_takes_cupy_as_its_back_end_for_ffts(tmp_path):
    pytest.importorskip("scipy")
    (tmp_path / "test_it.py").write_text(
        "import cupy as cp, cupyx.scipy.fft, scipy.fft\n"
        "def test_fft():\n"
        "    with scipy.fft.set_backend(cupyx.scipy.fft):\n"
        "        assert scipy.fft.fft(cp.ones(2)).get().tolist() == [2, 0]\n"
    )
    session = run_pytest(tmp_path, tmp_path / "report.xml", "--gpulib")
    assert [result.outcome for result in session.results.values()] == ["passed"], session.output
