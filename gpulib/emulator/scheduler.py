"""Runs a launch's blocks, a batch at a time.

A batch normally runs to its end before the next one starts. One whose threads keep going round a
loop may be waiting for other blocks, so it is paused, and further batches start beside it, as long
as a GPU would have room for them. Paused batches then take turns.
"""

from collections import deque
from collections.abc import Callable
from math import prod

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.instructions.control import MAX_DEPTH
from gpulib.emulator.run import KernelRun

Progress = Callable[[int, int], None]  # told how many blocks have ended, and of how many


def run_blocks(run: KernelRun, progress: Progress | None = None) -> None:
    total, per_batch = len(run.blocks), _blocks_per_batch(run)
    started = ended = living = 0  # blocks; `living` counts those in paused batches
    paused: deque[tuple[Batch, int]] = deque()
    run.observers.start_launch(run)
    while started < total or paused:
        count = min(per_batch, total - started)
        if paused or run.kernel.polls:
            count = min(count, run.room - living)
        if count > 0:
            numbers = np.array(run.blocks[started : started + count], np.int32)
            batch = run.batch = Batch(run, numbers, started)
            started += count
            run.observers.start_batch(batch)
        else:
            if started < prod(run.grid):
                run.observers.no_room([batch for batch, _ in paused], total - started)
            batch, its_living = paused.popleft()
            run.batch, living = batch, living - its_living
        if batch.schedule(may_pause=len(batch.blocks) < prod(run.grid)):
            run.observers.end_batch(batch)
            batch.close()
            ended += len(batch.blocks)
            if progress:
                progress(ended, total)
        else:
            its_living = batch.living_blocks()
            paused.append((batch, its_living))
            living += its_living
    run.observers.end_launch(run)


def _blocks_per_batch(run: KernelRun) -> int:
    """Enough to hide the cost of a NumPy call, and few enough for the registers to stay cached."""
    kernel, threads = run.kernel, prod(run.block)
    if kernel.retries:  # each round of a contended loop lets one thread through, and costs all
        lanes = 2048
    elif kernel.registers < 48:
        lanes = 32768
    else:
        lanes = 16384 if kernel.registers < 96 else 8192
    stack = kernel.local * (MAX_DEPTH if kernel.recurses else 1)
    on_chip = 8 * (kernel.static_shared + run.dynamic_shared) + threads * stack
    return max(1, min(lanes // threads, (32 << 20) // (on_chip + 1)))
