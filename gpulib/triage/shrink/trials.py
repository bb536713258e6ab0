"""Running candidates for a reproducer, several at once, until time runs out."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from gpulib.triage.finding import Say
from gpulib.triage.notes import count
from gpulib.triage.script import Files, run_files
from gpulib.triage.watch import confinement
from gpulib.triage.watch.run import Run
from gpulib.triage.watch.runner import Runner

Candidate = TypeVar("Candidate")
Returned = TypeVar("Returned")
_MOST_LANES = 8
_QUIET = 5  # seconds between reports when nothing changes


class OutOfTime(Exception):
    pass


class Trials:
    """A *lane* is a child process that runs one candidate after another."""

    def __init__(self, budget: float, say: Say) -> None:
        self.budget, self.say = budget, say
        self.lanes = 1
        self._count, self._size = 0, ""
        self._began = self._said = time.monotonic()
        self._pool = ThreadPoolExecutor(_MOST_LANES)
        self._runners: list[Runner] = []
        self._idle: SimpleQueue[Runner] = SimpleQueue()
        self._cleanup = ExitStack()
        self._environment: dict[str, str] = {}

    def run(self, files: Files, args: Sequence[str] = (), **options: Any) -> Run:
        """Run one candidate, confined to a folder of its own."""
        self._add_runners()
        runner = self._idle.get()
        try:
            return run_files(runner, files, args, confined=True, **options)
        finally:
            self._idle.put(runner)

    def widen(self, holds: Callable[[], bool]) -> None:
        """Use a lane for every two cores, if the fault still shows with them all running."""
        self.check_time()
        self.lanes = max(1, min(len(os.sched_getaffinity(0)) // 2, _MOST_LANES))
        self._add_runners()
        if self.lanes > 1 and not all(self.each(lambda _: holds(), range(self.lanes))):
            self.lanes = 1

    @property
    def left(self) -> float:
        return self._began + self.budget - time.monotonic()

    def check_time(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    def limit(self, usual: float) -> float:
        """Seconds for one trial of what took `usual` seconds at first."""
        return max(0.1, min(3 * usual + 10, self.left))

    def each(
        self, test: Callable[[Candidate], Returned], candidates: Iterable[Candidate]
    ) -> list[Returned]:
        results: list[Returned] = []
        waiting = iter(candidates)
        while batch := list(islice(waiting, self.lanes)):
            self.check_time()
            results += self._pool.map(test, batch)
            self._count += len(batch)
            if time.monotonic() > self._said + _QUIET:
                self.show(self._size)
        return results

    def first(
        self, test: Callable[[Candidate], Returned], candidates: Iterable[Candidate]
    ) -> Returned | None:
        """The first true result of `test`."""
        waiting = iter(candidates)
        while batch := list(islice(waiting, self.lanes)):
            if found := next(filter(None, self.each(test, batch)), None):
                return found
        return None

    def show(self, size: str) -> None:
        self._size, self._said = size, time.monotonic()
        effort = f"{count(self._count, 'trial', 'trials')}, {max(0, self.left):.0f} s left"
        self.say(f"shrinking: {size}; {effort}" if size else f"shrinking: {effort}")

    def close(self) -> None:
        for runner in self._runners:
            runner.kill()
        self._pool.shutdown(cancel_futures=True)
        self._cleanup.close()

    def _add_runners(self) -> None:
        if not self._environment:
            scratch = tempfile.TemporaryDirectory(prefix="gpulib-", ignore_cleanup_errors=True)
            self._environment = confinement.redirected(Path(self._cleanup.enter_context(scratch)))
        while len(self._runners) < self.lanes:
            runner = self._cleanup.enter_context(Runner(environment=self._environment))
            self._runners.append(runner)
            self._idle.put(runner)
