"""The emulator with its default checks: beside ThreadSanitizer, and as its launches grow.

    python benchmarks/emulator.py
    python benchmarks/emulator.py --older ../older    # also beside another checkout of gpulib

It needs g++, and exits with 1 if a result is wrong or a target is missed. Times are CPU seconds of
the whole process, the least of several launches, with compilation left out.
"""

import argparse
import os
import pickle
import random
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple
from unittest import mock

os.environ["GPULIB_BACKEND"] = "cpu"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, which would count as CPU time

import numpy as np

import gpulib

HERE = Path(__file__).parent
PLAIN, TOGETHER = HERE / "emulator_plain.cu", HERE / "emulator_together.cu"
ELEMENTS, TURNS = 1 << 21, 5
SIZES = (1_024_000, 3_072_000, 10_240_000)  # threads
TINY_KERNELS = -1  # in place of a case's number

# The targets.
OF_SANITIZER, WORST_OF_SANITIZER = 0.5, 2  # the geometric mean of the ratios, and the largest
OF_OLDER, WORST_OF_OLDER = 0.25, 1  # for the kernels whose threads work together
DRIFT, GROWTH = 1.5, 1.25  # of a thread's time and memory, from the smallest size to the largest

# g++ runs a kernel as a loop over its threads.
SANITIZED = """
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <vector>
#define __global__
static struct { unsigned x; } threadIdx, blockIdx, blockDim;
static void atomicAdd(float* sum, float term) {
  float next, old;
  __atomic_load(sum, &old, __ATOMIC_RELAXED);
  do next = old + term;
  while (!__atomic_compare_exchange(sum, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}
#include "%(source)s"

template <auto kernel>
void measure(unsigned grid, unsigned block, int n, const float* x, const int* picks) {
  std::vector<float> out(%(elements)d);
  double least = INFINITY;
  for (int turn = 0; turn < %(turns)d; turn++) {
    clock_t start = clock();
    blockDim.x = block;
    for (unsigned b = 0; b < grid; b++)
      for (unsigned t = 0; t < block; t++) {
        blockIdx.x = b, threadIdx.x = t;
        kernel(x, picks, out.data(), n);
      }
    least = fmin(least, double(clock() - start) / CLOCKS_PER_SEC);
    if (!turn) fwrite(out.data(), 4, out.size(), stdout);
  }
  fwrite(&least, 8, 1, stdout);
}

int main(int, char** arguments) {
  std::vector<float> x(%(elements)d);
  std::vector<int> picks(%(elements)d);
  if (!fread(x.data(), 4, x.size(), stdin)) return 1;
  if (!fread(picks.data(), 4, picks.size(), stdin)) return 1;
  switch (atoi(arguments[1])) { %(cases)s }
}
"""


class Case(NamedTuple):
    name: str
    group: str
    grid: int
    block: int
    n: int
    path: Path


class Timed(NamedTuple):
    seconds: float
    out: np.ndarray


def cases_in(path):
    found = re.findall(r"^// launch(.*)\nKERNEL\((\w+)", path.read_text("utf-8"), re.M)
    return [Case(name, *eval(launch), path) for launch, name in found]


def inputs(count=ELEMENTS):
    draw = np.random.default_rng(0)
    return draw.random(count, np.float32), draw.integers(0, 1 << 20, count).astype(np.int32)


def launcher(case, count=ELEMENTS):
    """A function that launches a kernel, and its output."""
    kernel = gpulib.Kernel(case.path.read_text("utf-8"), case.name)
    args = [*map(gpulib.asarray, (*inputs(count), np.zeros(count, np.float32)))]

    def launch():
        start = time.process_time()
        kernel(case.grid, case.block, (*args, case.n))
        gpulib.synchronize()
        return time.process_time() - start

    return launch, args[-1]


def emulated(case):
    launch, out = launcher(case)
    launch()
    first = out.get()
    return Timed(min(launch() for _ in range(TURNS)), first)


def compare(cases, peer, name, mean, worst):
    """`peer` takes a case's number. The two take turns, so that a busy machine slows both alike."""
    print(f"{'':40}{name:>16}{'gpulib':>12}{'ratio':>8}")
    ratios = []
    for number, case in enumerate(cases):
        theirs, ours = peer(number), emulated(case)
        # Where the GPU's compiler fuses a product and a sum, a chaotic result may part ways.
        agrees = np.isclose(ours.out, theirs.out, rtol=1e-4, atol=1e-5)
        assert np.count_nonzero(~agrees) <= 0.005 * case.grid * case.block, case.name
        ratios.append(ours.seconds / theirs.seconds)
        times = f"{theirs.seconds * 1e3:13.1f} ms{ours.seconds * 1e3:9.1f} ms"
        print(f"{case.group:15}{case.name:25}{times}{ratios[-1]:8.2f}", flush=True)
    print(f"{'geometric mean':68}{geometric_mean(ratios):8.2f}")
    return geometric_mean(ratios) <= mean and max(ratios) <= worst


def beside_sanitizer():
    cases = cases_in(PLAIN)
    calls = "".join(
        f"case {number}: measure<{name}>({grid}, {block}, {n}, x.data(), picks.data()); break;"
        for number, (name, _, grid, block, n, _) in enumerate(cases)
    )
    fields = {"source": PLAIN.resolve(), "elements": ELEMENTS, "turns": TURNS, "cases": calls}
    with tempfile.TemporaryDirectory() as folder:
        program, flags = f"{folder}/sanitized", ["-O2", "-std=c++17", "-fsanitize=thread"]
        source = (SANITIZED % fields).encode()
        subprocess.run(["g++", *flags, "-x", "c++", "-", "-o", program], input=source, check=True)

        def sanitized(number):
            data = b"".join(array.tobytes() for array in inputs())
            command = [program, str(number)]
            answer = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
            return Timed(np.frombuffer(answer[-8:])[0], np.frombuffer(answer[:-8], np.float32))

        return compare(cases, sanitized, "ThreadSanitizer", OF_SANITIZER, WORST_OF_SANITIZER)


