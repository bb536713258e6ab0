"""`cupy.testing`, which is CuPy's own, and arrays where CuPy's rules are not NumPy's."""

import pytest
from adapter_tools import run_tests

TESTS = """
import unittest
import cupy as cp, cupyx, numpy as np, pytest
from cupy import testing

twice = cp.ElementwiseKernel("T x", "T y", "y = x + x", "twice")
seen = []

@testing.parameterize(*testing.product({"n": [2, 3], "f": [lambda x: x]}))
class TestUnit(unittest.TestCase):
    @testing.for_float_dtypes(no_float16=True)
    @testing.numpy_cupy_allclose(rtol={np.float32: 1e-6, "default": 1e-12})
    def test_twice(self, xp, dtype):
        seen.append((self.f(self.n), dtype.__name__, xp.__name__))
        x = testing.shaped_random((self.n,), xp, dtype)
        return twice(x) if xp is cp else 2 * x

def test_each_combination_ran():
    kinds = [(t, xp) for t in ("float64", "float32") for xp in ("cupy", "numpy")]
    assert seen == [(n, *kind) for n in (2, 3) for kind in kinds]

def test_it_is_cupys_own():
    assert testing.__file__ == cp.__file__.replace("__init__", "testing/__init__")
    assert testing.shaped_reverse_arange((2, 2)).tolist() == [[4, 3], [2, 1]]

@pytest.mark.parametrize("n", [3])
@testing.for_CF_orders()
@testing.numpy_cupy_array_equal(accept_error=ValueError)
def test_both_raise(xp, order, n, tmp_path):
    return xp.ones(n, order=order).reshape(2)

@testing.with_requires("numpy<1")
def test_skipped(): ...

@testing.for_dtypes("fd")
@testing.numpy_cupy_array_almost_equal(3)
def test_wrong_value(xp, dtype):
    return xp.ones(2, dtype) + (0.01 if xp is cp and dtype is np.float64 else 1e-4 * (xp is cp))

@testing.numpy_cupy_array_equal()
def test_wrong_type(xp):
    return xp.ones(2), xp.ones(2, "f" if xp is cp else "d")

@testing.numpy_cupy_allclose(accept_error=True)
def test_one_raises(xp):
    return xp.ones(2).get()

@testing.numpy_cupy_array_equal(accept_error=True)
def test_fault(xp):
    kernel = cp.RawKernel('extern "C" __global__ void f(int* x) { x[9] = 1; }', "f")
    kernel((1,), (1,), (cp.ones(1, "i"),))
    raise ValueError

def test_indices_wrap_around():
    x, at = cp.arange(6).reshape(2, 3), cp.array([4, -5])
    assert x.take(at, axis=1).tolist() == x[:, at].tolist() == [[1, 1], [4, 4]]
    assert cp.take(x, [7, 2**40]).tolist() == np.take(x, [7, 2**40]).tolist() == [1, 4]
    assert cp.take_along_axis(x, at[:, None], 1).tolist() == [[1], [4]]
    assert x.take([]).size == 0
    cupyx.scatter_add(x, (at, at), 10)
    x.put(cp.array([6]), 9)
    assert x.tolist() == [[9, 11, 2], [3, 14, 5]]
    with pytest.raises(IndexError):
        x[2]

def test_argsort_keeps_ties_in_order():
    x = cp.array([1, 0] * 40)
    assert x.argsort().tolist() == cp.argsort(x).tolist() == [*range(1, 80, 2), *range(0, 80, 2)]

def test_reduced_view():
    x = cp.zeros((2, 3, 4))
    assert [v.reduced_view().shape for v in (x, x[..., :3], x.T)] == [(24,), (6, 3), (4, 3, 2)]
    x[..., :3].reduced_view()[:] = 1
    assert x.sum() == 18

def test_a_subclass():
    class Measured(cp.ndarray):
        def __new__(cls, values, unit):
            array = cp.asarray(values).view(cls)
            array.unit = unit
            return array

        def __array_finalize__(self, template):
            self.unit = getattr(template, "unit", None)

    x = Measured([1.0, 4.0], "m")
    assert [y.unit for y in (x[1:], 2 * x, cp.sqrt(x), x.view("int64"))] == ["m"] * 4
    assert type(x.view(cp.ndarray)) is cp.ndarray and twice(x).tolist() == [2, 8]
"""

FAILURES = {
    "wrong_value": "not almost equal to 3 decimals",
    "wrong_type": "ndarrays of different dtypes",
    "one_raises": "Only numpy raises error",
    "fault": "illegal_address",
}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return run_tests(tmp_path_factory.mktemp("testing"), TESTS)


def test_right_tests_pass(session):
    assert f"= {len(FAILURES)} failed, 9 passed, 1 skipped" in session.output, session.output


@pytest.mark.parametrize("test, text", FAILURES.items())
def test_wrong_tests_fail(session, test, text):
    result = session.results[f"test_it::test_{test}"]
    assert result.outcome == "failure" and text in result.text
