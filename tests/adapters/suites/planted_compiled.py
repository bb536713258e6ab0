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
