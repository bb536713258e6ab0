"""Looking closer at a program that raises an exception, or ends without a fault.

Most wrong numbers have a cause that raises no error. One more run looks for them all at once: it
guards and poisons memory, waits for each launch, checks arguments, captures launches for the
emulator, and follows NaN. If that run ends otherwise than the first, further ones tell why.
"""

import re
from dataclasses import replace
from pathlib import Path

from gpulib.faults import CheckOptions, Fault
from gpulib.triage import notes
from gpulib.triage.finding import Finding
from gpulib.triage.reruns import Reruns
from gpulib.triage.watch.arguments import ArgumentCheck
from gpulib.triage.watch.files import Reads
from gpulib.triage.watch.first_nan import NanSearch
from gpulib.triage.watch.ordering import Escapes, StreamOrder
from gpulib.triage.watch.poison import UnwrittenCopies
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.replay import Replays, replay_samples
from gpulib.triage.watch.run import LaunchRecord, Run, RunOptions
from gpulib.triage.watch.sampling import Sample, Sampler
from gpulib.triage.watch.snapshot import evidence_probes
from gpulib.triage.watch.tally import Tally

_NAN_MISMATCHES = ("nan location mismatch", "difference: nan")  # NumPy's and PyTorch's words


class Look:
    """Fills in `finding`: with a cause if it finds one, and with notes on what it looked at."""

    def __init__(self, finding: Finding, reruns: Reruns, folder: Path) -> None:
        self.found_gpu_fault = False  # the finding's fault is now the driver's, and needs settling
        self.passed_with_streams = False  # nothing failed, but streams may race if nothing waits
        self._finding, self._reruns, self._say = finding, reruns, reruns.say
        self._folder, self._budget = folder, reruns.budget
        self._first, self._failure, self._plain = finding.run, finding.fault, finding.options
        checks = self._plain.checks
        is_numeric = self._failure is not None and self._first.may_be_numeric
        self._follows_nan = checks.nan or (is_numeric and "nan" not in checks.allow)

    def run(self, guard: str) -> None:
        if self._plain.backend == "cpu":
            self._on_emulator()
        elif self._first.launches:
            self._on_gpu(guard)
        elif self._failure:
            self._before_any_launch()

    def at_arguments(self) -> bool:
        """Whether a wrong argument explains a crash, or a launch that the driver refused."""
        self._say(f"{self._outcome}; running it again, to check the kernels' arguments")
        waiting = replace(self._plain, blocking=True)
        probes = (*evidence_probes(()), ArgumentCheck(may_crash=True))
        return self._blame_arguments(waiting, self._reruns.again(waiting, probes=probes))

    def behind_assertion(self, guard: str) -> None:
        """Look for a fault that the GPU ran past on its way to a kernel's failed assertion."""
        self._say("running it again with guarded memory, in case another fault came first")
        options = replace(self._plain, blocking=True, guard=guard)
        probes = (ArgumentCheck(), Sampler(self._folder, self._budget.share()))
        run = self._reruns.again(options, probes=(*evidence_probes(()), *probes))
        if self._blame_arguments(options, run):
            return
        # A replay stops at its first fault, so the launch with the assertion goes last.
        suspects = (*run.suspects, *self._first.suspects)
        earlier = [each for each in _samples(run) if each.record not in suspects]
        last = [each for each in _samples(run) + _samples(self._first) if each.record in suspects]
        checks = replace(self._plain.checks, nan=False)
        replays = self._replay(earlier, checks)
        if last and not replays.fault:
            replays = self._replay([last[0]._replace(rank=0)], checks)
        if replays.fault and replays.fault.kind == "device_assert":
            replays = Replays()
        if run.fault and run.fault.kind == "device_assert":
            run = replace(run, fault=None)
        self._blame_what_showed(replays, options, run)

    def _before_any_launch(self) -> None:
        """It failed with nothing launched. CuPy may have refused a kernel's arguments."""
        self._say("exception; running it again")
        waiting = replace(self._plain, blocking=True)
        run = self._reruns.again(waiting, probes=(*evidence_probes(()), ArgumentCheck()))
        if not self._blame_arguments(waiting, run):
            self._keep(waiting, run)

    def _on_emulator(self) -> None:
        """The first run had every check but NaN, in every launch."""
        finding, plain = self._finding, self._plain
        followed_nan = self._follows_nan
        if self._failure or plain.checks.nan:
            self._say(f"{self._outcome}; running it again, to look closer")
            # As a warning, so that the program ends as it did before.
            checks = CheckOptions(self._follows_nan, plain.checks.allow | {"nan"})
            probes = (*evidence_probes(()), *self._nan_probes())
            run = self._reruns.again(replace(plain, checks=checks), probes=probes)
            self._keep(plain, run)
            if self._blame_nan(run):
                self._add_other_leads(self._first)
                return
            followed_nan &= plain.checks.nan or self._is_as_at_first(run)
        finding.notes += notes.on_emulator_run(self._first, self._failure, followed_nan)
        finding.notes += notes.on_kernels(self._first)

    def _on_gpu(self, guard: str) -> None:
        finding, waiting = self._finding, replace(self._plain, blocking=True)
        self._say(f"{self._outcome}; running it again with guarded memory, a launch at a time")
        options = replace(waiting, guard=guard)
        run = guarded = self._inspect(options, UnwrittenCopies())
        is_hosts = run.fault and run.fault.kind in ("exception", "crash") and not run.fault.code
        if is_hosts and not self._is_as_at_first(run):
            self._say("that ended in another way; running it again without the guard")
            options = waiting
            run = self._inspect(options, StreamOrder())
        if self._blame_arguments(options, run):
            return
        replays = self._replay(_samples(run), replace(self._plain.checks, nan=False))
        if self._blame_what_showed(replays, options, run):
            return
        unwritten = [
            each for probe in guarded.probes_of(UnwrittenCopies) for each in probe.warnings.values()
        ]
        run.warnings += (*replays.warnings, *unwritten)
        if self._is_as_at_first(run):
            self._keep(waiting, run)
        else:
            finding.run = replace(run, fault=self._failure)
        if self._blame_nan(run):
            self._add_other_leads(run)
            return
        escapes = notes.on_escapes(run)
        finding.notes += escapes
        if self._failure and not run.fault:
            self._find_what_mends_it(waiting, run if options is waiting else None)
        elif not self._is_as_at_first(run):
            finding.notes.append(notes.on_another_outcome(run.fault, self._reruns.input))
        elif self._failure and not escapes:
            finding.notes.append(
                notes.SEE_WARNINGS if notes.has_lead(run) else notes.NO_RULE_BROKEN
            )
        finding.notes += notes.on_gpu_run(run, guarded, guard, self._failure, replays)
        finding.notes += notes.on_kernels(run)
        self.passed_with_streams = run.has_side_streams and not (self._failure or run.fault)

    def _inspect(self, options: RunOptions, *more: Probe) -> Run:
        sampler = Sampler(self._folder, self._budget.share())
        probes = (ArgumentCheck(), Tally(), sampler, Escapes(), *self._nan_probes(), *more)
        evidence = evidence_probes(()) if self._failure else (Reads(),)
        return self._reruns.again(options, probes=(*evidence, *probes))

    def _find_what_mends_it(self, waiting: RunOptions, unguarded: Run | None) -> None:
        """It failed, and then passed. Was that the waiting, the new memory, or chance?"""
        finding = self._finding
        if unguarded is None:
            self._say("that passed; running it again with the waits alone")
            unguarded = self._reruns.again(waiting, probes=(StreamOrder(),))
        if unguarded.fault:
            finding.notes.append(notes.DEPENDS_ON_MEMORY)
            return
        self._say("that passed too; running it again as it is")
        fails_again = self._is_as_at_first(self._reruns.again(self._plain))
        suspects = notes.on_stream_suspects(unguarded)
        if fails_again:
            finding.notes += [notes.DEPENDS_ON_STREAMS, *suspects]
        else:
            finding.notes += [notes.on_another_outcome(None, self._reruns.input), *suspects]

    def _blame_what_showed(self, replays: Replays, options: RunOptions, run: Run) -> bool:
        """A fault that a replay found, or else one that the GPU raised in `run`."""
        if replays.fault and replays.sample and not _is_gpus_own(replays, run):
            self._blame_launch(replays.fault, replays.sample.record)
            self._finding.notes.append(notes.on_replayed_fault(replays.sample))
            return True
        if run.fault and run.fault.code:
            self._blame(run.fault, options, run)
            self._finding.notes.append(
                notes.SHOWS_GUARDED if options.guard else notes.SHOWS_WAITING
            )
            self.found_gpu_fault = True
        return self.found_gpu_fault

    def _blame_arguments(self, options: RunOptions, run: Run) -> bool:
        mismatch = next((each.fault for each in run.probes_of(ArgumentCheck) if each.fault), None)
        if mismatch:
            self._blame(mismatch, replace(options, guard=None), run)
        return mismatch is not None

    def _blame_nan(self, run: Run) -> bool:
        """The first NaN that was not masked afterwards is the cause, as far as can be told."""
        probes = run.probes_of(NanSearch)
        found = [probe for probe in probes if probe.fault and not probe.is_masked]
        is_allowed = "nan" in self._plain.checks.allow
        is_unexplained = any(probe.came_in_at and not probe.is_masked for probe in probes)
        if is_unexplained and not (found or is_allowed):
            # If an output starts as NaN, only a look inside the kernel shows it making more.
            replays = self._replay(_samples(run), replace(self._plain.checks, nan=True))
            if replays.fault and replays.sample:
                self._blame_launch(replays.fault, replays.sample.record)
                return True
        if is_allowed or not found:
            self._finding.notes += notes.on_nan(run)
            return False
        probe = min(found, key=lambda probe: probe.found_at)
        assert probe.fault
        if probe.record is None:
            self._blame(probe.fault, self._plain, run)
        elif self._plain.backend == "cuda":
            fault = self._take_nan_to_its_line(probe.record, run) or probe.fault
            self._blame_launch(fault, probe.record)
        else:
            self._blame_launch(probe.fault, probe.record)
        return True

    def _add_other_leads(self, run: Run) -> None:
        if self._finding.may_be_harmless:
            self._finding.notes += [notes.MAY_BE_HARMLESS, *notes.on_kernels(run)]

    def _blame_launch(self, cause: Fault, record: LaunchRecord) -> None:
        """The program ran past this fault, so one more run must be told where to capture it."""
        self._say(f"{cause.kind}; running it again, to capture that launch")
        checks = self._plain.checks
        checks = replace(checks, nan=checks.nan or cause.kind == "nan")
        options = replace(self._plain, blocking=True, checks=checks)
        run = self._reruns.again(options, probes=evidence_probes((record,)), probe_until=record)
        if run.fault and run.fault.kind == cause.kind and run.suspects == (record,):
            cause = run.fault  # the emulator says more of a fault than of a warning
        self._blame(cause, options, replace(run, suspects=(record,)))

    def _take_nan_to_its_line(self, record: LaunchRecord, run: Run) -> Fault | None:
        samples = [sample for sample in _samples(run) if sample.record == record]
        if not samples:
            self._say("running it again, to capture the launch that made the NaN")
            sampler = Sampler(self._folder, self._budget.share(), only=record)
            run = self._reruns.again(replace(self._plain, blocking=True), probes=(sampler,))
            samples = [sample for sample in _samples(run) if sample.record == record]
        replays = self._replay(samples, replace(self._plain.checks, nan=True))
        if samples and not replays.fault:
            self._finding.notes.append(notes.on_missing_line(replays, samples[0]))
        return replays.fault

    def _replay(self, samples: list[Sample], checks: CheckOptions) -> Replays:
        """Zeros in place of a large array could raise a false alarm, so that one is left out."""
        whole = [each for each in samples if each.is_whole]
        if whole:
            self._say(f"replaying {notes.count(len(whole), 'launch', 'launches')} on the emulator")
        replays = replay_samples(whole, checks, self._budget.share())
        for sample in samples:
            if not sample.is_whole:
                replays.skipped.setdefault(sample.name, notes.TOO_LARGE)
        return replays

    def _blame(self, cause: Fault, options: RunOptions, run: Run) -> None:
        finding, failure = self._finding, self._failure
        if failure:
            cause = replace(cause, surfaced_at=failure.surfaced_at or failure.python_line)
            finding.notes.append(notes.on_symptom(failure))
        if failure and cause.kind == "nan" and not self._plain.checks.nan:
            finding.may_be_harmless = not _is_about_nan(failure)
        finding.fault, finding.symptom, finding.options = cause, failure, options
        finding.run = replace(run, modules=run.modules | self._first.modules)

    def _keep(self, options: RunOptions, run: Run) -> None:
        """Make `run` the finding's, for what it noted."""
        finding = self._finding
        if self._is_as_at_first(run):
            finding.options = options
            finding.run = replace(run, modules=run.modules | self._first.modules)
        else:
            finding.notes.append(notes.on_another_outcome(run.fault, self._reruns.input))
            finding.run = replace(self._first, probes=run.probes)

    def _is_as_at_first(self, run: Run) -> bool:
        if not (run.fault and self._failure):
            return not run.fault and not self._failure
        return (run.fault.kind, run.fault.python_line) == ("exception", self._failure.python_line)

    def _nan_probes(self) -> tuple[Probe, ...]:
        seconds = 2 * self._budget.share()
        return (NanSearch(self._plain.backend, seconds),) if self._follows_nan else ()

    @property
    def _outcome(self) -> str:
        return self._failure.kind if self._failure else "no fault"


def _is_about_nan(failure: Fault) -> bool:
    """Whether the program itself complains of NaN. An array that it merely prints may hold some."""
    summary = _without_brackets(failure.message.strip().partition("\n")[0])
    line = _without_brackets(failure.python_line.text if failure.python_line else "")
    if re.search(r"\bnans?\b", summary.lower()) or re.search(r"isfinite|not .*isnan", line):
        return True
    return any(phrase in failure.message for phrase in _NAN_MISMATCHES)


def _without_brackets(text: str) -> str:
    """Inside them, as in `y[isfinite(y)]` or `[1, nan]`, NaN is expected."""
    return re.sub(r"\[.*\]", "", text)


def _is_gpus_own(replays: Replays, run: Run) -> bool:
    """Whether the emulator has only found the fault that the GPU had, in the same launch."""
    if not (replays.fault and replays.sample and run.fault):
        return False
    return replays.fault.kind == run.fault.kind and replays.sample.record in run.suspects


def _samples(run: Run) -> list[Sample]:
    return [sample for sampler in run.probes_of(Sampler) for sample in sampler.samples]
