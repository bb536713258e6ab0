"""What the options of several commands share."""

from typing import Annotated

import typer
from typer import Option

from gpulib.faults import CheckOptions, check_options


def positive(seconds: float) -> float:
    if not seconds > 0:
        raise typer.BadParameter("it must be more than 0 seconds.")
    return seconds


Nan = Annotated[bool, Option("--nan", help="The first NaN that a kernel stores is a fault.")]
Allow = Annotated[
    list[str] | None,
    Option(
        metavar="KIND[:PATTERN]", help="Only warn about this kind, in a kernel or at FILE:LINE."
    ),
]
Autotune = Annotated[
    int | None, Option(metavar="N", help="Check only an autotuner's first N configurations.")
]


def checks(nan: bool, allow: list[str] | None, autotune: int | None) -> CheckOptions:
    try:
        return check_options(nan, allow or (), autotune)
    except ValueError as error:
        raise typer.BadParameter(f"--{error}") from None
