"""A Triton softmax and product on the emulator, with every check on, beside TRITON_INTERPRET=1.

Run `python benchmarks/triton_interpreter.py`. It exits with 1 if a result is wrong, or if the
emulator takes over a third of the time. Each side runs in a process of its own, where it times
three launches after a first one that compiles. A shared machine's speed drifts, so the sides take
turns for three rounds, and a time is the least CPU time of all nine launches.
"""

import json
import os
import subprocess
import sys
import time

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x, out, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * columns + at
    values = tl.load(x + row, mask=at < columns, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(out + row, powers / tl.sum(powers, 0), mask=at < columns)


@triton.jit
def product(a, b, out, size, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, size, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * size + k[None, :])
        right = tl.load(b + k[:, None] * size + columns)
        total = tl.dot(left, right, total)
    tl.store(out + rows * size + columns, total)


def seconds(launch):
    launch()
    times = []
    for _ in range(3):
        started = time.process_time()
        launch()
        times.append(time.process_time() - started)
    return min(times)


def time_softmax(device, rows, columns):
    x = torch.randn(rows, columns, device=device)
    out, block = torch.empty_like(x), triton.next_power_of_2(columns)
    taken = seconds(lambda: softmax[(rows,)](x, out, columns, block))
    torch.testing.assert_close(out, x.softmax(1))
    return taken


def time_product(device, size, tile):
    a, b = torch.randn(2, size, size, device=device).half()
    out = torch.empty(size, size, device=device)
    taken = seconds(lambda: product[(size // tile, size // tile)](a, b, out, size, tile, 32))
    torch.testing.assert_close(out, a.float() @ b.float(), atol=1e-2, rtol=1e-3)
    return taken


def measure(device):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return {
        "softmax, 1823 × 781": time_softmax(device, 1823, 781),
        "product, 512³, tiles of 64": time_product(device, 512, 64),
        "product, 512³, tiles of 128": time_product(device, 512, 128),
    }


def side(command, **environment):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment
    run = subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True
    )
    if run.returncode:
        sys.exit(run.stderr)
    return json.loads(run.stdout)


def least(rounds):
    return {name: min(times[name] for times in rounds) for name in rounds[0]}


def main():
    their_rounds, our_rounds = [], []
    for _ in range(3):
        their_rounds.append(side([__file__, "cpu"], TRITON_INTERPRET="1"))
        our_rounds.append(side(["-m", "gpulib", "run", "--nan", __file__, "cuda"]))
    theirs, ours = least(their_rounds), least(our_rounds)
    print(f"| Kernel | Triton {triton.__version__}'s interpreter | gpulib | Ratio |")
    print("|---|---|---|---|")
    for name, taken in ours.items():
        print(f"| {name} | {theirs[name]:.2f} s | {taken:.3f} s | {taken / theirs[name]:.2f} |")
    return int(any(3 * taken > theirs[name] for name, taken in ours.items()))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
    else:
        sys.exit(main())
