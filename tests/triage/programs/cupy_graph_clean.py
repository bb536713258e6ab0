"""clean"""

import cupy

x = cupy.zeros(100, "f4")
stream = cupy.cuda.Stream()
with stream:
    x += 1
    stream.begin_capture()
    x += 1
    graph = stream.end_capture()
    for _ in range(4):
        graph.launch()
    assert x.get().sum() == 500
