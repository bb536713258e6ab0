"""illegal_address in `walk`: on a second stream, while the first is busy."""

import cupy

SOURCE = """
extern "C" __global__ void walk(int* next, int steps) {
    int at = 0;
    for (int i = 0; i < steps; i++) at = next[at];
    next[0] = at;
}
"""
walk = cupy.RawKernel(SOURCE, "walk")
a, links = cupy.ones((4096, 4096), "f4"), cupy.arange(1, 65, dtype="i4")
links[40] = 2**30
walk.compile()
(a @ a).sum().get()
first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
with first:
    for _ in range(10):
        b = a @ a
with second:
    walk((1,), (1,), (links, cupy.int32(50)))  # culprit
first.synchronize()
