"""Running candidates for a reproducer, one after another, until time runs out."""

import time
from collections.abc import Sequence
from typing import Any

from gpulib.triage.runs import Runs
from gpulib.triage.words import count
from gpulib.watch.entries import Run
from gpulib.watch.script import Files, run_files

_QUIET = 5  # seconds between reports when nothing changes


class OutOfTime(Exception):
    pass


class Trials:
    def __init__(self, runs: Runs) -> None:
        self.say, self.files, self._runs = runs.say, runs.files, runs
        self._count, self._size = 0, ""
        self._said = time.monotonic()

    def run(self, files: Files, args: Sequence[str] = (), **options: Any) -> Run:
        """Run one candidate, confined to a folder of its own."""
        self._count += 1
        return run_files(
            self._runs.runner(options["backend"]), files, args, confined=True, **options
        )

    @property
    def left(self) -> float:
        return self._runs.budget.left

    def check_time(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    def limit(self, usual: float) -> float:
        """Seconds for the next trial, of what took `usual` at first. Raises if none are left."""
        self.check_time()
        if time.monotonic() > self._said + _QUIET:
            self.show(self._size)
        return max(0.1, min(3 * usual + 10, self.left))

    def show(self, size: str) -> None:
        self._size, self._said = size, time.monotonic()
        effort = f"{count(self._count, 'trial', 'trials')}, {self.left:.0f} s left"
        self.say(f"shrinking: {size}; {effort}" if size else f"shrinking: {effort}")
