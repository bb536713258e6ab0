"""Softmax over rows of every width that its kernel treats differently."""

import ml_dtypes
import numpy as np
import pytest

import gpulib
from gpulib import nn


def exact_logarithm(x):
    with np.errstate(invalid="ignore"):
        shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"),
    [
        ("float32", 3, 130),  # several warps
        ("float32", 2, 9001),  # chunks, in a small array
        ("float32", 301, 128),  # vectors, and several rows in a warp
        ("float16", 33, 1032),
        ("bfloat16", 5, 8200),
        ("float64", 2, 20_002),
        ("float32", 2, 70_001),  # chunks, off their alignment
        ("float16", 2, 65_544),
    ],
)
def test_wide_rows(dtype, rows, columns):
    host = (np.random.default_rng(columns).standard_normal((rows, columns)) * 3).astype(dtype)
    host[0, : columns * 3 // 4] = -np.inf  # a mask, over whole chunks too
    x, exact = gpulib.asarray(host), exact_logarithm(host.astype("float64"))
    limits = ml_dtypes.finfo(dtype)
    rounding = max(float(limits.eps), 16 * np.finfo("f8" if dtype == "float64" else "f4").eps)
    np.testing.assert_allclose(nn.log_softmax(x).get().astype("f8"), exact, rounding, rounding)
    found = nn.softmax(x).get().astype("f8")
    np.testing.assert_allclose(found, np.exp(exact), rounding, float(limits.smallest_subnormal))


@pytest.mark.parametrize("function", [nn.softmax, nn.log_softmax])
def test_nan_and_infinity_spoil_their_own_rows_alone(function):
    host = np.zeros((4, 5000), "float32")
    host[0, 3], host[1, -1], host[2] = np.nan, np.inf, -np.inf
    spoilt = np.isnan(function(gpulib.asarray(host)).get())
    assert spoilt[:3].all() and not spoilt[3].any()


def test_the_gradient_of_a_wide_row():
    host, weights = np.random.default_rng(0).standard_normal((2, 3, 5000))
    function = gpulib.value_and_grad(lambda x: (nn.softmax(x) * gpulib.asarray(weights)).sum())
    y = np.exp(exact_logarithm(host))
    exact = y * (weights - (y * weights).sum(-1, keepdims=True))
    np.testing.assert_allclose(function(gpulib.asarray(host))[1].get(), exact, atol=1e-15)
