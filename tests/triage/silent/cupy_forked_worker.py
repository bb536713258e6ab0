"""illegal_address in `poke`: in a pool's worker, whose error the parent swallows."""

import contextlib
import multiprocessing

import cupy

SOURCE = """
extern "C" __global__ void poke(float* x, long long at) {
    x[at] = 1;  // at fault
}
"""


def work(at):
    x = cupy.zeros(4, "f4")
    cupy.RawKernel(SOURCE, "poke")((1,), (1,), (x, at))  # culprit
    with contextlib.suppress(Exception):
        return float(x.sum())


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map(work, [0, 1 << 36]))
