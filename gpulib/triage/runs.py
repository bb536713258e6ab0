"""The runs of one triage: the user's own, and the copies that causes ask for."""

import copy
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from gpulib.capture.replay import Replays
from gpulib.faults import GpulibError
from gpulib.triage.budget import Budget
from gpulib.triage.probes.autograd import Backwards
from gpulib.triage.probes.capturing import Capturing
from gpulib.triage.probes.files import Files
from gpulib.triage.probes.orders import Orders
from gpulib.triage.probes.tally import Tally
from gpulib.triage.stdin import InputRecorder
from gpulib.triage.surroundings import Surroundings
from gpulib.watch import confinement
from gpulib.watch.emulator import with_nan_as_warning
from gpulib.watch.entries import Run, is_kernel_fault
from gpulib.watch.first_nan import NanSearch
from gpulib.watch.options import RunOptions
from gpulib.watch.runner import Runner

Say = Callable[[str], None]  # tells the user what triage is doing

_NO_WINDOWS = {"MPLBACKEND": os.environ.get("MPLBACKEND", "agg")}


class Runs(ExitStack):
    """`plain` is how the user asked for the program to be run. `guard` is the end to guard."""

    def __init__(
        self, plain: RunOptions, guard: str, budget: float, say: Say, in_place: bool = False
    ) -> None:
        super().__init__()
        self.plain, self.guard, self.budget, self.say = plain, guard, Budget(budget), say
        self.on_gpu = plain.backend == "cuda"
        self.files = Surroundings(plain.program)
        self.input = InputRecorder()
        self.first: Run
        self.copies: dict[str, Run] = {}  # by the name of the experiment
        self.replays = Replays()  # of the sample of a GPU's launches
        self.was_denied_a_copy = False
        self._in_place, self._has_announced = in_place, False
        self._runners: dict[tuple[str, bool], Runner] = {}

    def start(self) -> None:
        """The first run. It collects all that it can without changing the outcome."""
        self.say(f"running it on the {self.plain.backend} back end")
        options = replace(self.plain, echo=True, records=True, probes=(Files(), Backwards()))
        if not self.on_gpu:
            options = self.checked_in_full(options)
        began = time.monotonic()
        first = self.first = self._run("first", options, in_place=True)
        self.budget.excuse(time.monotonic() - began)
        if first.problem and not is_kernel_fault(first.fault):
            raise first.problem
        if not first.is_whole and not first.fault:
            raise GpulibError(f"there is no verdict: triage could not watch {first.gaps[0]}.")
        self.files.learn_from_first(first)
        program = replace(self.plain.program, stdin=self.input.recorded())
        self.plain = replace(self.plain, program=program, preload=first.libraries)

    def checked_in_full(self, options: RunOptions) -> RunOptions:
        """On the emulator one run finds every fault. A NaN must not stop it part way."""
        probes = Tally(), NanSearch("cpu", 2 * self.budget.share(), options.checks), Capturing()
        orders = Orders(self.budget.share())
        checks = with_nan_as_warning(options.checks)
        return replace(options, checks=checks, probes=(*options.probes, *probes, orders))

    def copy(self, name: str, purpose: str, **changes: Any) -> Run | None:
        """One more run, with `changes` to the plain options. None if no copy can be confined."""
        if name not in self.copies and self.may_copy():
            options = replace(self.plain, **changes)
            # With core dumps on, a program runs past its fault and may save garbage.
            in_place = self._in_place and options.cupti
            self.say(f"running {'it again' if in_place else 'a copy'}, {purpose}")
            began = time.monotonic()
            self.copies[name] = self._run(name, options, in_place)
            self.budget.excuse(min(time.monotonic() - began, self.first.exit.seconds))
            self.files.learn_reads(self.copies[name])
        return self.copies.get(name)

    def on_emulator(self) -> "Runs | None":
        """The runs of a triage without a GPU. The first is a copy too, and each has little time."""
        runs = copy.copy(self)
        limit = 2 * self.budget.share() + self.first.exit.seconds  # imports take as long there
        runs.plain = replace(self.plain, backend="cpu", preload=(), timeout=limit)
        runs.on_gpu, runs.copies, runs.replays = False, {}, Replays()
        full = runs.checked_in_full(runs.plain)
        first = runs.copy("emulated", "on the emulator", checks=full.checks, probes=full.probes)
        if first is None:
            return None
        runs.first, runs.plain = first, replace(runs.plain, preload=first.libraries)
        return runs

    def may_copy(self) -> bool:
        if confinement.gap() and not self._in_place:
            self.was_denied_a_copy = True
            return False
        if not self._has_announced:
            self._has_announced = True
            if self._in_place:
                self.say("later runs are in its own folder, and nothing that they do is undone")
            else:
                self.say("copies of it change none of your files, but can still use the network")
        return True

    def runner(self, backend: str, in_place: bool = False) -> Runner:
        """One for each back end, because on `cpu` the adapters take the place of real libraries."""
        if (backend, in_place) not in self._runners:
            runner = Runner(backend, in_place, _NO_WINDOWS, self.input.descriptor)
            self._runners[backend, in_place] = self.enter_context(runner)
        return self._runners[backend, in_place]

    def _run(self, name: str, options: RunOptions, in_place: bool) -> Run:
        runner = self.runner(options.backend, in_place)
        if in_place:
            return runner.run(options)
        root = runner.new_folder()
        return runner.run(self.files.mirror(options, root), copied_to=str(root))
