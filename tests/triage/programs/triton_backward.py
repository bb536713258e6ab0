"""illegal_address in `spread`: launched by a user's own backward rule."""

import torch
import triton
import triton.language as tl


@triton.jit
def spread(out, grad, step):
    at = tl.arange(0, 64)
    tl.store(out + at.to(tl.int64) * step, tl.load(grad + at))


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, grad):
        out = torch.empty_like(grad)
        spread[(1,)](out, grad * 2, 2**30)  # culprit
        return out


x = torch.ones(64, device="cuda", requires_grad=True)
Double.apply(x.sin()).square().sum().backward()
print(x.grad)
