"""out_of_memory: a sum of losses keeps their graphs. It says: `total` keeps an autograd graph"""

import torch

torch.cuda.set_per_process_memory_fraction(2**27 / torch.cuda.mem_get_info()[1])
weight, total = torch.ones(2**21, device="cuda", requires_grad=True), 0
for _ in range(40):
    hidden = weight.exp()  # culprit
    total += (hidden * 2).sum()  # at fault
