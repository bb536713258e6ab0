"""Each test fails, for the bug at the line that has the test's name."""

import torch
import triton
import triton.language as tl


def test_device_assert():
    @torch.compile
    def embed(table, tokens):
        shifted = tokens + 1
        rows = table[shifted]  # device_assert
        return rows.relu()

    embed(torch.ones(10, 8, device="cuda"), torch.arange(10, device="cuda")).cpu()


def test_device_assert_in_the_smaller_table():
    @torch.compile
    def embed(words, places, tokens):
        meaning = torch.embedding(words, tokens)
        position = torch.embedding(places, tokens)  # device_assert_in_the_smaller_table
        return meaning + position

    tables = torch.ones(50, 4, device="cuda"), torch.ones(8, 4, device="cuda")
    embed(*tables, torch.arange(9, device="cuda")).cpu()


def test_device_assert_in_a_like_table():
    @torch.compile
    def pick(table, good, bad):
        first = table[good]
        second = table[bad]  # device_assert_in_a_like_table
        return second - first

    at = torch.arange(8, device="cuda")
    pick(torch.ones(8, 4, device="cuda"), at, at + 1).cpu()


def test_nan():
    @torch.compile
    def spread(x):
        variance = x * x - 2
        deviation = variance.sqrt()  # nan
        return deviation + 1

    assert spread(torch.ones(20, device="cuda")).isfinite().all()


def test_uninitialized_read():
    @torch.compile
    def grow(x):
        return x.exp().sum()  # uninitialized_read

    grow(torch.empty(20, device="cuda")).cpu()


@triton.jit
def unmasked(x, y):
    at = tl.arange(0, 64) * (1 << 22)
    tl.store(y + at, tl.load(x))  # illegal_address


def test_illegal_address():
    @torch.compile
    def function(x):
        y = torch.zeros_like(x)
        unmasked[(1,)](x, y)
        return y + 1

    function(torch.ones(50, device="cuda")).cpu()
