import numpy as np
import pytest
from array_cases import DTYPES, assert_same, sample, views
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpulib

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on empty means


def assert_reduces(name, a, x, axis, **options):
    expected, actual = (getattr(each, name)(axis=axis, **options) for each in (a, x))
    if expected.dtype.kind != "f" or name in ("max", "min"):
        return assert_same(actual, expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    exact = getattr(a.astype("float64"), name)(axis=axis, **options)
    size = getattr(abs(a.astype("float64")), name)(axis=axis, **options)
    error = abs(actual.get() - exact)
    assert np.all((error <= 16 * np.finfo(actual.dtype).eps * (size + 1)) | np.isnan(exact))
    assert np.array_equal(np.isnan(actual.get()), np.isnan(exact))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, "float32") for name in ("sum", "mean", "max", "argmin", "std")],
        *[(name, "int8") for name in ("sum", "prod", "min", "argmax", "all")],
        ("any", "bool"),
        ("mean", "float16"),
        ("var", "uint8"),
    ],
)
@given(data=st.data(), keepdims=st.booleans())
def test_any_axes_of_any_view(name, dtype, data, keepdims):
    a, x = data.draw(views(dtype))
    axes = st.none() | st.integers(-a.ndim, a.ndim - 1) if a.ndim else st.none()
    axis = data.draw(axes if "arg" in name else axes | hnp.valid_tuple_axes(a.ndim))
    try:
        getattr(a, name)(axis=axis)
    except ValueError:
        with pytest.raises(ValueError, match="no answer along an empty axis"):
            getattr(x, name)(axis=axis)
    else:
        assert_reduces(name, a, x, axis, keepdims=keepdims)


def test_every_result_type_is_numpys():
    for dtype in DTYPES:
        a = np.empty((0, 2), dtype)
        for name in ("sum", "prod", "mean", "var", "std", "max", "argmax", "any"):
            assert_same(getattr(gpulib.asarray(a), name)(1), getattr(a, name)(1))


@pytest.mark.parametrize(("name", "dtype"), [("sum", "float32"), ("argmax", "int8")])
@pytest.mark.parametrize("shape", [(1100, 128), (40001, 3), (2, 70000), (30, 50, 32)])
def test_large_arrays_in_vectors_and_in_parts(name, dtype, shape):
    a = sample(shape, dtype)
    x = gpulib.asarray(a)
    for axis in (None, *range(a.ndim)):
        assert_reduces(name, a, x, axis)
    assert_reduces(name, a[..., 1:].T, x[..., 1:].T, None)


def test_nan_wins_and_ties_go_to_the_first():
    inf, nan = np.inf, np.nan
    a = np.array([[1, 5, 1, 5], [2, nan, -inf, nan], [inf] * 4, [-inf] * 4], "float32")
    for name in ("max", "min", "argmax", "argmin"):
        assert_reduces(name, a, gpulib.asarray(a), 1)


def test_sums_are_wider_than_their_elements():
    assert gpulib.ones(5000, "float16").sum().item() == 5000
    assert gpulib.full(300, 100, "int8").sum().item() == 30000
    assert_same(gpulib.full(3, 100, "int8").sum(dtype="int8"), np.int8(44))


def test_degrees_of_freedom():
    a = sample((4, 5), "float32")
    assert_reduces("var", a, gpulib.asarray(a), 0, ddof=1)


@pytest.mark.parametrize(
    ("axis", "words"), [(2, "axis 2 is out of bounds"), ((0, -2), "repeated axis")]
)
def test_a_wrong_axis_is_named(axis, words):
    with pytest.raises(ValueError, match=words):
        gpulib.empty((2, 3)).sum(axis)
