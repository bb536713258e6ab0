"""Running candidates for a reproducer, one after another, until time runs out."""

import time
from typing import Any

from gpulib.triage.runs import Runs
from gpulib.triage.words import count
from gpulib.watch.entries import Run
from gpulib.watch.options import RunOptions
from gpulib.watch.script import Files, run_files

_QUIET = 5  # seconds between reports when nothing changes
_CARRIED_OVER = ("backend", "guard", "blocking", "checks", "preload")


class OutOfTime(Exception):
    pass


class Trials:
    def __init__(self, runs: Runs) -> None:
        self.say, self.files, self._runs = runs.say, runs.files, runs
        self._count, self._size = 0, ""
        self._said = time.monotonic()

    def run(self, files: Files, how: RunOptions, timeout: float, **more: Any) -> Run:
        """Run one candidate, confined to a folder of its own. `more` is for `run_files`."""
        self._count += 1
        options = {"args": (), **more} | {name: getattr(how, name) for name in _CARRIED_OVER}
        runner = self._runs.runner(how.backend)
        return run_files(runner, files, confined=True, timeout=timeout, **options)

    def run_in_budget(self, files: Files, how: RunOptions, usual: float, **more: Any) -> Run:
        """The same, unless the budget ends first. The whole took `usual` seconds."""
        budget = self._runs.budget
        if time.monotonic() > self._said + _QUIET:
            self.show(self._size)
        if budget.left > 0:
            run = self.run(files, how, max(0.1, min(3 * usual + 10, budget.left)), **more)
            if budget.left > 0:  # a run that was cut short says nothing about the fault
                return run
        raise OutOfTime

    def show(self, size: str) -> None:
        self._size, self._said = size, time.monotonic()
        effort = f"{count(self._count, 'trial', 'trials')}, {self._runs.budget.left:.0f} s left"
        self.say(f"shrinking: {size}; {effort}" if size else f"shrinking: {effort}")
