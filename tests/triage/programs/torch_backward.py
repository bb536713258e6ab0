"""device_assert in `scatter_gather`: an index is spoilt between the forward and backward passes."""

import torch

x = torch.randn(8, 8, device="cuda", requires_grad=True)
index = torch.zeros(8, 8, dtype=torch.long, device="cuda")
loss = x.tanh().gather(1, index).sum()
index.data += 1000
loss.backward()  # culprit
print(x.grad)
