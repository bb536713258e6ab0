"""What the options of several commands share."""

import os
from typing import Annotated

import typer
from typer import Option

from gpulib.emulator.gpus import GPUS, VARIABLE, chosen_gpu
from gpulib.faults import CheckOptions, check_options


def positive(seconds: float) -> float:
    if not seconds > 0:
        raise typer.BadParameter("it must be more than 0 seconds.")
    return seconds


def _choose_gpu(name: str | None) -> str:
    """The choice goes by the environment, so that every process of the run has it."""
    try:
        gpu = chosen_gpu(name)
    except ValueError as error:
        raise typer.BadParameter(f"--{error}") from None
    if name:
        os.environ[VARIABLE] = gpu.name
    return gpu.name


GpuName = Annotated[
    str | None,
    Option("--gpu", metavar="|".join(GPUS), callback=_choose_gpu, help="What the emulator is."),
]
Nan = Annotated[bool, Option("--nan", help="The first NaN that a kernel stores is a fault.")]
Precision = Annotated[
    bool, Option("--precision", help="A result that is far from the exact one is a fault.")
]
Allow = Annotated[
    list[str] | None,
    Option(
        metavar="KIND[:PATTERN]", help="Only warn about this kind, in a kernel or at FILE:LINE."
    ),
]
Order = Annotated[
    int | None, Option(metavar="SEED", help="Run blocks and warps in another legal order.")
]
Autotune = Annotated[
    int | None, Option(metavar="N", help="Check only an autotuner's first N configurations.")
]


def checks(
    nan: bool, allow: list[str] | None, autotune: int | None, order: int | None, precision: bool
) -> CheckOptions:
    try:
        return check_options(nan, allow or (), autotune, order, precision)
    except ValueError as error:
        raise typer.BadParameter(f"--{error}") from None
