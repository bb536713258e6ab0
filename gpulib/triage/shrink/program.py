"""Cutting a program down while it keeps its bug."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from math import ceil
from typing import Any

from gpulib.emulator.gpus import unusual_choice
from gpulib.faults import Fault
from gpulib.triage.finding import Finding
from gpulib.triage.probes.files import Files, Read
from gpulib.triage.probes.writers import Writers
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.report.sharing import masker_for
from gpulib.triage.runs import Runs
from gpulib.triage.shrink import copies, elements
from gpulib.triage.shrink.coverage import Covered
from gpulib.triage.shrink.cutting import smaller_programs
from gpulib.triage.shrink.gathering import STDIN, Copy, gather
from gpulib.triage.shrink.inputs import (
    InputsProbe,
    StatementFacts,
    StatementInputs,
    Substitution,
    instrumented,
)
from gpulib.triage.shrink.listing import program_reproducer, uses_gpulib
from gpulib.triage.shrink.outline import Outline, Rendered, count_lines
from gpulib.triage.shrink.slicing import Slicer
from gpulib.triage.shrink.trials import Trials
from gpulib.triage.words import first_line
from gpulib.watch.entries import Joined, Rejected, Run, is_kernel_fault
from gpulib.watch.launches import Probe

_EMULATOR_LIMIT = 30  # seconds for the program of a GPU's fault to show it on the emulator too
_BUILD_LIMIT = 300  # seconds
_MOST_LISTED = 50  # files in a note


class ProgramShrinker:
    """`reproducer` is always the best so far."""

    def __init__(self, finding: Finding, fault: Fault, runs: Runs, trials: Trials) -> None:
        self._finding, self._first, self._trials = finding, runs.first, trials
        self._fault = fault
        self._masker = masker_for(finding, runs.files)
        self._original = original = gather(finding.options.program, runs.files)
        for text in (*original.texts.values(), *original.sources.values()):
            self._masker.learn_text(text, is_code=True)
        self.uses_gpulib = uses_gpulib(original)
        # No file is captured until the finished reproducer has been seen to open it.
        self._attempt = self._attempts(replace(original, data={}, stdin=b""))[0]
        self._needed: set[str] | None = None
        self._unsafe: set[str] = set()  # those that could not be searched or masked
        self._shows = fault
        self._best = self._attempt.copy.texts
        self._whole: Run | None = None  # of the uncut copy, once it has shown the fault
        self._on_emulator: Fault | None = None  # what a GPU's reproducer gives there
        self._seconds = runs.first.exit.seconds
        self._facts: StatementFacts = {}  # what the failing statement must still get
        self.names_bad_index = True  # unless the launch's own capture has served for that
        self._notes: list[str] = []
        self._why = ""  # no copy has shown the fault
        self._guessed: set[str] = set()  # files that it needs, though Python does not open them

    @property
    def reproducer(self) -> Reproducer:
        attempt, notes, needed = self._attempt, list(self._notes), self._needed or set()
        data = {name: each for name, each in attempt.copy.data.items() if name in needed}
        stdin = attempt.copy.stdin if STDIN in needed else b""
        copy = replace(attempt.copy, texts=self._best, data=data, stdin=stdin)
        if not self._whole:
            notes.append(
                f"The program is whole, and has not been seen to fail from here{self._why}."
            )
        notes += self._notes_on_files(copy.inputs)
        has_secrets = len(copy.masked(self._masker)) > 1
        if has_secrets:
            notes.append(
                "It fails only with its arguments or its code as they were typed, so repro.ipynb "
                "holds them unmasked. Look at it before you share it."
            )
        faults = {attempt.setting.backend: attempt.fault}
        if self._on_emulator:
            faults["cpu"] = self._on_emulator
        options = self._run_script_options()
        made = program_reproducer(copy, options, faults, self._shows, notes, has_secrets)
        return replace(made, is_verified=self._whole is not None)

    def verify(self) -> bool:
        """Whether the program still faults in a folder of its own."""
        copy = self._original.with_safe_data(self._masker)
        self._unsafe = self._original.inputs - copy.inputs
        attempts = self._attempts(copy)
        if self._attempt.fault.kind == "timeout":  # no copy is run, so the program's own run tells
            self._attempt, self._best = attempts[0], attempts[0].copy.texts
            self._needed = copy.inputs
            return False
        self._trials.say("running a copy of it in an empty folder")
        verified, around = self._first_to_hold(attempts), self._trials.files
        if not verified and (named := around.named_in([*copy.texts.values(), *copy.args])):
            # A C library, or another program, may open one.
            more = gather(self._finding.options.program, around, named).with_safe_data(self._masker)
            if verified := self._first_to_hold(self._attempts(more)):
                self._guessed = set(more.data) - set(copy.data)
        if not verified:
            return False
        self._attempt, self._whole, left_out = verified
        self._best, self._seconds = self._attempt.copy.texts, self._whole.exit.seconds
        if outside := self._trials.files.taken_over(self._whole):
            self._notes.append(
                f"It reads `{outside[0]}`, which the program wrote in its first run. So a patch to "
                "the code that made that file has no effect here. Have the program keep the file "
                "in its own folder, and run triage again."
            )
        for statement, failure in left_out:
            self._notes.append(
                f"It lacks the statement at {statement!r}, which fails in a copy alone: "
                f"{first_line(failure)}"
            )
        return True

    def _first_to_hold(self, attempts: list[copies.Attempt]) -> copies.Verified | None:
        for attempt in attempts:
            result = copies.verify(attempt, self._trials, self._limit, self._masker)
            if isinstance(result, copies.Verified):
                if attempt.fault is self._finding.symptom:
                    self._notes.append(
                        "The reproducer stops where the program does, with "
                        f"`{first_line(attempt.fault)}`. It does not report the "
                        f"`{self._shows.kind}` that comes before, which only triage finds."
                    )
                    self._shows = attempt.fault
                return result
            self._why = f": a copy gave {first_line(result)}" if result else ": a copy ran clean"
        return None

    def shrink(self) -> None:
        assert self._whole
        # If it skips the code that made such a file, that code would be cut.
        if self._trials.files.taken_over(self._whole):
            return
        attempt, trials = self._attempt, self._trials
        trials.show(f"{count_lines(self._best)} lines")
        covered = self._whole.all(Covered)
        outline = Outline(attempt.copy.texts, {each.site for each in covered})
        whole = outline.render()
        inputs = self._observe(whole, self._whole)
        if inputs and self.names_bad_index and "AssertionError" not in attempt.fault.message:
            self._name_bad_index(whole, inputs)
        sites = [
            attempt.site,
            attempt.symptom,
            *self._whole.stack,
            *(inputs.stack if inputs else ()),
        ]
        path = list(filter(None, map(outline.at, filter(None, sites))))
        if not path:
            return
        launches = filter(None, (outline.at(each.site) for each in covered if each.launches))
        has_children = len(self._whole.all(Joined)) > 1
        output_is_read = has_children or any(each.is_redirected for each in covered)
        slicer = Slicer(outline, path, launches, output_is_read)
        for program in smaller_programs(outline, slicer, self._has_bug):
            self._best = program.texts
            trials.show(f"{count_lines(self._best)} lines")

    def conclude(self) -> None:
        """Run the result as the notebook will, and capture the files that it opens."""
        assert self._whole
        attempt, run = self._attempt, self._whole
        if self._best != attempt.copy.texts:
            best, self._best = self._best, attempt.copy.texts
            final = attempt.run(self._trials, best, self._limit, Files())
            if self._is_like(final.fault):
                self._best, run = best, final
        self._needed = self._files_needed(run) | self._guessed | {STDIN}
        if attempt.setting.backend == "cuda" and self._first.launches:
            self._try_emulator(run)

    def _notes_on_files(self, captured: set[str]) -> Iterator[str]:
        if captured := captured - {STDIN}:
            yield (
                f"It takes these files as given: {_listed(captured)}. If one is a result of an "
                "earlier run, a patch to the code that made it has no effect here."
            )
        if changed := {path.name for path in self._trials.files.used_up}:
            yield f"The first run changed or removed {_listed(changed)}: no copy starts as it did."
        if self._unsafe:
            yield (
                "These files are left out, since triage cannot search them for secrets or mask "
                f"what it found: {_listed(self._unsafe)}."
            )
        if self._needed is None and (others := self._original.inputs - self._unsafe):
            yield f"The program also read {_listed(others)}. Add to `files` those that it needs."

    def _attempts(self, copy: Copy) -> list[copies.Attempt]:
        return copies.attempts(
            self._finding, self._fault, copy, self._masker, self._first.libraries
        )

    def _files_needed(self, run: Run) -> set[str]:
        assert self._whole
        files = set(self._attempt.copy.data)
        needed = files & {each.path for each in run.all(Read)}
        if self._attempt.symptom:  # a copy stops at the cause, and the program went on to open more
            needed |= files - {each.path for each in self._whole.all(Read)}
        return needed

    def _observe(self, whole: Rendered, earlier: Run) -> StatementInputs | None:
        """Learn what the failing statement gets. Only what two runs agree on can be demanded."""
        if not self._attempt.site:
            return None

        def observe(writers: Writers | None) -> StatementInputs | None:
            run = self._run_noting(whole, InputsProbe(writers), *filter(None, [writers]))
            return _inputs_in(run) if self._is_the_fault(run.fault, whole) else None

        writers = Writers(earlier.suspects) if earlier.suspects else None
        first, second = observe(writers), observe(None)
        if not (first and second):
            return None
        self._facts = dict(first.facts.items() & second.facts.items())
        return first

    def _name_bad_index(self, whole: Rendered, inputs: StatementInputs) -> None:
        def still_fails(change: Substitution) -> bool:
            run = self._run_noting(whole, InputsProbe(change=change))
            self._trials.check_time()  # a run that was cut short says nothing about the fault
            return self._is_the_fault(run.fault, whole)

        if extreme := elements.bad_index(inputs.extremes, still_fails):
            self._finding.notes.append(elements.about_index(extreme, inputs.step, whole.texts))

    def _try_emulator(self, on_gpu: Run) -> None:
        """If it fails at the same line there too, the reproducer runs in a CI with no GPU."""
        self._trials.say("running the reproducer on the emulator")
        setting = self._attempt.setting._replace(backend="cpu", guard=None)
        emulated = replace(self._attempt, setting=setting, preload=())
        limit = _EMULATOR_LIMIT + self._seconds_to_build
        seen = emulated.run(self._trials, self._best, limit).fault
        if not (seen and on_gpu.fault and seen.python_line == on_gpu.fault.python_line):
            return
        # PyTorch's own operations run on the CPU there, where a bad index is an exception.
        is_launch = is_kernel_fault(self._attempt.fault) or bool(on_gpu.all(Rejected))
        if seen.kind != "timeout" and (is_launch or self._is_like(seen)):
            self._on_emulator = seen

    def _has_bug(self, program: Rendered) -> bool:
        if not self._facts:
            run = self._attempt.run(self._trials, program.texts, self._trials.limit(self._seconds))
            return self._is_the_fault(run.fault, program)
        run = self._run_noting(program, InputsProbe())
        noted = _inputs_in(run)
        same_inputs = noted is not None and self._facts.items() <= noted.facts.items()
        return same_inputs and self._is_the_fault(run.fault, program)

    def _run_noting(self, program: Rendered, *probes: Probe) -> Run:
        file, line = next(new for new, old in program.origins.items() if old == self._attempt.site)
        texts = program.texts | {file: instrumented(program.texts[file], line)}
        return self._attempt.run(
            self._trials, texts, self._trials.limit(2 * self._seconds), *probes
        )

    @property
    def _limit(self) -> float:
        """Seconds for a run that the budget must not cut short."""
        return 3 * self._seconds + 30 + self._seconds_to_build

    @property
    def _seconds_to_build(self) -> float:
        """The program may have found its extension in a cache, and a copy does not."""
        return _BUILD_LIMIT * any(each.path.endswith(".cu") for each in self._first.all(Read))

    def _is_the_fault(self, seen: Fault | None, program: Rendered) -> bool:
        return self._is_like(seen) and self._attempt.is_at_site(seen, program)

    def _is_like(self, seen: Fault | None) -> bool:
        return seen is not None and self._signature(seen) == self._signature(self._attempt.fault)

    def _signature(self, fault: Fault) -> tuple[object, ...]:
        """A kernel's line may lie in the Python that is being cut, so its text counts."""
        text = fault.cuda_line and fault.cuda_line.text
        return fault.kind, fault.kernel, text, copies.wording(fault, self._masker)

    def _run_script_options(self) -> dict[str, Any]:
        setting, fault = self._attempt.setting, self._attempt.fault
        uses_gpu = bool(self._first.launches or fault.kernel or fault.code)
        timeout: float | None = max(1, ceil(3 * self._seconds / 60)) * 60
        if fault.kind == "timeout":
            timeout = self._finding.options.timeout
        return {
            "backend": setting.backend if uses_gpu and not self._on_emulator else None,
            "gpu": unusual_choice(),
            "guard": setting.guard,
            "blocking": False if uses_gpu and not setting.blocking else None,
            "marks": False if not (setting.marks or setting.blocking) else None,
            "nan": setting.checks.nan or None,
            "library_nan": setting.library_nan or None,
            "allow": sorted(setting.checks.allow) or None,
            "order": setting.checks.order,
            "timeout": None if timeout == 60 else timeout,
            "confined": True,
        }


def _inputs_in(run: Run) -> StatementInputs | None:
    """Those of the process at fault."""
    return run.latest(StatementInputs).get(run.culprit.pid if run.culprit else run.main)


def _listed(files: Collection[str]) -> str:
    """Each as a span of code, which no name can end early."""
    names = [re.sub(r"[`\s]", " ", name) for name in sorted(files)[:_MOST_LISTED]]
    more = f" and {len(files) - len(names):,} more" if len(files) > len(names) else ""
    return ", ".join(f"`{name}`" for name in names) + more
