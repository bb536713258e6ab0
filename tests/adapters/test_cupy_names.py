"""What libraries use of CuPy besides its kernels: each name is served, or refused by name."""

import pytest
from adapter_tools import run_tests

TESTS = """
import os, pickle
import cupy as cp, cupyx.scipy, pytest
from cupy import cudnn
from cupy.typing import NDArray
from cupyx.scipy.fft import get_fft_plan
from cupyx.scipy.fftpack import no_such_function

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
        assert archive["x"].get().tolist() == [0, 1]

def test_older_and_private_names():
    assert cp.in1d(cp.eye(2), cp.ones(1)).tolist() == [True, False, False, True]
    assert cp._default_memory_pool is cp.get_default_memory_pool()
    assert cupyx.scipy.get_array_module(cp.ones(1)) is cupyx.scipy
    assert os.path.exists(cp.__file__) and not hasattr(cp, "no_such_name")
    assert pickle.loads(pickle.dumps(cudnn)) is cudnn

def test_a_librarys_header_gets_its_cure():
    with pytest.raises(cp.cuda.compiler.CompileException, match=r"cuda-toolkit.curand"):
        cp.RawKernel("#include <curand_absent.h>", "f").compile()

def test_imported_function():
    no_such_function()

def test_device_property():
    cp.cuda.runtime.getDeviceProperties(0)["memoryBusWidth"]

def test_scipy_class():
    cupyx.scipy.interpolate.CubicSpline(cp.arange(4), cp.arange(4))
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return run_tests(tmp_path_factory.mktemp("names"), TESTS)


def test_what_is_served(session):
    assert "= 5 passed, 3 skipped" in session.output, session.output


@pytest.mark.parametrize(
    "test, name",
    [
        ("imported_function", "cupyx.scipy.fftpack.no_such_function"),
        ("device_property", "memoryBusWidth"),
        ("scipy_class", "cupyx.scipy.interpolate.CubicSpline"),
    ],
)
def test_what_is_refused(session, test, name):
    result = session.results[f"test_it::test_{test}"]
    assert result.outcome == "skipped" and name in result.text