def served(checkout, number, **variables):
    """A measurement by another process, with the gpulib of a checkout."""
    command = [sys.executable, "-B", __file__, "--older", checkout, "--serve", str(number)]
    environment = os.environ | {"PYTHONPATH": str(checkout)} | variables
    answer = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return Timed(*pickle.loads(answer.stdout))


def beside_older(checkout):
    older = partial(served, checkout)
    return compare(cases_in(TOGETHER), older, "older", OF_OLDER, WORST_OF_OLDER)


def serve(checkout, number):
    if not Path(gpulib.__file__).is_relative_to(checkout):
        sys.exit(f"gpulib was imported from {gpulib.__file__}, and not from {checkout}.")
    timed = tiny_kernels() if number == TINY_KERNELS else emulated(cases_in(TOGETHER)[number])
    pickle.dump(tuple(timed), sys.stdout.buffer)


def tiny_kernels():
    """The CPU time of 300 kernels that are each launched once, with that of child processes."""
    draw, start = random.Random(1), sum(os.times()[:4])
    terms = ["(%s + x[n - 1 - i])", "(%s * 3)", "(%s / (x[i] + 1))", "(%s > 2 ? x[1] : 1)"]
    terms += ["T(sqrtf(%s))", "T(expf(-%s))", "T(fmaxf(%s, x[0]))", "__shfl_xor_sync(~0u, %s, 1)"]
    types = {"float": "f4", "double": "f8", "int": "i4", "long long": "i8", "short": "i2"}
    for number in range(300):
        name, value = draw.choice(list(types)), "x[i]"
        for _ in range(3):
            value = draw.choice(terms) % value
        source = f"""typedef {name} T;
        __global__ void k(const T* x, T* y, int n) {{
            int i = threadIdx.x;
            y[i] = {value} + {number};
        }}"""
        x, y = gpulib.asarray(np.arange(64, dtype=types[name])), gpulib.empty(64, types[name])
        gpulib.Kernel(source, "k")(1, 64, (x, y, 64))
    return Timed(sum(os.times()[:4]) - start, y.get())


def from_cold_cache(checkout):
    def measure(package):
        with tempfile.TemporaryDirectory() as cache:
            return served(package, TINY_KERNELS, GPULIB_CACHE=cache).seconds

    with ThreadPoolExecutor() as pool:  # side by side, so that a busy machine slows both alike
        seconds = list(pool.map(measure, (checkout, HERE.resolve().parent)))
    print("300 tiny kernels, from a cold cache: {:.1f} s older, {:.1f} s gpulib".format(*seconds))
    return seconds[1] <= seconds[0]


def peak_bytes(launch):
    """Beyond its arrays. Nearly all that grows with the launch is shadow memory."""
    tracemalloc.start()  # it sees NumPy's memory, and none that is mapped directly
    with mock.patch(
        "gpulib.emulator.checks.races.shadow.untouched", lambda n, *_: np.zeros(n, int)
    ):
        launch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def scaling():
    met, cases = True, {case.name: case for case in [*cases_in(PLAIN), *cases_in(TOGETHER)]}
    print(f"{'':20}{'threads':>10}{'ns a thread':>13}{'working memory':>16}")
    for name in ("gather", "in_place", "histogram", "tree_sums"):
        costs, peaks = [], []
        for threads in SIZES:
            launch, _ = launcher(cases[name]._replace(grid=threads // 256), max(threads, ELEMENTS))
            cost, peak = min(launch() for _ in range(TURNS)), peak_bytes(launch)
            costs.append(cost / threads)
            peaks.append(peak / threads)
            print(f"{name:20}{threads:10,}{costs[-1] * 1e9:13.0f}{peak / 2**20:12.1f} MiB")
        met &= costs[-1] <= DRIFT * costs[0] and peaks[-1] <= GROWTH * peaks[0]
    return met


def touch_bytes(count):
    kernel = gpulib.Kernel("__global__ void touch(char* x) { x[0] = threadIdx.x; }", "touch")
    kernel(1, 64, (gpulib.empty(count, "int8"),))
    gpulib.synchronize()


def shadow_limit():
    """A race is found at the limit of 2 GiB. With a larger array, the launch says why not."""
    count = 2**31 // 16  # a cell that several threads write takes 16 bytes
    within, past = gpulib.isolate(touch_bytes, count), gpulib.isolate(touch_bytes, count + 256)
    print(f"{count:,} bytes: {within.fault and within.fault.headline}\n256 more: {past}")
    found = within.fault is not None and within.fault.kind == "race"
    warned = any("not checked for races" in warning.message for warning in past.warnings)
    return found and warned and "race" not in past.checks


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--older", type=Path, help="a checkout of gpulib at 76bb4b7")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    parts = {"ThreadSanitizer": beside_sanitizer, "scaling": scaling, "the limit": shadow_limit}
    if options.older:
        checkout = options.older.resolve()
        if not (checkout / "gpulib" / "__init__.py").is_file():
            parser.error(f"{checkout} is not a checkout of gpulib.")
        if options.serve is not None:
            return serve(checkout, options.serve)
        parts["the older gpulib"] = lambda: beside_older(checkout)
        parts["a cold cache"] = lambda: from_cold_cache(checkout)
    missed = []
    for name, part in parts.items():
        if not part():
            missed.append(name)
        print(flush=True)
    print(f"Targets missed: {', '.join(missed)}." if missed else "All targets met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
