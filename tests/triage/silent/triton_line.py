"""illegal_address in `shift`: the store has no mask."""

import torch
import triton
import triton.language as tl


@triton.jit
def shift(out, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n, other=0.0)
    tl.store(out + at, values + 1)  # at fault


x = torch.zeros(1000, device="cuda")
shift[(4,)](torch.empty_like(x), x, 1000, BLOCK=256)  # culprit
