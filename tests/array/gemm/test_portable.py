"""The kernels that run on every back end."""

import numpy as np
import pytest
from gemm_cases import BATCHES, LAYOUTS, check, check_batch, upload
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulib.array.gemm import choose, gemm, portable
from gpulib.array.gemm.product import TYPES

ORDERS = [
    (a, b) for a in ("padded rows", "padded columns") for b in ("padded rows", "padded columns")
]
TENSOR_KINDS = ["float16", "bfloat16", "tf32", "int8"]

sizes = st.one_of(st.integers(0, 9), st.integers(10, 140))
layouts = st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2)


@pytest.mark.parametrize("kind", ["float32", "float16"])
@settings(max_examples=30, deadline=None)
@given(sizes, sizes, sizes, layouts, st.booleans())
def test_any_shape_and_layout(kind, m, n, k, layouts, biased):
    check(kind, m, n, k, layouts, biased=biased)


@pytest.mark.parametrize("kind", TYPES)
def test_every_dtype(kind):
    check(kind, 5, 3, 7, biased=True)
    check(kind, 3, 5, 70, biased=True)
    check(kind, 67, 35, 41, biased=True)


@pytest.mark.parametrize("layouts", [*ORDERS, ("offset", "stepped")])
@pytest.mark.parametrize("kind", TENSOR_KINDS)
def test_wmma_on_ragged_views(kind, layouts):
    check(kind, 77, 70, 301, layouts, biased=True, path=portable.wmma)


@pytest.mark.parametrize("kind", ["float32", *TENSOR_KINDS])
def test_large_tiles(kind, monkeypatch):
    monkeypatch.setattr(portable, "BUSY", 2)
    check(
        kind, 259, 264, 333, ORDERS[0], path=portable.tiled if kind == "float32" else portable.wmma
    )


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
def test_fused_activations(activation):
    check("float32", 1000, 3, 2, activation=activation, biased=True)
    check("float32", 70, 66, 40, activation=activation, biased=True)


@pytest.mark.parametrize(
    ("kind", "m", "n", "k"),
    [("float32", 2, 3, 20_001), ("float32", 33, 20, 1100), ("float16", 33, 20, 1100)],
)
def test_long_k_is_split_and_finished_once(kind, m, n, k):
    check(kind, m, n, k, ORDERS[2], activation="tanh", biased=True)


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("path", [portable.dot, portable.tiled, portable.wmma])
def test_batches(path, batch):
    check_batch("float16", 24, 72, 16, batch, path=path)


@pytest.mark.parametrize(("path", "k"), [(portable.dot, 9000), (portable.wmma, 1104)])
def test_a_batch_of_long_sums_is_split(path, k):
    check_batch("float16", 5, 8, k, "crossed", path=path)


@pytest.mark.parametrize("kind", TENSOR_KINDS)
def test_a_batch_reaches_the_tensor_cores_in_one_plan(kind):
    chosen = []
    check_batch(kind, 32, 48, 64, "heads", path=lambda p: chosen.append(p) or choose(p)(p))
    (p,) = chosen
    assert p.matrices == 6 and choose(p) not in (portable.dot, portable.tiled)


def test_no_terms_gives_the_bias():
    check("float32", 3, 4, 0, activation="tanh", biased=True)


def test_unified_memory():
    check("float16", 70, 72, 64, memory="unified")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_infinity_and_nan_stay_in_their_rows(dtype):
    a, b = np.ones((70, 41), dtype), np.ones((41, 70), dtype)
    a[3, 40], a[69, 0] = np.inf, np.nan
    expected = np.full((70, 70), 41, dtype)
    expected[3], expected[69] = np.inf, np.nan
    np.testing.assert_array_equal(
        gemm(upload(a)[0], upload(b)[0], activation="relu").get(), expected
    )


def test_float32_is_rounded_to_tf32_only_when_asked():
    a, b = upload(np.full((64, 64), 1 + 2**-12, "float32"))[0], upload(np.eye(64, dtype="f4"))[0]
    assert (gemm(a, b).get() == 1 + 2**-12).all()
    assert (gemm(a, b, precision="tf32").get() == 1).all()


@pytest.mark.parametrize(
    ("b_shape", "dtype", "options", "message"),
    [
        ((4, 2), "int32", {}, r"shapes \(2, 3\) and \(4, 2\)"),
        ((3, 2), "float32", {}, "int32 by float32"),
        ((3, 2), "int32", {"precision": "half"}, "precision must be"),
        ((3, 2), "int32", {"activation": "gelu"}, "activation must be"),
        ((3, 2), "int32", {"activation": "tanh"}, "cannot apply tanh"),
    ],
)
def test_refusals(b_shape, dtype, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gemm(upload(np.ones((2, 3), "int32"))[0], upload(np.ones(b_shape, dtype))[0], **options)
