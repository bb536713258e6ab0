"""race in `cupy_multiply`: only the second reader does not wait."""

import cupy

SOURCE = """
extern "C" __global__ void produce(float* x, int naps) {
    for (int i = 0; i < naps; i++) __nanosleep(1000000);
    x[threadIdx.x] = 1;
}
"""
produce = cupy.RawKernel(SOURCE, "produce")
x, z = cupy.zeros(32, "f4"), cupy.zeros(32, "f4")
produce((1,), (32,), (x * 2, 0))  # so that nothing is compiled or loaded later
cupy.cuda.Device().synchronize()
side = cupy.cuda.Stream(non_blocking=True)
with side:
    produce((1,), (32,), (z, 5))
while not side.done:
    pass
polled = z * 2
with side:
    produce((1,), (32,), (x, 200))  # at fault
y = x * 2  # culprit
assert y.get().sum() == polled.get().sum()
