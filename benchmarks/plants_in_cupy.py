"""Launch planted faults through CuPy alone, in turn, until one raises an error.

    python benchmarks/plants_in_cupy.py on|off|quiet NUMBER,NUMBER,... [NVRTC flags]

"on" and "off" are for CuPy's memory pool, and "quiet" is "on" with no output.
Plant 7's kernel is named `plant_7_`.
"""

import io
import sys

import cupy
import numpy as np
from plants import PLANTS


class Library:
    array = cupy.asarray

    def empty(n, dtype="f4"):
        return cupy.empty(n, dtype)

    def dangling(n):
        return np.uint64(cupy.asarray(np.ones(n, "f4")).data.ptr)


def launch(number, options):
    plant, name = PLANTS[number], f"plant_{number}_"
    source = plant.source.replace("planted", name)
    kernel = cupy.RawKernel(source, name, options, enable_cooperative_groups=plant.cooperative)
    kernel.compile()
    arguments = plant.arguments(Library)
    print("launching", number, flush=True)
    kernel((plant.blocks,), (plant.threads,), arguments)
    cupy.cuda.runtime.deviceSynchronize()
    if plant.copies_back:
        arguments[-1].get()
    print("finished", number, flush=True)


if __name__ == "__main__":
    pool, numbers, *options = sys.argv[1:]
    if pool == "off":
        cupy.cuda.set_allocator(None)
    if pool == "quiet":
        sys.stdout = io.StringIO()
    for number in numbers.split(","):
        launch(int(number), tuple(options))
        cupy.get_default_memory_pool().free_all_blocks()  # each plant starts with an empty pool
