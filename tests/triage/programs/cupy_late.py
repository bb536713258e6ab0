"""illegal_address in `scatter`: it is slow to fault, so thousands of launches follow it."""

import cupy

SOURCE = """
extern "C" __global__ void scatter(float* x, long long at, int delay) {
    for (int i = 0; i < delay; i++) __nanosleep(1000);
    x[at] = 1;
}
"""
scatter = cupy.RawKernel(SOURCE, "scatter")
x, y = cupy.zeros(64, "f4"), cupy.zeros(64, "f4")
for _ in range(2000):
    y += 1
scatter((1,), (1,), (x, cupy.int64(0), cupy.int32(0)))
scatter((1,), (1,), (x, cupy.int64(2**40), cupy.int32(20000)))  # culprit
for _ in range(5000):
    y += 1
print(y.get())
