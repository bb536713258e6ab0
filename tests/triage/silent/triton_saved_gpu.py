"""overwritten in `halve`: it changes what `exp` saved. It says: autograd had saved"""

import torch
import triton
import triton.language as tl


@triton.jit
def halve(x, N: tl.constexpr):
    at = x + tl.arange(0, N)
    tl.store(at, tl.load(at) / 2)


x = torch.zeros(32, device="cuda", requires_grad=True)
y = x.exp()  # at fault
halve[(1,)](y, 32)  # culprit
y.sum().backward()
assert x.grad[0] == 1
