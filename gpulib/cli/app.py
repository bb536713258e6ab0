"""The `gpulib` program: its list of commands, and how it reports an error."""

import io
import sys
import warnings
from typing import Annotated

import typer
from typer import Option

from gpulib.cli import bench, check, doctor, notebook, run, triage
from gpulib.faults import GpulibError

app = typer.Typer(
    help="Reproduce, survive, diagnose and shrink GPU failures, with a GPU or without.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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


app.command()(run.run)
app.command()(check.check)
app.command()(notebook.new)
app.command(context_settings={"ignore_unknown_options": True})(notebook.lab)
app.command()(bench.bench)
app.command()(triage.triage)
app.command()(check.bisect)
app.command()(doctor.doctor)


def main() -> None:
    # jsonschema loads this optional grammar wherever JupyterLab is installed. It takes seconds,
    # and no notebook's schema uses it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack a character of a report
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gpulib")
    except (GpulibError, OSError) as error:
        print(f"gpulib: {error}", file=sys.stderr)
        sys.exit(2)
