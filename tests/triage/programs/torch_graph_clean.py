"""clean"""

import torch

layer, x = torch.nn.Linear(32, 32).cuda(), torch.ones(8, 32, device="cuda")
side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
side.wait_stream(torch.cuda.current_stream())
with torch.no_grad():
    with torch.cuda.stream(side):
        expected = layer(x).relu().sum()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = layer(x).relu().sum()
graph.replay()
assert torch.allclose(result, expected)
