"""nan in `quantise`: it is made in FP8."""

import torch
import triton
import triton.language as tl


@triton.jit
def quantise(x, y, scale, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(y + at, (tl.load(x + at) / scale).to(tl.float8e4nv))


x = torch.zeros(64, device="cuda")
y = torch.zeros(64, device="cuda").to(torch.float8_e4m3fn)
quantise[(1,)](x, y, 0.0, SIZE=64)  # culprit
assert y.float().isfinite().all()
