"""The arguments of `gpulib triage`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpulib.cli.options import positive


class End(StrEnum):
    end = "end"
    start = "start"


def triage(
    program: Annotated[Path, Argument(metavar="SCRIPT_OR_NOTEBOOK")],
    args: Annotated[list[str] | None, Argument(metavar="[-- ARGS]", help="The program's.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default a new ./triage.")] = None,
    budget: Annotated[float, Option(min=0, help="Seconds for shrinking.")] = 90,
    timeout: Annotated[float, Option(callback=positive, help="Seconds for each run.")] = 600,
    guard: Annotated[End, Option(help="The end of each array that a second try guards.")] = End.end,
) -> None:
    """Run a failing program, name the launch at fault, and write a small reproducer.

    Exit status: 0 if it is clean, 1 for a fault, 2 for a wrong call.
    """
    from gpulib.triage.command import triage

    raise typer.Exit(triage(program, args or [], out, budget, timeout, guard.value))
