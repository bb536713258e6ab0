"""Trying smaller reproducers, several at once, until time runs out."""

import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

from gpulib.triage.investigation import Say
from gpulib.triage.watch.runs import Runner

T = TypeVar("T")
R = TypeVar("R")
_MOST_LANES = 8
_QUIET = 5  # seconds between reports when nothing changes


class OutOfTime(Exception):
    pass


class Trials:
    def __init__(self, runner: Runner, budget: float, say: Say) -> None:
        self.runner, self.budget, self.say = runner, budget, say
        self.lanes, self.count, self.size = 1, 0, ""
        self._runners, self._pool = [runner], ThreadPoolExecutor(_MOST_LANES)
        self._began = self._said = time.monotonic()

    def start(self) -> None:
        """The budget counts from now."""
        self._began = time.monotonic()

    def widen(self, holds: Callable[[Runner], bool]) -> None:
        """Use a lane for every two cores, if the fault still shows with them all running."""
        self.lanes = max(1, min(len(os.sched_getaffinity(0)) // 2, _MOST_LANES))
        self._runners += [Runner() for _ in range(self.lanes - len(self._runners))]
        if self.lanes > 1 and not all(self.each(lambda r, _: holds(r), range(self.lanes))):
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

    def each(self, test: Callable[[Runner, T], R], candidates: Iterable[T]) -> list[R]:
        self.check_time()
        idle: SimpleQueue[Runner] = SimpleQueue()
        for runner in self._runners[: self.lanes]:
            idle.put(runner)

        def run(candidate: T) -> R:
            runner = idle.get()
            try:
                return test(runner, candidate)
            finally:
                idle.put(runner)

        results = list(self._pool.map(run, candidates))
        self.count += len(results)
        if time.monotonic() > self._said + _QUIET:
            self.show(self.size)
        return results

    def first(self, test: Callable[[Runner, T], R], candidates: Iterable[T]) -> R | None:
        """The first true result of `test`."""
        waiting = iter(candidates)
        while batch := list(islice(waiting, self.lanes)):
            if found := next(filter(None, self.each(test, batch)), None):
                return found
        return None

    def show(self, size: str) -> None:
        self.size, self._said = size, time.monotonic()
        spent = f"{self.budget - self.left:.0f} s of {self.budget:g}"
        self.say(f"shrinking: {size}; {self.count} trials, {spent}")

    def __enter__(self) -> "Trials":
        return self

    def __exit__(self, *_: object) -> None:
        for runner in self._runners:
            runner.kill()
        self._pool.shutdown(cancel_futures=True)
        for runner in self._runners:
            runner.__exit__()
