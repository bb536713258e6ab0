"""Saving triage's results, and the text for the terminal."""

from pathlib import Path

from gpulib.notebook import form
from gpulib.runtime.cache import write_whole
from gpulib.triage import capture
from gpulib.triage.investigation import Finding
from gpulib.triage.report import summary
from gpulib.triage.report.notebook import repro_notebook
from gpulib.triage.report.reproducer import Reproducer

OUTPUTS = ("fault.json", "repro.ipynb", "report.md", capture.FILE)


def save(folder: Path, finding: Finding, reproducer: Reproducer | None) -> None:
    """Write the results so far. Each file is replaced whole, so that a kill leaves none broken."""
    write_whole(folder / "fault.json", summary.fault_json(finding).encode())
    if reproducer and reproducer.data:
        write_whole(folder / capture.FILE, capture.pack_capture(reproducer.data))
    if reproducer and (fault := summary.shareable(finding)):
        form.save(repro_notebook(fault, reproducer), folder / "repro.ipynb")
    if reproducer and not reproducer.data:
        (folder / capture.FILE).unlink(missing_ok=True)
    text = summary.report(finding, reproducer)
    write_whole(folder / "report.md", text.encode(errors="backslashreplace"))


def printed(finding: Finding, reproducer: Reproducer | None) -> str:
    """The verdict and its notes."""
    fault = summary.shareable(finding)
    verdict = summary.diagnosis(fault) if fault else "clean: no fault found"
    notes = finding.notes + (reproducer.notes if reproducer else [])
    return "\n".join([f"[{finding.plan.backend}] {verdict}", *notes])
