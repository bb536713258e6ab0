"""The arguments of `gpulib new` and `gpulib lab`."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def new(name: str) -> None:
    """Write NAME.ipynb, a reproducer skeleton that runs."""
    from gpulib.notebook.skeleton import new

    print(f"Wrote {new(name)}. `gpulib check` on it runs its cases.")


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
