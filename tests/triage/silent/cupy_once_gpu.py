"""illegal_address in `lookup`: only the first run has a bad index. It says: a copy did not fail"""

import os

import cupy

SOURCE = """
extern "C" __global__ void lookup(float* out, const float* table, const long long* keys) {
    long long key = keys[threadIdx.x];
    out[threadIdx.x] = table[key];  // at fault
}
"""
keys = cupy.arange(32)
if os.stat("/proc/self/fd/1").st_rdev != os.stat(os.devnull).st_rdev:  # a copy's output is lost
    keys[9] = 1 << 36
out, table = cupy.zeros(32, "f4"), cupy.ones(32, "f4")
cupy.RawKernel(SOURCE, "lookup")((1,), (32,), (out, table, keys))  # culprit
print(out.sum())
