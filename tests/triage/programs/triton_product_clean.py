"""clean"""

import torch
import triton
import triton.language as tl


@triton.jit
def product(out, a, b, K: tl.constexpr, TILE: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, K, TILE):
        left = tl.load(a + rows[:, None] * K + (k + columns)[None, :])
        right = tl.load(b + (k + columns)[:, None] * TILE + columns[None, :])
        total += tl.dot(left, right)
    tl.store(out + rows[:, None] * TILE + columns[None, :], total)


a, b = torch.ones(128, 256, device="cuda").half(), torch.ones(256, 64, device="cuda").half()
out = torch.empty(128, 64, device="cuda")
product[(2,)](out, a, b, K=256, TILE=64)
assert (out == 256).all()
