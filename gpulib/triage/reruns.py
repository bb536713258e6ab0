"""Running a program several times in the user's folder, and leaving that as plain runs would."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpulib.triage.backup import Backup
from gpulib.triage.budget import Budget
from gpulib.triage.finding import Say
from gpulib.triage.watch.leftovers import changed_by_first_run
from gpulib.triage.watch.run import Run, RunOptions, is_kernels
from gpulib.triage.watch.runner import Runner
from gpulib.triage.watch.stdin import InputRecorder


class Reruns:
    """The first run is a plain one, and the later ones get the input that it read."""

    def __init__(self, options: RunOptions, budget: Budget, say: Say) -> None:
        self.plain, self.budget, self.say = options, budget, say
        self._plain_seconds = 0.0
        self.input = InputRecorder()
        self._runner = Runner(stdin=self.input.descriptor)
        self._first: Run | None = None
        self._changed: set[Path] = set()
        self._is_disturbed = False

    def first(self, **changes: Any) -> Run:
        began = time.monotonic()
        run = self._first = self._runner.run(replace(self.plain, echo=True, **changes))
        self._plain_seconds = time.monotonic() - began
        self.budget.excuse(self._plain_seconds)
        if run.problem and not is_kernels(run.fault):
            raise run.problem
        program = replace(self.plain.program, stdin=self.input.recorded())
        self.plain = replace(self.plain, program=program, preload=run.libraries)
        self._changed = changed_by_first_run(program, run)
        return run

    def again(self, options: RunOptions, **changes: Any) -> Run:
        """What a run writes is undone if it is interrupted, or if `options` made it fail anew."""
        with Backup(self._changed) as backup:
            try:
                run = self._run(options, **changes)
            except KeyboardInterrupt:
                backup.put_back()
                raise
            if self._is_disturbed and run.fault:
                backup.put_back()
        return run

    def without_marks(self) -> Run:
        """A run with no launch marks. If it fails, that is from then on what a plain run does."""
        options = replace(self.plain, marks=False)
        run = self.again(options)
        if run.fault:
            self.plain, self._first = options, run
        return run

    def _run(self, options: RunOptions, **changes: Any) -> Run:
        assert self._first
        began = time.monotonic()
        run = self._runner.run(replace(options, **changes))
        self.budget.excuse(min(time.monotonic() - began, self._plain_seconds))
        is_cut_short = options.program.cells != self.plain.program.cells
        is_same = _ending(run) == _ending(self._first) and not is_cut_short
        self._is_disturbed = not is_same and options != self.plain
        return run

    def restore(self) -> None:
        """End on a plain run, if the last one ended otherwise. A backup misses some files."""
        if self._is_disturbed:
            self.say(
                "running it once more as it is, so that it leaves its files as it usually does"
            )
            self.again(self.plain)

    def __enter__(self) -> "Reruns":
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.__exit__()


def _ending(run: Run) -> tuple[object, ...]:
    """A program that catches a GPU's error exits as usual, with part of its work undone."""
    return run.exit, is_kernels(run.fault)
