"""The arguments of `gpulib run`."""

from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpulib.faults import check_options


def run(
    program: Annotated[str, Argument(metavar="PROGRAM", help="A Python script.")],
    args: Annotated[list[str] | None, Argument(metavar="[-- ARGS]", help="The program's.")] = None,
    module: Annotated[bool, Option("-m", help="PROGRAM is a module.")] = False,
    nan: Annotated[bool, Option("--nan", help="The first NaN that is stored is a fault.")] = False,
    allow: Annotated[
        list[str] | None, Option(metavar="KIND", help="Only warn about this kind of fault.")
    ] = None,
) -> None:
    """Run a CuPy, Triton or Numba program on the emulator, with its checks on. It needs no GPU.

    Exit status: 1 for a fault, 2 for a wrong call or a refusal, and otherwise the program's.
    """
    from gpulib.adapters.running.program import run

    try:
        options = check_options(nan, allow or ())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--allow") from None
    if problem := _module_problem(program) if module else _script_problem(Path(program)):
        raise typer.BadParameter(problem, param_hint="PROGRAM")
    raise typer.Exit(run(["-m" if module else "--", program, *(args or ())], options))


def _module_problem(name: str) -> str | None:
    package = name.partition(".")[0]
    if package and (PathFinder.find_spec(package, ["."]) or find_spec(package)):
        return None
    return f"there is no module {name}."


def _script_problem(path: Path) -> str | None:
    if not path.exists():
        return f"there is no file {path}."
    if path.suffix == ".ipynb":
        return "this runs scripts. For a notebook, use `gpulib triage` or `gpulib check`."
    if path.suffix == ".cu":
        return "this runs Python. Load a .cu file's kernels with gpulib.Module.from_file."
    return None
