"""Running candidates for a reproducer, one after another, until time runs out."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gpulib.triage.finding import Say
from gpulib.triage.notes import count
from gpulib.triage.script import Files, run_files
from gpulib.triage.watch import confinement
from gpulib.triage.watch.run import Run
from gpulib.triage.watch.runner import Runner

_QUIET = 5  # seconds between reports when nothing changes


class OutOfTime(Exception):
    pass


class Trials:
    def __init__(self, budget: float, say: Say) -> None:
        self.say = say
        self._count, self._size = 0, ""
        self._said = time.monotonic()
        self._deadline = self._said + budget
        self._runner: Runner | None = None
        self._cleanup = ExitStack()

    def run(self, files: Files, args: Sequence[str] = (), **options: Any) -> Run:
        """Run one candidate, confined to a folder of its own."""
        if not self._runner:
            scratch = tempfile.TemporaryDirectory(prefix="gpulib-", ignore_cleanup_errors=True)
            environment = confinement.redirected(Path(self._cleanup.enter_context(scratch)))
            self._runner = self._cleanup.enter_context(Runner(environment=environment))
        self._count += 1
        return run_files(self._runner, files, args, confined=True, **options)

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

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
        effort = f"{count(self._count, 'trial', 'trials')}, {max(0, self.left):.0f} s left"
        self.say(f"shrinking: {size}; {effort}" if size else f"shrinking: {effort}")

    def close(self) -> None:
        if self._runner:
            self._runner.kill()
        self._cleanup.close()
