"""Saving triage's results, and the text for the terminal. All of it is masked here."""

from dataclasses import replace
from pathlib import Path

from gpulib.capture import stored
from gpulib.notebook import form
from gpulib.runtime.cache import write_whole
from gpulib.triage.finding import Finding
from gpulib.triage.report import summary
from gpulib.triage.report.notebook import reproducer_notebook
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.report.sharing import masker_for, shareable
from gpulib.triage.report.standalone import standalone_script
from gpulib.triage.runs import Runs

OUTPUTS = ("fault.json", "repro.ipynb", "repro.py", "report.md", stored.FILE)


def save(folder: Path, finding: Finding, runs: Runs, reproducer: Reproducer | None) -> None:
    """Write the results so far. Each file is replaced whole, so that a kill leaves none broken."""
    masker = masker_for(finding, runs.files)
    fault = finding.fault and shareable(finding.fault, masker)
    notes = [masker.in_prose(note) for note in finding.told]
    _write(folder / "fault.json", summary.fault_json(finding, fault, notes))
    if fault and reproducer:
        if reproducer.data:
            write_whole(folder / stored.FILE, stored.pack_capture(reproducer.data))
        shown = replace(reproducer, notes=[masker.in_prose(note) for note in reproducer.notes])
        if not reproducer.has_secrets:
            shown = replace(shown, cells=tuple(map(masker.in_code, reproducer.cells)))
        form.save(reproducer_notebook(fault, notes, shown), folder / "repro.ipynb")
        script = standalone_script(
            fault, shareable(shown.shows, masker), shown, finding.options.checks
        )
        _write(folder / "repro.py", masker.in_code(script))
        if not reproducer.data:
            (folder / stored.FILE).unlink(missing_ok=True)
    report = masker.in_prose(summary.report(finding, fault, reproducer))
    _write(folder / "report.md", f"{report}\n\n## Versions\n\n{summary.versions(runs)}\n")


def printed(finding: Finding, runs: Runs, reproducer: Reproducer | None) -> str:
    """The verdict and its notes."""
    masker = masker_for(finding, runs.files)
    verdict = finding.verdict
    if finding.fault:
        verdict = summary.diagnosis(shareable(finding.fault, masker))
    notes = finding.told + (reproducer.notes if reproducer else [])
    return "\n".join([f"[{finding.options.backend}] {verdict}", *map(masker.in_prose, notes)])


def _write(path: Path, text: str) -> None:
    write_whole(path, text.encode(errors="backslashreplace"))
