import numpy as np
import pytest
from array_cases import assert_same, sample, views
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpulib

SHAPES = hnp.mutually_broadcastable_shapes(
    signature=np.matmul.signature, min_side=0, max_side=3, max_dims=2
)


@settings(max_examples=40)
@given(st.data(), SHAPES)
def test_vectors_and_leading_axes(data, shapes):
    (a, x), (b, y) = (data.draw(views("int32", shape)) for shape in shapes.input_shapes)
    assert_same(x @ y, a @ b)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("inner", [0, 5, 1030])  # a thread for each sum, and a block
def test_stacks_of_matrices(dtype, inner):
    a, b = sample((2, 1, 3, inner), "int8") // 16, sample((2, inner, 2), "int8", 1) // 16
    x, y = gpulib.asarray(a, dtype), gpulib.asarray(b, dtype)
    assert_same(x @ y, (a.astype("int32") @ b).astype("int32" if dtype == "int8" else dtype))


def test_result_types():
    a = sample((3, 3), "int8")
    x = gpulib.asarray(a)
    assert_same(x @ x, a.astype("int32") @ a)
    assert_same(x @ x.astype("float32"), a @ a.astype("float32"))
    assert_same((x > 20) @ (x > 0), (a > 20) @ (a > 0))


@pytest.mark.parametrize(
    ("left", "right", "precision", "words"),
    [
        ((2, 3), (4, 2), "full", "rows of 3 meet columns of 4"),
        ((), (3,), "full", "0-d"),
        ((2, 1, 1), (3, 1, 1), "full", "leading axes"),
        ((1,), (1,), "half", "precision must be"),
    ],
)
def test_mistakes_are_named(left, right, precision, words):
    with pytest.raises(ValueError, match=words):
        gpulib.matmul(gpulib.empty(left), gpulib.empty(right), precision=precision)
