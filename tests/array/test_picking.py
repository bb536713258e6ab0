"""Indices that hold masks and arrays of positions."""

import numpy as np
import pytest
from array_cases import assert_same, sample, views
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpulib


@st.composite
def indices(draw, shape):
    """Any mixture of items, with one array at least. The arrays broadcast with each other."""
    items, count = [], draw(st.integers(0, 3))
    for length in shape:
        positions = st.integers(-length, length - 1)
        arrays = hnp.arrays("int64", st.sampled_from([(count,), (2, 1)]), elements=positions)
        items.append(draw(arrays | positions | st.slices(length) if items else arrays))
    start = draw(st.integers(0, len(shape) - 1))
    items = items[start:] + items[:start]
    shape = shape[start:] + shape[:start]
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), draw(st.sampled_from([None, ...])))
    return shape, tuple(items)


def on_device(index):
    return tuple(gpulib.asarray(item) if isinstance(item, np.ndarray) else item for item in index)


@settings(max_examples=60)
@given(st.data(), hnp.array_shapes(max_dims=4, max_side=4).flatmap(indices))
def test_positions_mix_with_other_items(data, case):
    shape, index = case
    a, x = data.draw(views("int32", shape))
    assert_same(x[on_device(index)], a[index])
    a[index] = x[index] = 7
    assert_same(x, a)


@pytest.mark.parametrize(
    "index",
    [
        lambda x: x > 0,
        lambda x: x > 99,
        lambda x: x[:, 0, 0] > 0,
        lambda x: (..., x[0] < 10),
        lambda x: (x[:, :, 0] > 0, slice(1, None)),
        lambda x: (1, ..., x[0, 0] > 0),
        lambda x: (slice(None), [True, False, True], [4, 0]),
        lambda x: (None, ..., range(2)),
        lambda x: [],
        lambda x: np.array([3, 1], "uint64"),
    ],
)
def test_masks_and_lists_read_and_write(index):
    a = sample((4, 3, 5), "float32")
    x = gpulib.asarray(a, memory="unified")
    assert_same(x[index(x)], a[index(a)])
    assert x[index(x)].memory == "unified"
    a[index(a)] *= -2
    x[index(x)] *= -2
    assert_same(x, a)


def test_a_write_reads_the_old_values_and_positions():
    x = gpulib.asarray([2, 0, 1])
    x[x] = x[::-1]
    assert x.tolist() == [0, 2, 1]


def test_an_empty_axis_gives_nothing():
    x = gpulib.empty((0, 3), "float32")
    assert (x[x > 0].shape, x[[]].shape, x[:, [1, 2]].shape) == ((0,), (0, 3), (0, 2))


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ([0, 2], "index 2 is outside axis 0, whose length is 2"),
        ((..., [0, -4]), "index -4 is outside axis 1"),
        (np.array([2**64 - 1], "uint64"), "index 18446744073709551615 is outside"),
        ([0.5], "integers or booleans, not float64"),
        ([True] * 3, r"mask of shape \(3,\) does not fit"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
        (([0], [0], [0]), "3 indices are too many"),
    ],
)
def test_a_wrong_index_is_named_and_writes_nothing(index, words):
    x = gpulib.zeros((2, 3), "int32")
    with pytest.raises(IndexError, match=words):
        x[index]
    with pytest.raises(IndexError, match=words):
        x[index] = 1
    assert not x.get().any()
