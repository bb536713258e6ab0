"""clean"""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


x = torch.ones(1000, device="cuda")
double[(8,)](x, 1000, BLOCK=128)
assert x.sum().item() == 2000
