"""illegal_address in `rows`: a stride far too large."""

import torch
import triton
import triton.language as tl


@triton.jit
def rows(out, x, stride, WIDTH: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    tl.store(out + row, tl.sum(tl.load(x + row * stride + tl.arange(0, WIDTH))))


x, out = torch.ones(64, 64, device="cuda"), torch.zeros(64, device="cuda")
rows[(64,)](out, x, 64, WIDTH=64)
out *= 2
rows[(64,)](out, x, 2**30, WIDTH=64)  # culprit
for _ in range(2000):
    out *= 2
print(out)
