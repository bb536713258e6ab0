"""race in `full`: the pool hands out what another stream still reads. It says: record_stream"""

import torch

side, x = torch.cuda.Stream(), torch.ones(1024, device="cuda")
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    y = x * 2  # at fault
del x
z = torch.full((1024,), 1.0, device="cuda")  # culprit
torch.cuda.synchronize()
