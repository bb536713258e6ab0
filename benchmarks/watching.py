"""What `gpulib triage` costs: its first run's time and memory, and its shrinking. Needs a GPU.

python benchmarks/watching.py [slowdown] [memory] [shrinking]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIAGE = [sys.executable, "-m", "gpulib", "triage"]

# Each program measures itself into result.json, and a copy that triage runs leaves at once.
START = """
import json, os, statistics, sys, time
if os.getcwd() != os.environ["HERE"]:
    sys.exit()
import cupy
"""
DENSE_STEP = """
rng = cupy.random.default_rng(0)
x, *weights = (rng.standard_normal((n, 128), "f4") / 11 for n in (65536, 128, 128, 128))
bias = rng.standard_normal(128, "f4")

# The first run records the launches of the user's own kernels, so those have a row of their own.
add_tanh = cupy.RawKernel(
    '''extern "C" __global__ void add_tanh(float* y, const float* bias) {
        float* row = y + blockIdx.x * 128;
        row[threadIdx.x] = tanhf(row[threadIdx.x] + bias[threadIdx.x]);
    }''',
    "add_tanh",
)

def batch(steps):
    start = time.perf_counter()
    for _ in range(steps):
        y = x
        for weight in weights:
            if OWN_KERNEL:
                y = y @ weight
                add_tanh((len(y),), (128,), (y, bias))
            else:
                y = cupy.tanh(y @ weight + bias)
        y[0, 0].get()
    return (time.perf_counter() - start) / steps

batch(3)
steps = max(3, int(0.05 / batch(3)))
json.dump(statistics.median(batch(steps) for _ in range(9)), open("result.json", "w"))
"""
LAUNCHES = """
import psutil
bump = cupy.RawKernel('extern "C" __global__ void bump(int* x) { *x += 1; }', "bump")
x, sizes = cupy.zeros(1, "i4"), []
for tenth in range(10):
    for _ in range(100_000):
        bump((1,), (1,), (x,))
    sizes.append(psutil.Process().memory_info().rss / 2**20)
assert x.get()[0] == 1_000_000
json.dump(sizes, open("result.json", "w"))
"""


def measured(program, command, **environment):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(START + program)
        options = {
            "cwd": folder,
            "env": os.environ | environment | {"HERE": folder},
            "capture_output": True,
        }
        subprocess.run([*command, "program.py"], check=True, **options)
        return json.loads(Path(folder, "result.json").read_text())


def slowdown():
    return all([slowdown_of(own_kernel) for own_kernel in (False, True)])


def slowdown_of(own_kernel):
    program = f"OWN_KERNEL = {own_kernel}\n{DENSE_STEP}"
    # The host's speed wanders from one process to the next, so these two take turns.
    turns = [(measured(program, [sys.executable]), measured(program, TRIAGE)) for _ in range(3)]
    times = {
        "as it is": min(plain for plain, _ in turns),
        "gpulib triage": min(watched for _, watched in turns),
        "CUDA_LAUNCH_BLOCKING=1": measured(program, [sys.executable], CUDA_LAUNCH_BLOCKING="1"),
        "compute-sanitizer": measured(program, ["compute-sanitizer", sys.executable]),
    }
    how = "with a RawKernel in each" if own_kernel else "of CuPy's operations"
    print(f"three Dense layers {how}, on 65536×128, and a read of the result (target: 1.10 ×)")
    for name, seconds in times.items():
        print(f"  {name:24} {seconds * 1e6:9.0f} µs  {seconds / times['as it is']:6.2f} ×")
    return times["gpulib triage"] <= 1.1 * times["as it is"]


def memory():
    sizes = measured(LAUNCHES, TRIAGE)
    print(f"memory: {sizes[0]:.1f} MiB after 100,000 launches, and {sizes[-1]:.1f} after a million")
    return sizes[-1] <= sizes[0] + 1


def shrinking():
    script, start = Path(__file__).with_name("failing_training.py"), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*TRIAGE, script, "--out", folder], capture_output=True, text=True)
        seconds = time.monotonic() - start
        assert done.returncode == 1, done.stderr
        cells = json.loads(Path(folder, "repro.ipynb").read_text())["cells"]
    code = [line.rstrip() for c in cells if c["cell_type"] == "code" for line in c["source"]]
    code, before = list(filter(None, code)), len(script.read_text().splitlines())
    print(done.stderr, *code, sep="\n", file=sys.stderr)
    print(f"shrinking: {before} lines to {len(code)}, in {seconds:.0f} s (target: 120 s)")
    return seconds <= 120


if __name__ == "__main__":
    parts = {part.__name__: part for part in (slowdown, memory, shrinking)}
    sys.exit(not all([parts[name]() for name in sys.argv[1:] or parts]))
