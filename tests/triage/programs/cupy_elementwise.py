"""illegal_address in `lookup`: an ElementwiseKernel, on a worker thread."""

from concurrent.futures import ThreadPoolExecutor

import cupy

lookup = cupy.ElementwiseKernel("int64 k, raw float32 t", "float32 y", "y = t[k]", "lookup")
table = cupy.ones(100, "f4")


def job(step):
    keys = cupy.arange(100) * step
    found = lookup(keys, table)  # culprit
    return float(found.sum())


with ThreadPoolExecutor(1) as pool:
    print(list(pool.map(job, [1, 2**24])))
