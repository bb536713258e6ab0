"""Running a copy of the program, and finding one that fails as the original does."""

import ast
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpulib.faults import DIAGNOSES, CheckOptions, Fault
from gpulib.runtime.lines import Site
from gpulib.triage.finding import Finding
from gpulib.triage.probes.files import Files
from gpulib.triage.report.masking import Masker
from gpulib.triage.shrink.coverage import Coverage
from gpulib.triage.shrink.gathering import Copy
from gpulib.triage.shrink.outline import Outline, Rendered, Statement, Texts
from gpulib.triage.shrink.trials import Trials
from gpulib.watch.entries import Run, is_kernel_fault
from gpulib.watch.launches import Probe

_MOST_LEFT_OUT = 10  # statements that fail only in the copy


class Setting(NamedTuple):
    """How a copy is run."""

    backend: str
    guard: str | None
    blocking: bool
    marks: bool
    checks: CheckOptions
    library_nan: bool = False


@dataclass(frozen=True)
class Attempt:
    """A copy, a way to run it, and how it should fail."""

    copy: Copy
    setting: Setting
    fault: Fault
    site: Site | None  # of the statement at fault; None if that is not among the copy's files
    symptom: Site | None = None  # of the program's own failure, if `fault` is a cause of that
    preload: tuple[str, ...] = ()

    def run(self, trials: Trials, texts: Texts, timeout: float, *probes: Probe) -> Run:
        """Run `texts` in the place of the copy's Python."""
        files: dict[str, str | bytes] = {**texts, **self.copy.sources, **self.copy.data}
        options = {"timeout": timeout, "preload": self.preload, "stdin": self.copy.stdin}
        return trials.run(files, self.copy.args, probes=probes, **options, **self.setting._asdict())

    def is_at_site(self, seen: Fault | None, program: Rendered) -> bool:
        return seen is not None and self.site in (None, origin(seen, program))


class Verified(NamedTuple):
    """`attempt.fault` is now as the copy itself gave it."""

    attempt: Attempt
    run: Run  # with its Coverage and Files
    left_out: list[tuple[Statement, Fault]]  # with how each failed


def attempts(
    finding: Finding, fault: Fault, original: Copy, masker: Masker, preload: tuple[str, ...]
) -> list[Attempt]:
    """The ways in which a copy may show the bug, the best first."""
    options, symptom = finding.options, finding.symptom
    setting = Setting(
        options.backend, options.guard, options.blocking, options.marks, options.checks
    )
    if fault.kind == "nan" and not (finding.suspect or symptom):  # nothing else would fail
        setting = setting._replace(library_nan=True)
    site = original.site_of(fault.python_line)
    symptom_site = original.site_of(symptom.python_line) if symptom else None
    as_found = Attempt(original, setting, fault, site, symptom_site, preload)
    ways = [as_found]
    if options.backend == "cuda" and finding.is_silent:
        on_emulator = setting._replace(backend="cpu", guard=None)
        ways = [replace(as_found, setting=on_emulator, preload=())]
    if finding.may_be_harmless:  # the NaN may outlast the patch that mends the program
        ways = []
    if fault.kind in DIAGNOSES:  # no run stops at one
        ways = []
    if symptom:
        plain = setting._replace(guard=None, checks=replace(options.checks, nan=False))
        ways.append(Attempt(original, plain, symptom, symptom_site, site, as_found.preload))
    copies = original.masked(masker)
    return [replace(way, copy=copy) for way in ways for copy in copies]


def verify(
    attempt: Attempt, trials: Trials, timeout: float, masker: Masker
) -> Verified | Fault | None:
    """Or else how the copy ends. A statement that fails in the copy alone is left out."""
    outline, left_out = Outline(attempt.copy.texts), list[tuple[Statement, Fault]]()
    while len(left_out) <= _MOST_LEFT_OUT:
        program = outline.render(outline.with_consequences([each for each, _ in left_out]))
        moved: dict[Site | None, Site] = {old: new for new, old in program.origins.items()}
        if attempt.site and attempt.site not in moved:
            break
        run = attempt.run(trials, program.texts, timeout, Coverage(), Files())
        seen = run.fault
        if seen and attempt.is_at_site(seen, program) and _resembles(seen, attempt.fault, masker):
            copy = replace(attempt.copy, texts=program.texts)
            site, symptom = moved.get(attempt.site), moved.get(attempt.symptom)
            shown = replace(attempt, copy=copy, fault=seen, site=site, symptom=symptom)
            return Verified(shown, run, left_out)
        failed_at = origin(seen, program)
        statement = outline.at(failed_at) if failed_at else None
        if not (statement and seen) or is_kernel_fault(seen) or _may_matter(statement):
            return left_out[0][1] if left_out else seen
        left_out.append((statement, seen))
    return left_out[0][1] if left_out else None


def origin(fault: Fault | None, program: Rendered) -> Site | None:
    """The line of a cut program's fault, as it was numbered before the cuts."""
    line = fault and fault.python_line
    return program.origins.get((line.file, line.number)) if line else None


def wording(fault: Fault, masker: Masker) -> str:
    """What tells one exception from another. Its numbers and paths may change with the program."""
    if fault.kind not in ("exception", "crash"):
        return ""
    return re.sub(r"\S*[\d/]\S*", "", masker.in_prose(fault.message.partition("\n")[0]))


def _resembles(seen: Fault, found: Fault, masker: Masker) -> bool:
    """Triage's own account of a wrong argument may be worded otherwise than a copy's exception."""
    is_explained = found.kernel is not None
    same_words = is_explained or wording(seen, masker) == wording(found, masker)
    return seen.kind == found.kind and same_words


def _may_matter(statement: Statement) -> bool:
    """Without `x[:] = load()`, a comparison on `x` would fail for ever."""
    parts = [part for node in statement.nodes for part in ast.walk(node)]
    stores = (part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store))
    changes_an_object = any(not isinstance(part, ast.Name) for part in stores)
    return changes_an_object or statement.is_a(ast.AugAssign, ast.Assert, ast.Raise)
