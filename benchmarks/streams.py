"""What the checks of streams and views cost: `gpulib run benchmarks/streams.py`.

Each job runs in turns with and without it. A time is the least CPU time of its turns.
"""

import time
from types import SimpleNamespace

import cupy as cp
import numpy as np
import torch
import triton
import triton.language as tl

from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order
from gpulib.runtime.views import ViewSampler

TURNS = 9
SCALE = cp.RawKernel(
    """extern "C" __global__ void scale(const float* x, float* y, int step) {
        int i = (blockIdx.x * blockDim.x + threadIdx.x) * step;
        y[i] = 2 * x[i];
    }""",
    "scale",
)
GATHER = cp.RawKernel(
    """extern "C" __global__ void gather(const float* x, float* y, const int* at) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        y[i] = x[at[i]];
    }""",
    "gather",
)


@triton.jit
def softmax(x, y, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + at)
    top = tl.exp(row - tl.max(row))
    tl.store(y + at, top / tl.sum(top))


def jobs():
    x, y = cp.ones(1 << 20, "f4"), cp.ones(1 << 20, "f4")
    shuffled = cp.asarray(np.random.default_rng(0).permutation(1 << 18).astype("i4"))
    rows = torch.rand(512, 1024, device="cuda")
    out, small = torch.zeros_like(rows), x[:64]
    layers = torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)
    model, batch = torch.nn.Sequential(*layers).cuda(), rows[:256, :256]
    return {
        "A launch of 32 threads": lambda: SCALE((1,), (32,), (x, y, np.int32(1))),
        "A launch of 2^20 threads": lambda: SCALE((4096,), (256,), (x, y, np.int32(1))),
        "The same on every 4th element": lambda: SCALE((1024,), (256,), (x, y, np.int32(4))),
        "A gather of 2^18 elements": lambda: GATHER((1024,), (256,), (x, y, shuffled)),
        "Triton's softmax, 512 x 1024": lambda: softmax[(512,)](rows, out, 1024),
        "CuPy's x + x, 64 elements": lambda: small + small,
        "CuPy's x + x, 2^20 elements": lambda: x + x,
        "A step of a small PyTorch model": lambda: model(batch).sum().backward(),
    }


def show(name, least):
    print(f"{name:34} {1000 * least[False]:8.3f} ms   ratio {least[True] / least[False]:.2f}")


def seconds(job, repeats):
    started = time.thread_time()
    for _ in range(repeats):
        job()
    return (time.thread_time() - started) / repeats


torch.autograd.set_multithreading_enabled(False)  # only this thread's time is counted
torch.set_num_threads(1)
cp.cuda.Stream()
for name, job in jobs().items():
    least = {}
    for following in (False, True) * (TURNS + 1):
        order.is_following = following
        repeats = max(1, int(0.01 / least[following])) if following in least else 1
        least[following] = min(seconds(job, repeats), least.get(following, 1e9))
    show(name, least)

# Of a kernel's launches on views, a sample is held to them. These are the first 100.
order.is_following, least = False, {}
column, out = cp.ones((1 << 16, 4), "f4")[:, 0], cp.ones((1 << 16, 4), "f4")[:, 0]
for checking in (False, True) * (TURNS + 1):
    emulator()._views = ViewSampler() if checking else SimpleNamespace(takes=lambda *_: False)
    taken = seconds(lambda: SCALE((256,), (256,), (column, out, np.int32(4))), 100)
    least[checking] = min(taken, least.get(checking, 1e9))
show("Holding launches to two columns", least)
