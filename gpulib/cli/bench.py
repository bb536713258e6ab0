"""The arguments of `gpulib bench`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

PUBLISHED_SEED = 2027


def bench(
    json: Annotated[Path | None, Option(metavar="FILE", help="Write JSON.")] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Time products and softmax at many shapes instead.")
    ] = False,
    seed: Annotated[int | None, Option(help="Draws the sweep's shapes.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the sweep as a PNG.")] = None,
) -> None:
    """Time gpulib's kernels on this GPU, beside PyTorch and CuPy where they are installed.

    Exit status: 1 if a kernel's result was wrong, and 2 without a GPU.
    """
    from gpulib.bench.command import bench

    if not sweep and (seed is not None or plot):
        raise typer.BadParameter("--seed and --plot go with --sweep.")
    if sweep and seed is None:
        seed = PUBLISHED_SEED
    raise typer.Exit(bench(json, seed=seed, plot_path=plot))
