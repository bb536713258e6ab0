"""The command line. Each command imports what it needs, so that one broken part stops no other."""

import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpulib.faults import GpulibError

app = typer.Typer(
    help="Reproduce, survive, diagnose and shrink GPU failures, with a GPU or without.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Backend(StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"


class End(StrEnum):
    end = "end"
    start = "start"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gpulib {version('gpulib')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"


def _positive(seconds: float) -> float:
    if not seconds > 0:
        raise typer.BadParameter("it must be more than 0 seconds.")
    return seconds


@app.command()
def check(
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="[NOTEBOOK_OR_FOLDER]...",
            help="By default ./notebooks, or else the notebooks that come with gpulib.",
        ),
    ] = None,
    backend: Annotated[
        Backend, Option(envvar="GPULIB_BACKEND", case_sensitive=False, help="cpu is the emulator.")
    ] = Backend.auto,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, help="Cases at once. One a core, up to 8.")
    ] = None,
    timeout: Annotated[float, Option(callback=_positive, help="Seconds for each case.")] = 600,
    out: Annotated[Path, Option(metavar="DIR", help="For the executed notebooks.")] = Path(
        "results"
    ),
    json: Annotated[Path | None, Option(metavar="FILE", help="Write JSON.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, Option(metavar="DIR", help="Write a static site.")] = None,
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


@app.command()
def new(name: str) -> None:
    """Write NAME.ipynb, a reproducer skeleton that runs."""
    from gpulib.notebook.skeleton import new

    print(f"Wrote {new(name)}. `gpulib check` on it runs its cases.")


@app.command(context_settings={"ignore_unknown_options": True})
def lab(
    arguments: Annotated[list[str] | None, Argument(metavar="[FOLDER] [JUPYTER_OPTION]...")] = None,
) -> None:
    """Copy gpulib's notebooks into FOLDER, and open them in JupyterLab.

    The default is ./notebooks. Nothing is overwritten. Options such as --no-browser go to Jupyter.
    """
    from gpulib.notebook.bundle import lab

    options = list(arguments or [])
    folder = options.pop(0) if options and not options[0].startswith("-") else "notebooks"
    lab(Path(folder), options)


@app.command()
def bench(
    json: Annotated[Path | None, Option(metavar="FILE", help="Write JSON.")] = None,
) -> None:
    """Time gpulib's kernels on this GPU, beside PyTorch and CuPy where they are installed.

    Exit status: 1 if a kernel's result was wrong, and 2 without a GPU.
    """
    from gpulib.bench.command import bench

    raise typer.Exit(bench(json))


@app.command()
def triage(
    program: Annotated[Path, Argument(metavar="SCRIPT_OR_NOTEBOOK")],
    args: Annotated[list[str] | None, Argument(metavar="[-- ARGS]", help="The program's.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default a new ./triage.")] = None,
    budget: Annotated[float, Option(min=0, help="Seconds for shrinking.")] = 90,
    timeout: Annotated[float, Option(callback=_positive, help="Seconds for each run.")] = 600,
    guard: Annotated[End, Option(help="The end of each array that a second try guards.")] = End.end,
) -> None:
    """Run a failing program, name the launch at fault, and write a small reproducer.

    Exit status: 0 if it is clean, 1 for a fault, 2 for a wrong call.
    """
    from gpulib.triage.command import triage

    raise typer.Exit(triage(program, args or [], out, budget, timeout, guard.value))


@app.command()
def bisect(
    notebook: Path,
    package: str,
    old: str,
    new: str,
    values: Annotated[
        list[str] | None,
        Option("--parameter", "-p", metavar="NAME=VALUE", help="Set a notebook's parameter."),
    ] = None,
    timeout: Annotated[float, Option(callback=_positive, help="Seconds for each run.")] = 600,
) -> None:
    """Find the release of PACKAGE at which the verdict of a notebook's first case changes.

    Exit status: 0 if it is found, 1 if nothing changes, 2 for a wrong call.
    """
    from gpulib.check.bisect import bisect

    if not all("=" in text for text in values or []):
        raise typer.BadParameter("write it as NAME=VALUE.", param_hint="-p")
    typed = dict(text.split("=", 1) for text in values or [])
    raise typer.Exit(0 if bisect(notebook, package, old, new, typed, timeout) else 1)


@app.command()
def doctor(json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Check this machine's CUDA set-up, and say what cures each problem.

    Exit status: 1 if something is broken, and 0 otherwise.
    """
    from gpulib.doctor.command import doctor

    raise typer.Exit(doctor(json))


def main() -> None:
    # jsonschema loads this optional grammar wherever JupyterLab is installed. It takes seconds,
    # and no notebook's schema uses it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    try:
        app(prog_name="gpulib")
    except (GpulibError, OSError) as error:
        print(f"gpulib: {error}", file=sys.stderr)
        sys.exit(2)
