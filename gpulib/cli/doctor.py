"""The arguments of `gpulib doctor`."""

from typing import Annotated

import typer
from typer import Option


def doctor(json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Check this machine's CUDA set-up, and say what cures each problem.

    Exit status: 1 if something is broken, and 0 otherwise.
    """
    from gpulib.doctor.command import doctor

    raise typer.Exit(doctor(json))
