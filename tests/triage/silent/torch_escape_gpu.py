"""exception: CuPy launches on its own stream while PyTorch captures. It says: `bump`; escaped"""

import cupy
import torch

bump = cupy.RawKernel('extern "C" __global__ void bump(float* x) { *x += 1; }', "bump")
x = torch.zeros(1, device="cuda")
bump((1,), (1,), (x.data_ptr(),))
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * 1
    bump((1,), (1,), (x.data_ptr(),))
x.zero_()
for _ in range(3):
    graph.replay()
assert x.item() == 3  # culprit
