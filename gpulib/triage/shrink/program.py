"""Cutting a program down while it keeps its bug."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from math import ceil, inf

from gpulib.faults import Fault
from gpulib.triage.finding import Finding
from gpulib.triage.probes.files import Files, Read
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.report.sharing import masker_for
from gpulib.triage.runs import Runs
from gpulib.triage.shrink.copies import Attempt, CopyDiffers, attempts, verified
from gpulib.triage.shrink.coverage import Coverage, Covered
from gpulib.triage.shrink.cutting import smaller_programs
from gpulib.triage.shrink.gathering import STDIN, Copy, gather
from gpulib.triage.shrink.inputs import FLOATS, Inputs, InputsProbe, instrumented
from gpulib.triage.shrink.listing import program_reproducer
from gpulib.triage.shrink.outline import Outline, Statement, Texts, closed_up
from gpulib.triage.shrink.slicing import Slicer
from gpulib.triage.shrink.trials import Trials
from gpulib.watch.entries import Joined, Rejected, Run, is_kernel_fault
from gpulib.watch.launches import Probe

_SPARE_SECONDS = 30  # for a run that the budget must not cut short, beyond what it should take
_BUILD_SECONDS = 300  # the program may have found its extension in a cache, and a copy does not
_MOST_LISTED = 50  # files in a note


class ProgramShrinker:
    """`reproducer` is always the best so far."""

    def __init__(self, finding: Finding, runs: Runs, trials: Trials) -> None:
        assert finding.fault
        self._finding, self._first, self._trials = finding, runs.first, trials
        self._masker = masker_for(finding, runs.files)
        self.original = gather(finding.options.program, runs.files)
        for text in (*self.original.texts.values(), *self.original.sources.values()):
            self._masker.learn_text(text, is_code=True)
        self._attempt = self._attempts(replace(self.original, data={}))[0]
        self._shows = finding.fault
        self._whole: Run | None = None  # of the uncut copy, once it has shown the fault
        self._best = self._attempt.copy.texts
        self._on_emulator: Fault | None = None  # what a GPU's reproducer gives there
        self._needed: set[str] = set()  # the data files, once the reproducer has been seen to open
        self._unsafe: set[str] = set()  # those that could not be searched or masked
        self._is_finished = False
        self._notes = ["The reproducer holds the uncut program, and has not been seen to fail."]
        builds = any(each.path.endswith(".cu") for each in runs.first.all(Read))
        self._spare_seconds = _SPARE_SECONDS + _BUILD_SECONDS * builds
        self.leads: list[str] = []

    @property
    def reproducer(self) -> Reproducer:
        attempt = self._attempt
        data = {name: each for name, each in attempt.copy.data.items() if name in self._needed}
        texts = {name: closed_up(text) for name, text in self._best.items()}
        faults = {attempt.how.backend: attempt.fault}
        faults |= {"cpu": self._on_emulator} if self._on_emulator else {}
        timeout = max(1, ceil(3 * (self._whole or self._first).exit.seconds / 60)) * 60
        how = (
            attempt.how
            if attempt.fault.kind == "timeout"
            else replace(attempt.how, timeout=timeout)
        )
        best = replace(attempt, copy=replace(attempt.copy, texts=texts, data=data), how=how)
        uses_gpu = bool(self._first.launches or attempt.fault.kernel or attempt.fault.code)
        made = program_reproducer(best, faults, self._shows, uses_gpu)
        notes = [*self._notes, *self._notes_on_files(set(data)), *made.notes]
        return replace(made, notes=notes, is_verified=self._whole is not None)

    def verify(self) -> bool:
        """Whether the program still faults in a folder of its own."""
        copy, around = self.original.with_safe_data(self._masker), self._trials.files
        self._unsafe = self.original.data.keys() - copy.data.keys()
        if self._attempt.fault.kind == "timeout":  # no copy is run, so the program's own run tells
            self._attempt = self._attempts(copy)[0]
            self._best, self._needed = self._attempt.copy.texts, set(copy.data)
            self._is_finished = True
            return False
        self._trials.say("running a copy of it in an empty folder")
        if not self._holds(copy) and (named := around.named_in([*copy.texts.values(), *copy.args])):
            # A C library, or another program, may open one.
            more = gather(self._finding.options.program, around, named).with_safe_data(self._masker)
            if self._holds(more):
                self._needed = more.data.keys() - copy.data.keys()
        if self._whole and (outside := around.taken_over(self._whole)):
            self._notes.append(
                f"It reads `{outside[0]}`, which the program wrote in its first run. So a patch to "
                "the code that made that file has no effect here. Have the program keep the file "
                "in its own folder, and run triage again."
            )
        return self._whole is not None

    def shrink(self) -> None:
        assert self._whole
        attempt, outline = self._attempt, Outline(self._best)
        failing = outline.at(attempt.site)
        # If it skips the code that made a file of the first run's, that code would be cut.
        if not failing or self._trials.files.taken_over(self._whole):
            return
        self._trials.show(f"{_count_lines(self._best)} lines")
        run, inputs = self._observe(self._best, failing, inf, Coverage())
        if not inputs:
            return
        covered = run.all(Covered)
        is_index = attempt.fault.kind in ("device_assert", "illegal_address")
        is_index |= attempt.fault.message.startswith("IndexError")
        if is_index and inputs.extremes:
            self.leads.append(
                f"At step {inputs.step:,} of the failing line, counting from 1, the largest and "
                f"smallest integers are these: {'; '.join(dict.fromkeys(inputs.extremes))}."
            )
        # A kernel of the user's may make anything of floats.
        floats_matter = not self.leads or any(each.launches for each in covered)
        facts = {fact for fact in inputs.facts.items() if floats_matter or FLOATS not in fact[0]}

        @cache
        def steady_facts() -> set[tuple[str, str]]:
            """Only what two runs of the whole program agree on can be demanded."""
            _, again = self._observe(attempt.copy.texts, failing, run.exit.seconds)
            return facts.intersection(again.facts.items()) if again else facts

        def has_bug(texts: Texts) -> bool:
            _, noted = self._observe(texts, failing, run.exit.seconds)
            lost = facts.difference(noted.facts.items()) if noted else set()
            return noted is not None and not (lost and lost & steady_facts())

        faults = filter(None, (self._finding.fault, self._finding.symptom))
        sites = [*(attempt.copy.site_of(each.python_line) for each in faults), *run.stack]
        path = list(filter(None, map(outline.at, [*sites, *inputs.stack])))
        is_read = len(run.all(Joined)) > 1 or any(each.is_redirected for each in covered)
        slicer = Slicer(outline, path, covered, is_read, floats_matter)
        for texts in smaller_programs(outline, slicer, has_bug):
            self._best = texts
            self._trials.show(f"{_count_lines(texts)} lines")

    def conclude(self) -> None:
        """Run the result as the notebook will, and capture the files that it opens."""
        assert self._whole
        attempt, run = self._attempt, self._whole
        if self._best != attempt.copy.texts:
            best, self._best = self._best, attempt.copy.texts
            files, probes = attempt.copy.files | best, (Files(),)
            final = self._trials.run(
                files, attempt.how, self._limit, probes=probes, **attempt.given
            )
            if attempt.is_shown_by(final.fault):
                self._best, run = best, final
        self._needed |= {STDIN, *(each.path for each in run.all(Read))}
        if self._finding.symptom:  # a copy may stop at the cause, and the program opened more
            self._needed |= attempt.copy.data.keys() - {each.path for each in self._whole.all(Read)}
        self._is_finished = True
        if attempt.how.backend == "cuda" and self._first.launches:
            self._try_emulator(run)

    def _attempts(self, copy: Copy) -> list[Attempt]:
        how = replace(self._finding.options, preload=self._first.libraries)
        return attempts(self._finding, how, copy, self._masker)

    def _holds(self, copy: Copy) -> bool:
        for attempt in self._attempts(copy):
            try:
                found = verified(attempt, self._trials, self._limit)
            except CopyDiffers as ending:
                self._notes[1:] = [f"In a folder of its own, it gave {ending}"]
                continue
            self._attempt, self._whole, self._notes = found
            self._best = self._attempt.copy.texts
            if attempt.fault is self._finding.symptom:
                self._notes.append(
                    "The reproducer checks for the program's own failure, and not for the "
                    f"`{self._shows.kind}` that triage found behind it."
                )
                self._shows = attempt.fault
            return True
        return False

    def _observe(
        self, texts: Texts, failing: Statement, usual: float, *probes: Probe
    ) -> tuple[Run, Inputs | None]:
        """A trial, and what the failing statement got in it, if it has the fault."""
        attempt, probes = self._attempt, (InputsProbe(), *probes)
        files = attempt.copy.files | instrumented(texts, failing)
        run = self._trials.run_in_budget(files, attempt.how, usual, probes=probes, **attempt.given)
        # A process that crashes writes none.
        inputs = run.latest(Inputs).get(run.culprit.pid if run.culprit else run.main, Inputs())
        return run, inputs if attempt.is_shown_by(run.fault) else None

    def _try_emulator(self, on_gpu: Run) -> None:
        """If it fails at the same line there too, the reproducer runs in a CI with no GPU."""
        self._trials.say("running the reproducer on the emulator")
        attempt = self._attempt
        how = replace(attempt.how, backend="cpu", guard=None, preload=())
        files = attempt.copy.files | self._best
        seen = self._trials.run(files, how, self._spare_seconds, **attempt.given).fault
        if not (seen and on_gpu.fault and seen.python_line == on_gpu.fault.python_line):
            return
        # PyTorch's own operations run on the CPU there, where a bad index is an exception.
        is_launch = is_kernel_fault(attempt.fault) or bool(on_gpu.all(Rejected))
        if seen.kind != "timeout" and (is_launch or attempt.is_shown_by(seen)):
            self._on_emulator = seen

    def _notes_on_files(self, captured: set[str]) -> Iterator[str]:
        if captured := captured - {STDIN}:
            yield (
                f"It takes these files as given: {_listed(captured)}. If one is a result of an "
                "earlier run, a patch to the code that made it has no effect here."
            )
        if changed := self._trials.files.used_up:
            yield f"The first run changed or removed {_listed(changed)}: no copy starts as it did."
        if self._unsafe:
            yield (
                "These files are left out, since triage cannot search them for secrets or mask "
                f"what it found: {_listed(self._unsafe)}."
            )
        if not self._is_finished and (others := self.original.data.keys() - self._unsafe):
            yield f"The program also read {_listed(others)}. Add to `files` those that it needs."

    @property
    def _limit(self) -> float:
        return 3 * (self._whole or self._first).exit.seconds + self._spare_seconds


def _count_lines(texts: Texts) -> int:
    return sum(
        bool(line.strip()) for text in texts.values() for line in closed_up(text).split("\n")
    )


def _listed(files: Collection[str]) -> str:
    """Each as a span of code, which no name can end early."""
    names = [re.sub(r"[`\s]", " ", name) for name in sorted(files)[:_MOST_LISTED]]
    more = f" and {len(files) - len(names):,} more" if len(files) > len(names) else ""
    return ", ".join(f"`{name}`" for name in names) + more
