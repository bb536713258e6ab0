"""Replaying launches that were captured on a GPU, on the emulator, with all its checks.

The emulator is far slower than a GPU. So each launch first runs on a few of its blocks, those at
the edges of the grid among them. Time that is left goes to more blocks.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

import numpy as np

from gpulib.capture.launch import CapturedLaunch, KernelCode
from gpulib.capture.placing import Placed
from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import CheckOptions, Dim3, Fault, Line, Outcome
from gpulib.isolation.isolate import isolate
from gpulib.runtime.backend import get_backend
from gpulib.runtime.compiler import compile_source
from gpulib.runtime.launch import start
from gpulib.runtime.loading import for_debugging

OVERTIME = 20  # seconds past the budget, for the first launch from each line

_FIRST_THREADS = 8192  # about as many as a first replay runs
_MOST_BYTES = 2 << 30
_GROWTH = 8  # from one round of replays to the next
_LEAST_SECONDS = 15  # for a first replay, which compiles, even when the budget is spent


@dataclass(frozen=True, eq=False)
class Sample:
    """A captured launch of one of the user's kernels, and its place in the program."""

    code: KernelCode
    launch: CapturedLaunch
    stack: tuple[Line, ...]  # the user's calls at the launch
    step: int  # how many launches its line had made of its kernel, itself included


@dataclass
class Replays:
    """What the emulator made of some samples."""

    fault: Fault | None = None
    sample: Sample | None = None  # the one that has that fault
    blocks: dict[Sample, int] = field(default_factory=dict)  # how many ran without a fault
    skipped: dict[str, str] = field(default_factory=dict)  # by kernel, why it gave no verdict
    warnings: list[Fault] = field(default_factory=list)


def replay_samples(
    samples: list[Sample], checks: CheckOptions, seconds: float, finished_on_gpu: bool = True
) -> Replays:
    """In the order given, up to the first fault. A line's first launch may run past the time."""
    _compile_whole_files(samples)
    replays, deadline = Replays(), time.monotonic() + seconds
    # Each sample that has blocks left to run, and the seconds that its next round should take.
    waiting = dict.fromkeys(samples, 0.0)
    threads = _FIRST_THREADS
    while waiting:
        this_round, waiting = waiting, {}
        for sample, expected in this_round.items():
            began = time.monotonic()
            left = deadline - began
            if threads == _FIRST_THREADS and (sample.step == 1 or sample is samples[-1]):
                left = max(left, min(_LEAST_SECONDS, left + OVERTIME))
            if left <= expected or sample.code.name in replays.skipped:
                continue
            blocks = chosen_blocks(sample.launch.grid, max(2, threads // prod(sample.launch.block)))
            _replay(sample, blocks, checks, left, finished_on_gpu, replays)
            if replays.fault:
                return replays
            if blocks and replays.blocks.get(sample) == len(blocks):
                # Part of a round is a fixed cost, so the time grows less than the blocks do.
                waiting[sample] = (time.monotonic() - began) * _GROWTH / 2
        threads *= _GROWTH
    return replays


def _compile_whole_files(samples: list[Sample]) -> None:
    """Into the cache, with the debug build. PyTorch's headers take longer than a replay may."""
    sources = {each.code.source for each in samples if each.code.source.compiler == "nvcc"}
    with ThreadPoolExecutor() as pool:
        for source in (*sources, *map(for_debugging, sources)):
            pool.submit(compile_source, source, chosen_gpu().arch)  # a replay reports errors


def chosen_blocks(grid: Dim3, count: int) -> list[int] | None:
    """The numbers of about `count` blocks, or None for all of them.

    Most bugs show at a corner of the grid, or between two neighbours. So it takes the corners, and
    pairs spread evenly from the first block to the last: 8 of 100 are 0 1, 33 34, 65 66 and 98 99.
    """
    total = prod(grid)
    if total <= count:
        return None
    width, height, _ = grid
    ends = [(0, size - 1) for size in grid]
    corners = {x + width * (y + height * z) for x, y, z in product(*ends)}
    starts = np.linspace(0, total - 2, max(2, -(-count // 2))).round().astype(int).tolist()
    return sorted({*corners, *starts, *(first + 1 for first in starts)})


def _replay(
    sample: Sample,
    blocks: list[int] | None,
    checks: CheckOptions,
    seconds: float,
    finished_on_gpu: bool,
    replays: Replays,
) -> None:
    def at_its_line(fault: Fault) -> Fault:
        line = sample.stack[-1] if sample.stack else None
        return replace(fault, python_line=line, surfaced_at=None, python_stack=sample.stack or None)

    name, deadline = sample.code.name, time.monotonic() + seconds
    outcome = _isolated(sample, blocks, checks, seconds)
    if blocks and outcome.fault and _may_need_other_blocks(outcome.fault):
        left = max(deadline - time.monotonic(), _LEAST_SECONDS)
        blocks, outcome = None, _isolated(sample, None, checks, left)
    known = {(warning.kind, warning.cuda_line) for warning in replays.warnings}
    for warning in outcome.warnings:
        if warning.kernel and (warning.kind, warning.cuda_line) not in known:
            replays.warnings.append(at_its_line(warning))
    fault = outcome.fault
    if fault is None:
        replays.blocks[sample] = len(blocks) if blocks else prod(sample.launch.grid)
    elif fault.kind == "timeout":
        if sample not in replays.blocks:
            replays.skipped[name] = "the emulator did not finish it in time"
    elif not fault.kernel:
        replays.skipped[name] = fault.message.partition("\n")[0]
    elif finished_on_gpu and _is_outside_capture(fault) and sample.launch.has_loose_pointers:
        replays.skipped[name] = "it reaches memory that the capture does not hold"
    else:
        replays.fault, replays.sample = at_its_line(fault), sample


def _may_need_other_blocks(fault: Fault) -> bool:
    """A block may wait for, or read from, another one that was left out."""
    return fault.kind in ("deadlock", "uninitialized_read") or fault.error == "EmulatorRefusal"


def _is_outside_capture(fault: Fault) -> bool:
    """The address lies near nothing that the emulator knows, and yet the GPU found memory there."""
    return fault.kind == "illegal_address" and fault.access is None


def _isolated(
    sample: Sample, blocks: list[int] | None, checks: CheckOptions, seconds: float
) -> Outcome:
    """In a worker, so that a launch that is too slow can be stopped."""
    if sum(region.size for region in sample.launch.regions) > _MOST_BYTES:
        problem = f"its arrays hold more than {_MOST_BYTES >> 30} GiB"
        return Outcome(None, Fault("exception", problem), "cpu")
    options = {
        "nan": checks.nan,
        "precision": checks.precision,
        "allow": checks.allow,
        "order": checks.order,
        "backend": "cpu",
        "timeout": seconds,
    }
    return isolate(_launch_again, sample.code, sample.launch, blocks, **options)  # type: ignore[arg-type]


def _launch_again(code: KernelCode, captured: CapturedLaunch, blocks: list[int] | None) -> None:
    placed = Placed(code, captured, get_backend())
    start(replace(placed.launch, blocks=blocks))
    get_backend().synchronize()
