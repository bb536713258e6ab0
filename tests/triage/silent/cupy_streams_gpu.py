"""race in `cupy_multiply`: the reader does not wait for the writer. It says: `produce` at"""

import cupy

SOURCE = """
extern "C" __global__ void produce(float* x, int naps) {
    for (int i = 0; i < naps; i++) __nanosleep(1000000);
    x[threadIdx.x] = 1;
}
"""
produce = cupy.RawKernel(SOURCE, "produce")
x = cupy.zeros(32, "f4")
produce((1,), (32,), (x * 2, 0))  # so that nothing is compiled or loaded later
cupy.cuda.Device().synchronize()
with cupy.cuda.Stream(non_blocking=True):
    produce((1,), (32,), (x, 200))  # at fault
y = x * 2  # culprit
assert y.get().sum() == 64
