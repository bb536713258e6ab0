"""Strategies and comparisons for holding gpulib's arrays to NumPy."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpulib

DTYPES = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))]
DTYPES += ["float16", "float32", "float64"]

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def sample(shape, dtype, seed=0):
    """Values of both signs that differ from place to place, and suit any type."""
    values = np.random.default_rng(seed).uniform(-50, 50, shape)
    if dtype == "bool":
        return np.asarray(values > 0)
    return np.asarray(abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def edges(dtype):
    """The values at which operations go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        ordinary = [0.0, -0.0, 0.3, -0.5, 1, -1, 1.5, 2, 2.5, -3, 7.25, -20.5, 100]
        return np.array([*ordinary, limits.tiny, limits.max, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 33, 64, -1, -2, -7, limits.min, limits.min + 1, limits.max]
    return np.array([value for value in values if value >= limits.min], dtype)


@st.composite
def views(draw, dtype, shape=shapes):
    """A NumPy view and gpulib's same view: axes in any order, stepped, reversed and offset."""
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in shape]
    margins = [draw(st.integers(0, 1)) for _ in shape]
    lengths = [shape[n] * abs(step) + m for n, step, m in zip(order, steps, margins, strict=True)]
    host = sample(lengths, dtype, draw(st.integers(0, 99)))
    pair = host, gpulib.asarray(host)
    for index in [slice(m, None) for m in margins], [slice(None, None, step) for step in steps]:
        pair = [each[(*index, ...)] for each in pair]
    return tuple(each.transpose(tuple(map(int, np.argsort(order)))) for each in pair)


def assert_same(actual, expected, ulps=0):
    """Equal shape, type and values. Floats may differ by `ulps` units in the last place."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if ulps and expected.dtype.kind == "f":
        limits = np.finfo(expected.dtype)
        tolerances = {"rtol": ulps * float(limits.eps), "atol": float(limits.tiny)}
        np.testing.assert_allclose(actual.get().astype("f8"), expected.astype("f8"), **tolerances)
    else:
        np.testing.assert_array_equal(actual.get(), expected)
