"""The arguments of `gpulib run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpulib.cli.options import Allow, Autotune, GpuName, Nan, Order, Precision, checks

_NOT_SCRIPTS = {
    ".ipynb": "this runs scripts. For a notebook, use `gpulib triage` or `gpulib check`.",
}


def run(
    program: Annotated[str, Argument(metavar="PROGRAM", help="A Python script, or a .cu file.")],
    args: Annotated[list[str] | None, Argument(metavar="[-- ARGS]", help="The program's.")] = None,
    module: Annotated[bool, Option("-m", help="PROGRAM is a module.")] = False,
    gpu: GpuName = None,
    nan: Nan = False,
    precision: Precision = False,
    allow: Allow = None,
    autotune: Autotune = None,
    order: Order = None,
) -> None:
    """Run a CuPy, Triton or Numba program on the emulator, with its checks on. It needs no GPU.

    Exit status: 1 for a fault, 2 for a wrong call or a refusal, and otherwise the program's.
    """
    from gpulib.triage.reading import read_program
    from gpulib.watch.command import run

    asked = checks(nan, allow, autotune, order, precision)
    if not module and (problem := _NOT_SCRIPTS.get(Path(program).suffix)):
        raise typer.BadParameter(problem, param_hint="PROGRAM")
    raise typer.Exit(run(read_program(program, args or [], module), asked))
