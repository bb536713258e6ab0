"""nan in `aten.div`: the gradient of a square root at 0, times 0."""

import torch

x = torch.tensor([4.0, 0.0, 9.0], device="cuda", requires_grad=True)
loss = (x.sqrt() * torch.tensor([1.0, 0.0, 1.0], device="cuda")).sum()
loss.backward()  # culprit
assert x.grad.isfinite().all()
