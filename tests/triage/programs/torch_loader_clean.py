"""clean"""

import torch
from torch import nn

data = torch.utils.data.TensorDataset(torch.randn(64, 3, 8, 8), torch.randint(4, (64,)))
loader = torch.utils.data.DataLoader(data, batch_size=24, num_workers=2, pin_memory=True)
model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Flatten(), nn.Linear(180, 4)).cuda()
optimiser = torch.optim.Adam(model.parameters())
for images, labels in loader:
    optimiser.zero_grad()
    loss = nn.functional.cross_entropy(model(images.cuda(non_blocking=True)), labels.cuda())
    loss.backward()
    optimiser.step()
assert loss.isfinite()
