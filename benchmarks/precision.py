"""What `--precision` costs beside a checked run: `python benchmarks/precision.py`.

The kernels are those of `emulator.py`, and two of gpulib's products. Each runs in turns with
and without its shadows. A time is the least CPU time of its turns. It exits with 1 past the target.
"""

import sys
import time
from statistics import geometric_mean

from emulator import PLAIN, TOGETHER, TURNS, cases_in, inputs, launcher

import gpulib
from gpulib.faults import check_options
from gpulib.runtime.backend import get_backend

TARGET = 4  # for every kernel


def product(dtype):
    a = gpulib.asarray(inputs(512 * 512)[0].reshape(512, 512).astype(dtype))

    def launch():
        start = time.process_time()
        a @ a
        return time.process_time() - start

    return launch


def jobs():
    for case in [*cases_in(PLAIN), *cases_in(TOGETHER)]:
        yield case.name, launcher(case)[0]
    small = next(case for case in cases_in(PLAIN) if case.name == "elementwise")
    yield "one block, in large arrays", launcher(small._replace(grid=1))[0]
    for dtype in ("float32", "float16"):
        yield f"a {dtype} product", product(dtype)


ratios = []
for name, launch in jobs():
    times = {False: [], True: []}
    for precision in (False, True) * TURNS:
        get_backend().begin(check_options(precision=precision, allow="precision"))
        times[precision].append(launch())
    ratios.append(min(times[True]) / min(times[False]))
    print(f"{name:28}{1000 * min(times[False]):9.2f} ms   ratio {ratios[-1]:.2f}", flush=True)
print(f"geometric mean {geometric_mean(ratios):.2f}, largest {max(ratios):.2f}")
sys.exit(max(ratios) > TARGET)
