"""clean"""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(20, 50), torch.nn.ReLU(), torch.nn.Linear(50, 3)).cuda()
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
x, labels = torch.randn(100, 20, device="cuda"), torch.randint(3, (100,), device="cuda")
for _ in range(20):
    optimiser.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x), labels)
    loss.backward()
    optimiser.step()
assert loss.item() < 1.1
