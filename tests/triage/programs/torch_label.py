"""device_assert in `nll_loss_forward`: a label out of range, noticed while printing."""

import torch

model = torch.nn.Linear(16, 10).cuda()
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(32, 16, device="cuda")
for step in range(12):
    labels = torch.full((32,), step, device="cuda")
    logits = model(x)
    loss = torch.nn.functional.cross_entropy(logits, labels)  # culprit
    loss.backward()
    optimiser.step()
print(loss)
