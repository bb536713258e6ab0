"""Indices past 2**31 and 2**32 elements."""

import numpy as np
import pytest
from array_cases import assert_same, sample

import gpulib
from gpulib.array import elementwise, layout, reducer

SIZE = 2**32 + 2**16


def test_views_that_reach_the_far_end():
    x = gpulib.empty(SIZE, "int8")  # the emulator backs only the pages that are touched
    spread = x[:: 2**30 + 1]
    spread[...] = [1, 2, 3, 9, 5]
    x[-4:] = gpulib.asarray([7, 8, 9, 10], "int8")
    assert (x[2**31 + 2].item(), x[2**32 + 4].item(), x[SIZE - 1].item()) == (3, 5, 10)
    assert (spread[::-1][:4] + x[-4:]).tolist() == [12, 17, 12, 12]
    assert (spread.sum().item(), spread.argmax().item()) == (20, 3)
    assert x.reshape(2, -1)[1, -2:].tolist() == [9, 10]


def test_the_kernels_with_64_bit_indices(monkeypatch):
    monkeypatch.setattr(layout, "index_type", lambda size: "u64")
    monkeypatch.setattr(elementwise, "_plan", elementwise._plan.__wrapped__)
    monkeypatch.setattr(reducer, "_plan", reducer._plan.__wrapped__)
    a = sample((5, 6, 7), "int8")
    x = gpulib.asarray(a)
    assert_same((x.T + x[0].T[..., None]).sum((0, 2)), (a.T + a[0].T[..., None]).sum((0, 2)))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2**31 + 2**16, SIZE + 1])  # in vectors, and one at a time
def test_every_element(size):
    x = gpulib.ones(size, "int8")
    x[-3] = 5
    x += x
    assert x.sum().item() == 2 * size + 8
    assert x.argmax().item() == size - 3
    rows = x[size % 2 :].reshape(-1, 256)
    rows -= gpulib.arange(256, dtype="int8")
    expected = np.int8(2) - np.arange(256).astype("int8")
    assert_same(rows[-2], expected)
    totals = expected.astype("int64") * len(rows)
    totals[-3] += 8
    assert_same(rows.sum(0), totals)
    assert rows.sum(1)[-2:].tolist() == [expected.sum(), expected.sum() + 8]
