"""illegal_address in `double`: no mask, which is silent until PyTorch's memory is guarded."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at))


x = torch.ones(1000, device="cuda")
double[(8,)](x, BLOCK=128)  # culprit
print(x.sum().item())
