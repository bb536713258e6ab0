"""The verdicts of a check as a table, JSON, JUnit XML and a page."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import jinja2
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpulib.check.runner import Result
from gpulib.notebook.cases import Case
from gpulib.notebook.parameters import describe

COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}
# Terminal escapes, and the characters that XML cannot hold.
UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
MAX_REASON = 2000


@dataclass(frozen=True)
class Verdict:
    """One case in the reports. The fields are the JSON's."""

    notebook: str
    parameters: dict[str, Any]
    backend: str
    status: str
    reason: str | None
    seconds: float
    host: str | None = None
    gpu: str | None = None
    executed: str | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case, result: Result, executed: Path | None) -> "Verdict":
        return cls(
            str(case.path),
            case.parameters,
            result.backend,
            result.status,
            result.reason,
            round(result.seconds, 3),
            result.host,
            result.gpu,
            str(executed) if executed else None,
            result.warnings,
        )

    @property
    def label(self) -> str:
        return describe(self.parameters) if self.parameters or self.executed else "(not run)"

    @property
    def cause(self) -> str:
        reason = printable(self.reason or "")
        return reason if len(reason) <= MAX_REASON else f"{reason[:MAX_REASON]} ..."


def printable(text: str) -> str:
    """`text` without what a report cannot hold. A file name's byte that is not UTF-8 shows as �."""
    return UNPRINTABLE.sub("", re.sub(r"[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text))


def summary(verdicts: list[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in verdicts)
    text = ", ".join(f"{counts[status]} {status}" for status in COLOURS)
    warned = sum(bool(verdict.warnings) for verdict in verdicts)
    return f"{text}; {warned} with warnings" if warned else text


def _names(verdicts: list[Verdict]) -> dict[str, str]:
    """What to call each notebook: its bare name, or its path where two have the same name."""
    paths = {verdict.notebook for verdict in verdicts}
    stems = Counter(Path(path).stem for path in paths)
    return {p: printable(p if stems[Path(p).stem] > 1 else Path(p).stem) for p in paths}


def show(verdicts: list[Verdict], out: Path) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 160)
    console.print(_table(verdicts))
    for verdict in verdicts:
        if verdict.status != "passed" or verdict.warnings:
            console.print(_explanation(verdict), end="\n\n", soft_wrap=True)
    where = printable(str(out))
    console.print(f"{summary(verdicts)}. The executed notebooks are in {where}", soft_wrap=True)


def _table(verdicts: list[Verdict]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    grid.add_column("notebook", overflow="fold")
    grid.add_column("parameters", overflow="fold")
    grid.add_column("back end", no_wrap=True)
    grid.add_column("status", no_wrap=True)
    grid.add_column("seconds", justify="right", no_wrap=True)
    names = _names(verdicts)
    for verdict in verdicts:
        status = Text(verdict.status, COLOURS[verdict.status])
        if verdict.warnings:
            status.append(", warning", "yellow")
        grid.add_row(
            Text(names[verdict.notebook]),
            Text(verdict.label),
            verdict.backend,
            status,
            f"{verdict.seconds:.1f}",
        )
    return grid


def _explanation(verdict: Verdict) -> Text:
    """Why a case did not pass, its warnings, and where its executed notebook is."""
    title = f" {printable(verdict.notebook)} {verdict.label}"
    details = verdict.cause.splitlines()
    for warning in verdict.warnings:
        details += f"warning: {warning}".splitlines()
    if verdict.executed:
        details.append(verdict.executed)
    lines = "".join(f"\n  {printable(line)}" for line in details)
    return Text.assemble((verdict.status, COLOURS[verdict.status]), title, lines)


def as_json(verdicts: list[Verdict]) -> bytes:
    # JSON has no NaN or infinity. The round trip turns a parameter with such a value into text.
    cases = json.loads(json.dumps([asdict(verdict) for verdict in verdicts]), parse_constant=str)
    return json.dumps({"cases": cases}, indent=2).encode() + b"\n"


def as_junit(verdicts: list[Verdict]) -> bytes:
    counts = Counter(verdict.status for verdict in verdicts)
    totals = {
        "name": "gpulib check",
        "tests": str(len(verdicts)),
        "failures": str(counts["failed"]),
        "errors": "0",
        "skipped": str(counts["skipped"]),
        "time": f"{sum(verdict.seconds for verdict in verdicts):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for verdict in verdicts:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=printable(verdict.notebook),
            name=f"{verdict.label} [{verdict.backend}]",
            time=f"{verdict.seconds:.3f}",
        )
        if verdict.status != "passed":
            tag = "failure" if verdict.status == "failed" else "skipped"
            detail = ElementTree.SubElement(case, tag, message=verdict.cause.partition("\n")[0])
            detail.text = verdict.cause
        if verdict.warnings:
            lines = [f"warning: {printable(warning)}" for warning in verdict.warnings]
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def as_html(verdicts: list[Verdict], pages: list[str | None]) -> bytes:
    """The grid of notebooks and cases. `pages` holds each verdict's executed notebook."""
    rows: dict[str, list[tuple[Verdict, str | None]]] = {}
    for verdict, page in zip(verdicts, pages, strict=True):
        rows.setdefault(verdict.notebook, []).append((verdict, page))
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = template.render(rows=rows, names=_names(verdicts), summary=summary(verdicts))
    return printable(page).encode()
