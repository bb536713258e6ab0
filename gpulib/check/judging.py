"""Whether a notebook that has run passed, failed or was skipped."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nbformat import NotebookNode
from papermill import PapermillExecutionError

from gpulib.check.findings import UnshownFindings
from gpulib.faults import EmulatorRefusal, PackageUnavailable
from gpulib.notebook.skip import CaseSkipped
from gpulib.runtime.backend import GpuUnavailable


class Judgement(NamedTuple):
    status: str
    reason: str | None = None
    warnings: tuple[str, ...] = ()


def judge(
    notebook: NotebookNode,
    raised: PapermillExecutionError | None,
    findings: UnshownFindings,
    backend: str,
) -> Judgement:
    """`raised` is the exception that stopped the notebook, if one did."""
    # Jupyter sends only the name of an exception's class.
    skips = {kind.__name__ for kind in (CaseSkipped, EmulatorRefusal, PackageUnavailable)}
    if backend == "cpu":
        skips.add(GpuUnavailable.__name__)
    failures, reasons_to_skip, warnings = [], [], []

    for position, outcome in _isolated_outcomes(notebook):
        where = f"cell {notebook.cells[position].execution_count}"
        name, fault = outcome["name"], outcome["fault"]
        refused = fault and fault["error"] in skips
        if name and _is_read(name, notebook.cells[position + 1 :]):
            # It is the notebook's to check, and may be what it expects.
            if refused and raised:
                reasons_to_skip.append(fault["summary"])
            continue
        if refused:
            reasons_to_skip.append(fault["summary"])
        elif fault and name:
            warnings.append(f"{where}: {fault['summary']}. No later cell reads `{name}`.")
        elif fault and fault["kind"] == "exception":
            failures.append(f"{where}, under %%isolate: {fault['summary']}")
        elif fault:
            advice = "name the outcome, and pass it to gpulib.expect"
            warnings.append(f"{where}: {fault['summary']}. Nothing checks it: {advice}.")
        warnings += [f"{where}: {warning['summary']}" for warning in outcome["warnings"]]
    if findings.fault:
        failures.append(f"a kernel faulted, and no cell waited for it: {findings.fault}")
    if findings.refusal:
        reasons_to_skip.append(findings.refusal)

    if raised and raised.ename in skips:
        reasons_to_skip.append(raised.evalue)
    elif raised and not reasons_to_skip:  # after a refusal, an exception is most likely its echo
        failures.append(f"cell {raised.exec_count}: {raised.ename}: {raised.evalue}".rstrip(": "))
    elif early := _early_exit(notebook):
        failures.append(f"cell {early.execution_count} exits, so the later cells did not run.")

    all_warnings = (*warnings, *findings.warnings)
    if failures:
        return Judgement("failed", "\n".join(failures), all_warnings)
    if reasons_to_skip:
        return Judgement("skipped", reasons_to_skip[0], all_warnings)
    return Judgement("passed", None, all_warnings)


def _isolated_outcomes(notebook: NotebookNode) -> Iterator[tuple[int, dict[str, Any]]]:
    """What `%%isolate` noted in its output's metadata, with the position of its cell."""
    for position, cell in enumerate(notebook.cells):
        for output in cell.get("outputs", []):
            noted = output.get("metadata", {}).get("gpulib", {})
            if "name" in noted:
                yield position, noted


def _is_read(name: str, later: list[NotebookNode]) -> bool:
    """Whether one of these cells mentions an outcome, before `%%isolate` gives its name away."""
    mention = re.compile(rf"\b{name}\b")
    for cell in later:
        if cell.cell_type != "code":
            continue
        lines = [line for line in cell.source.splitlines() if mention.search(line)]
        if lines:
            return not all(line.startswith("%%isolate") for line in lines)
    return False


def _early_exit(notebook: NotebookNode) -> NotebookNode | None:
    """papermill takes `sys.exit(0)` for success, and drops the checks that follow it."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]
    for cell in code[:-1]:
        if any(output.get("ename") == "SystemExit" for output in cell.outputs):
            return cell
    return None
