"""The arguments of `gpulib bench`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option


def bench(
    json: Annotated[Path | None, Option(metavar="FILE", help="Write JSON.")] = None,
) -> None:
    """Time gpulib's kernels on this GPU, beside PyTorch and CuPy where they are installed.

    Exit status: 1 if a kernel's result was wrong, and 2 without a GPU.
    """
    from gpulib.bench.command import bench

    raise typer.Exit(bench(json))
