"""race: a copy overwrites what a kernel reads, and the program passes. It says: `total` at"""

import torch
import triton
import triton.language as tl


@triton.jit
def total(table, out, N: tl.constexpr):
    tl.store(out, tl.sum(tl.load(table + tl.arange(0, N))))


table, out = torch.ones(64, device="cuda"), torch.zeros(1, device="cuda")
side, following = torch.cuda.Stream(), torch.ones(64).pin_memory()
torch.cuda.synchronize()
total[(1,)](table, out, 64)  # at fault
with torch.cuda.stream(side):
    table.copy_(following, non_blocking=True)  # culprit
torch.cuda.synchronize()
assert out.item() == 64
