"""Finding a copy of the program that fails, in a folder of its own, as the original does."""

import ast
import re
from dataclasses import dataclass, replace
from typing import Any

from gpulib.faults import DIAGNOSES, Fault
from gpulib.runtime.lines import Site
from gpulib.triage.finding import Finding
from gpulib.triage.probes.files import Files
from gpulib.triage.report.masking import Masker
from gpulib.triage.shrink.gathering import STDIN, Copy
from gpulib.triage.shrink.outline import Outline, Statement
from gpulib.triage.shrink.trials import Trials
from gpulib.triage.words import first_line
from gpulib.watch.entries import Run, is_kernel_fault
from gpulib.watch.options import RunOptions

_MOST_LEFT_OUT = 10  # statements that fail only in the copy


class CopyDiffers(Exception):
    """Its message says how the copy ended."""


@dataclass(frozen=True)
class Attempt:
    """A copy, a way to run it, and how it should fail."""

    copy: Copy
    how: RunOptions
    fault: Fault
    site: Site | None  # of the statement at fault; None if that is not among the copy's files
    masker: Masker
    library_nan: bool = False

    @property
    def given(self) -> dict[str, Any]:
        """What a trial of it takes, besides its files."""
        stdin = self.copy.data.get(STDIN, b"")
        return {"args": self.copy.args, "stdin": stdin, "library_nan": self.library_nan}

    def is_shown_by(self, seen: Fault | None) -> bool:
        """A kernel's line may lie in the Python that is being cut, so only its text counts."""

        def signature(fault: Fault) -> tuple[object, ...]:
            return fault.kernel, fault.cuda_line and fault.cuda_line.text, self._wording(fault)

        return (
            seen is not None and self.resembles(seen) and signature(seen) == signature(self.fault)
        )

    def resembles(self, seen: Fault) -> bool:
        """Triage's own account of a wrong argument may be worded otherwise than a copy's."""
        same_words = bool(self.fault.kernel) or self._wording(seen) == self._wording(self.fault)
        return seen.kind == self.fault.kind and same_words and self.site in (None, _site(seen))

    def _wording(self, fault: Fault) -> str:
        """What tells one exception from another. Its numbers and paths may change in a copy."""
        if fault.kind not in ("exception", "crash"):
            return ""
        # Later sentences may tell of the machine, as PyTorch's OutOfMemoryError does.
        sentence = fault.message.partition("\n")[0].partition(". ")[0]
        return re.sub(r"\S*[\d/]\S*", "", self.masker.in_prose(sentence))


def attempts(finding: Finding, how: RunOptions, original: Copy, masker: Masker) -> list[Attempt]:
    """The ways in which a copy may show the bug, the best first: its cause, or else its symptom."""
    fault, symptom, ways = finding.fault, finding.symptom, []
    assert fault
    is_unchecked = fault.kind in DIAGNOSES or (
        fault.kind == "precision" and not how.checks.precision
    )
    # A harmless NaN may outlast the patch that mends the program.
    if not (symptom and (is_unchecked or finding.may_be_harmless)):
        is_silent = how.backend == "cuda" and finding.is_silent
        checked = replace(how, backend="cpu", guard=None, preload=()) if is_silent else how
        is_unnoticed = fault.kind == "nan" and not (finding.suspect or symptom)
        ways.append((checked, fault, is_unnoticed))
    if symptom:
        plain = replace(how.checks, nan=False, precision=False)
        ways.append((replace(how, guard=None, checks=plain), symptom, False))
    return [
        Attempt(copy, options, shown, original.site_of(shown.python_line), masker, library_nan)
        for options, shown, library_nan in ways
        for copy in original.masked(masker)
    ]


def verified(attempt: Attempt, trials: Trials, timeout: float) -> tuple[Attempt, Run, list[str]]:
    """The attempt with the fault as the copy gave it, its run, and notes on what it had to lose."""
    outline, left_out = Outline(attempt.copy.texts), dict[Statement | None, str]()
    while None not in left_out and len(left_out) <= _MOST_LEFT_OUT:
        gone = outline.with_consequences(filter(None, left_out))
        copy = replace(attempt.copy, texts=outline.render(gone))
        run = trials.run(copy.files, attempt.how, timeout, probes=(Files(),), **attempt.given)
        if (seen := run.fault) and attempt.resembles(seen):
            notes = [
                f"It lacks the statement at {statement!r}, which fails only in a copy: {failure}"
                for statement, failure in left_out.items()
            ]
            return replace(attempt, copy=copy, fault=seen), run, notes
        failed = outline.at(_site(seen)) if seen and not is_kernel_fault(seen) else None
        if failed in (*gone, outline.at(attempt.site)) or (failed and _may_matter(failed)):
            failed = None
        left_out[failed] = first_line(seen) if seen else "no fault"
    raise CopyDiffers(next(iter(left_out.values())))


def _site(fault: Fault) -> Site | None:
    return (line.file, line.number) if (line := fault.python_line) else None


def _may_matter(statement: Statement) -> bool:
    """Without `x[:] = load()`, a comparison on `x` would fail for ever."""
    parts = [part for node in statement.nodes for part in ast.walk(node)]
    stores = (part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store))
    changes_an_object = any(not isinstance(part, ast.Name) for part in stores)
    return changes_an_object or statement.is_a(ast.AugAssign, ast.Assert, ast.Raise)
