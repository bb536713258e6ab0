"""The arguments of `gpulib triage`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpulib.cli.options import Allow, Autotune, GpuName, Nan, Order, Precision, checks, positive
from gpulib.emulator.gpus import VARIABLE
from gpulib.runtime.backend import backend_name
from gpulib.runtime.driver import gpu_for_replays


class GuardedEnd(StrEnum):
    end = "end"
    start = "start"


def triage(
    program: Annotated[
        str, Argument(metavar="PROGRAM", help="A script, a notebook or a .cu file.")
    ],
    args: Annotated[list[str] | None, Argument(metavar="[-- ARGS]", help="The program's.")] = None,
    module: Annotated[bool, Option("-m", help="PROGRAM is a module, such as pytest.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default a new ./triage.")] = None,
    budget: Annotated[float, Option(min=0, help="Seconds beyond the program's runs.")] = 90,
    timeout: Annotated[float, Option(callback=positive, help="Seconds for each run.")] = 600,
    guard: Annotated[
        GuardedEnd, Option(help="The end of each array that a second try guards.")
    ] = GuardedEnd.end,
    gpu: GpuName = None,
    nan: Nan = False,
    precision: Precision = False,
    allow: Allow = None,
    autotune: Autotune = None,
    order: Order = None,
    rerun_in_place: Annotated[
        bool,
        Option("--rerun-in-place", help="Later runs are in its own folder, and nothing is undone."),
    ] = False,
) -> None:
    """Run a failing program, name the launch at fault, and write a small reproducer.

    Exit status: 0 if no fault is found, 1 for a fault, 2 for a wrong call or a refusal.
    """
    from gpulib.triage.command import triage
    from gpulib.triage.reading import read_program
    from gpulib.watch.options import RunOptions

    asked = checks(nan, allow, autotune, order, precision)
    options = RunOptions(read_program(program, args or [], module), backend_name(), timeout, asked)
    if options.backend == "cuda":
        os.environ[VARIABLE] = gpu_for_replays().name
    raise typer.Exit(triage(options, out, budget, guard.value, rerun_in_place))
