"""exception: each of the autotuner's trials adds to `x`. It says: autotuner; reset_to_zero"""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({}, num_warps=1), triton.Config({}, num_warps=2)], key=[])
@triton.jit
def bump(x):
    at = tl.arange(0, 64)
    tl.store(x + at, tl.load(x + at) + 1)


x = torch.zeros(64, device="cuda")
bump[(1,)](x)
assert x.sum().item() == 64  # culprit
