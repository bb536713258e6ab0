"""`gpulib doctor`: verdicts on this machine's CUDA set-up, and the cure for each problem."""

import json
from dataclasses import asdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpulib.doctor import libraries, toolkit
from gpulib.doctor.diagnosis import Diagnosis, Facts
from gpulib.doctor.probes import survey

_COLOURS = {"ok": "green", "note": "cyan", "warning": "yellow", "broken": "red"}


def doctor(as_json: bool) -> int:
    """Print the findings. Returns the exit status."""
    findings = judge(survey())
    if as_json:
        print(json.dumps({"checks": [asdict(found) for found in findings]}, indent=2))
    else:
        table = Table.grid(padding=(0, 2))
        for found in findings:
            cure = (f"\nCure: {found.cure}", "bold") if found.cure else ""
            verdict = Text(found.verdict, _COLOURS[found.verdict])
            table.add_row(verdict, found.check, Text.assemble(found.finding, cure))
        Console().print(table)
    return int(any(found.verdict == "broken" for found in findings))


def judge(facts: dict[str, Facts]) -> list[Diagnosis]:
    return [*toolkit.judge(facts), *libraries.judge(facts)]
