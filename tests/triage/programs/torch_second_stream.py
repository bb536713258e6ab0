"""device_assert in `index_elementwise_kernel`: on a side stream, while the main one is busy."""

import torch

a = torch.randn(4096, 4096, device="cuda")
rows = torch.tensor([1, 5000], device="cuda")
side = torch.cuda.Stream()
with torch.cuda.stream(side):
    picked = a[rows % 10, rows % 10]
torch.cuda.synchronize()
for _ in range(10):
    b = a @ a
with torch.cuda.stream(side):
    picked = a[rows, rows]  # culprit
print(b.sum().item())
