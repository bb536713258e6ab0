"""The arguments of `gpulib check` and `gpulib bisect`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpulib.cli.options import GpuName, positive


class BackendChoice(StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"


def check(
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="[NOTEBOOK_OR_FOLDER]...",
            help="By default ./notebooks, or else the notebooks that come with gpulib.",
        ),
    ] = None,
    backend: Annotated[
        BackendChoice,
        Option(envvar="GPULIB_BACKEND", case_sensitive=False, help="cpu is the emulator."),
    ] = BackendChoice.auto,
    gpu: GpuName = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, help="Cases at once. One a core, up to 8.")
    ] = None,
    timeout: Annotated[float, Option(callback=positive, help="Seconds for each case.")] = 600,
    out: Annotated[Path, Option(metavar="DIR", help="For the executed notebooks.")] = Path(
        "results"
    ),
    json: Annotated[Path | None, Option(metavar="FILE", help="Write JSON.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, Option(metavar="DIR", help="Write DIR/index.html.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the cases on this Dask cluster.")
    ] = None,
) -> None:
    """Run every case of some reproducer notebooks.

    Exit status: 0 if a case passed and none failed, 2 for a wrong call or an unreadable file,
    and 1 otherwise.
    """
    from gpulib.check.command import check
    from gpulib.check.outputs import Outputs

    outputs = Outputs(out, json, junit, html)
    raise typer.Exit(check(paths or [], outputs, backend.value, timeout, jobs, scheduler))


def bisect(
    notebook: Path,
    package: str,
    old: str,
    new: str,
    values: Annotated[
        list[str] | None,
        Option("--parameter", "-p", metavar="NAME=VALUE", help="Set a notebook's parameter."),
    ] = None,
    timeout: Annotated[float, Option(callback=positive, help="Seconds for each run.")] = 600,
) -> None:
    """Find the release of PACKAGE at which the verdict of a notebook's first case changes.

    Exit status: 0 if it is found, 1 if nothing changes, 2 for a wrong call.
    """
    from gpulib.check.bisect import bisect

    if not all("=" in text for text in values or []):
        raise typer.BadParameter("write it as NAME=VALUE.", param_hint="-p")
    typed = dict(text.split("=", 1) for text in values or [])
    raise typer.Exit(0 if bisect(notebook, package, old, new, typed, timeout) else 1)
