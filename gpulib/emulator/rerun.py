"""Runs a launch again, in another build, without changing memory or printing anything."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from gpulib.emulator.memory import Heap
from gpulib.emulator.module import PtxModule
from gpulib.emulator.observer import Check, Observer
from gpulib.emulator.rewind import Rewind
from gpulib.emulator.run import KernelRun, WarningKey
from gpulib.emulator.scheduler import execute
from gpulib.faults import Fault


class RerunTooSlow(Exception):
    """A debug build is many times slower, and a faulty one may loop where the other did not."""


class _Deadline(Observer):
    def __init__(self, seconds: float) -> None:
        self.end = time.thread_time() + seconds

    def start_launch(self, run: KernelRun) -> None:
        self.tick(run)

    def tick(self, run: KernelRun) -> None:
        if time.thread_time() > self.end:
            raise RerunTooSlow


def run_again(
    rewind: Rewind,
    build: PtxModule,
    observers: Sequence[Observer],
    blocks: Collection[int] | None,
    seconds: float,
    checks: Sequence[type[Check]] | None = None,
    stop_at: WarningKey | None = None,
    order: int | None = None,
) -> Fault | None:
    """Run `blocks`, or all, of the launch that `rewind` saw. It may raise RerunTooSlow.

    It has the checks that any launch has, and the order that it had, unless others are given.
    """
    run, tidy = rewind.run, Rewind(is_limited=False)
    assert run is not None and rewind.is_complete
    again = replace(
        run,
        module=build,
        kernel=build.kernel(run.kernel.program.function.name),
        blocks=range(prod(run.grid)) if blocks is None else sorted(set(blocks)),
        quiet=True,
        stop_at=stop_at,
        options=run.options if order is None else replace(run.options, order=order),
        checks=run.checks if checks is None else checks,
    )
    with rewind.rewound(), _without_new_allocations(build.heap):
        try:
            return execute(again, [tidy, _Deadline(seconds), *observers]).fault
        finally:
            tidy.swap()


@contextmanager
def _without_new_allocations(heap: Heap) -> Iterator[None]:
    """Take back what a kernel gets from `malloc`."""
    before = set(heap.from_malloc)
    try:
        yield
    finally:
        for address in heap.from_malloc.keys() - before:
            heap.malloc_total -= heap.from_malloc.pop(address)
            heap.free(address)
