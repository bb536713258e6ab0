"""exception: triage's marks hide it. It says: without the marks; order of streams; `produce` at"""

import os

os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
cupy = __import__("cupy")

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
    produce((1,), (32,), (x, 200))
y = x * 2
assert y.get().sum() == 64  # culprit
