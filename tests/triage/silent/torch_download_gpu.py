"""race: the host reads a copy that it has not waited for. It says: pinned memory"""

import torch

x = torch.arange(1.0, 65.0, device="cuda")
host = torch.zeros(64).pin_memory()
torch.cuda._sleep(200_000_000)
host.copy_(x, non_blocking=True)  # culprit
assert host.sum() == 2080
