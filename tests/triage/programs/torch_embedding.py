"""device_assert in `gather`: a token past an embedding's end, inside a module."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(100, 32), torch.nn.Linear(32, 4)

    def forward(self, tokens):
        vectors = self.embed(tokens)  # culprit
        return self.head(vectors.relu())


model = Model().cuda()
for top in (99, 100):
    scores = model(torch.arange(top - 63, top + 1, device="cuda"))
print(scores.sum().item())
