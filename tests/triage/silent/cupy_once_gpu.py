"""illegal_address in `lookup`: only the first run has the bad index."""

from pathlib import Path

import cupy

SOURCE = """
extern "C" __global__ void lookup(float* out, const float* table, const long long* keys) {
    long long key = keys[threadIdx.x];
    out[threadIdx.x] = table[key];  // at fault
}
"""
keys = cupy.arange(32)
if not Path("ran").exists():
    Path("ran").touch()
    keys[9] = 1 << 36
out, table = cupy.zeros(32, "f4"), cupy.ones(32, "f4")
cupy.RawKernel(SOURCE, "lookup")((1,), (32,), (out, table, keys))  # culprit
print(out.sum())
