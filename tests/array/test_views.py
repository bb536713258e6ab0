import numpy as np
import pytest
from array_cases import assert_same, sample, views
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpulib


def indices(shape):
    return hnp.basic_indices(shape, allow_newaxis=True)


@settings(max_examples=100)
@given(st.data(), views("int32"))
def test_indexing(data, pair):
    a, x = pair
    index = data.draw(indices(a.shape))
    assert_same(x[index], a[index])
    assert_same(x[index].copy(), a[index])
    assert x[index].buffer is x.buffer


@settings(max_examples=60)
@given(st.data(), views("int32"))
def test_assignment_broadcasts_and_converts(data, pair):
    a, x = pair
    index = data.draw(indices(a.shape))
    shape = np.shape(a[index])
    b, y = data.draw(views("float32", shape[data.draw(st.integers(0, len(shape))) :]))
    a[index], x[index] = b, y
    assert_same(x, a)
    a[index] = x[index] = 7.9
    assert_same(x, a)


@settings(max_examples=150)
@given(st.data(), views("int32"))
def test_reshape_is_a_view_when_numpys_is(data, pair):
    a, x = pair
    shape, left = [], a.size
    while left > 1 and len(shape) < 5:
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    shape.insert(data.draw(st.integers(0, len(shape))), -1)
    assert_same(x.reshape(shape), a.reshape(shape))
    if a.size:
        assert (x.reshape(shape).buffer is x.buffer) == np.shares_memory(a, a.reshape(shape))


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda lib, x: x.T,
        lambda lib, x: x.transpose(1, -1, 0),
        lambda lib, x: x.swapaxes(0, -1).ravel(),
        lambda lib, x: x.squeeze(),
        lambda lib, x: lib.expand_dims(x, (0, -1)).squeeze(0),
        lambda lib, x: lib.broadcast_to(x, (2, 2, 5, 3)),
        lambda lib, x: lib.concatenate([x, x[..., :0], x[..., 1:].astype("float32")], axis=-1),
        lambda lib, x: lib.concatenate([x, x[0]], axis=None),
        lambda lib, x: lib.stack([x, x[::-1]], axis=2),
        lambda lib, x: lib.asarray(list(x)),
    ],
)
def test_rearranging(rearrange):
    a = sample((2, 1, 3), "int32")
    assert_same(rearrange(gpulib, gpulib.asarray(a)), rearrange(np, a))


def test_a_sparse_view_comes_back_without_its_whole_buffer():
    x = gpulib.empty((3, 2**20), "int32")
    x[:, 5] = [1, 2, 3]
    assert x[::-1, 5].tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x[2], IndexError, "index 2 is outside axis 0, whose length is 2"),
        (lambda x: x[0, -4], IndexError, "index -4 is outside axis 1"),
        (lambda x: x[0, 0, 0], IndexError, "3 indices are too many"),
        (lambda x: x[..., ...], IndexError, "only one"),
        (lambda x: x[True], IndexError, "not bool"),
        (lambda x: x[0.0], IndexError, "not float"),
        (lambda x: x.reshape(4, -1), ValueError, "has 6 elements"),
        (lambda x: x.reshape(-2, -3), ValueError, "has 6 elements"),
        (lambda x: x.transpose(0), ValueError, "each axis"),
        (lambda x: x.squeeze(0), ValueError, "not of length 1"),
        (lambda x: gpulib.concatenate([x, x.T]), ValueError, "may differ only along axis 0"),
        (lambda x: list(x[0, 0]), TypeError, "0-d"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(gpulib.asarray(sample((2, 3), "int32")))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32", "float32", "int64"])
def test_view_shows_the_same_bytes(dtype):
    host = np.arange(48, dtype="int32").reshape(6, 8)
    x = gpulib.asarray(host)
    seen = x[1::2, 2:6].view(dtype)
    np.testing.assert_array_equal(seen.get(), host[1::2, 2:6].view(dtype), strict=True)
    seen[...] = 0
    host[1::2, 2:6] = 0
    np.testing.assert_array_equal(x.get(), host)


@pytest.mark.parametrize(
    ("index", "words"),
    [(np.s_[::2], "neighbours"), (np.s_[:3], "whole number"), (np.s_[1:5], "misaligned")],
)
def test_view_refuses_bytes_that_make_no_elements(index, words):
    with pytest.raises(ValueError, match=words):
        gpulib.empty(8, "int32")[index].view("int64")
