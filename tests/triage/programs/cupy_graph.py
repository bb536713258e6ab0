"""illegal_address in `poke`: the middle node of a CUDA graph, on its third replay."""

import cupy

SOURCE = 'extern "C" __global__ void poke(float* x, long long* at) { x[at[0] / 3 << 36] = 1; }'
poke = cupy.RawKernel(SOURCE, "poke")
x, at = cupy.zeros(8, "f4"), cupy.zeros(1, "i8")
stream = cupy.cuda.Stream()
with stream:
    poke((1,), (1,), (x, at))
    at += 0
    x *= 2
    stream.begin_capture()
    at += 1
    poke((1,), (1,), (x, at))  # culprit
    x *= 2
    graph = stream.end_capture()
    for _ in range(5):
        graph.launch()
stream.synchronize()
