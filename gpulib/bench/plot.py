"""The sweep as a picture: each shape's speed over PyTorch, against how long PyTorch takes."""

from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from gpulib.bench.sweep import SINGLES

PANELS = {"Single 16-bit products": SINGLES, "The rest": ("batches", "float64", "softmax")}
TICKS = (0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 4)


def plot(report: dict[str, Any]) -> bytes:
    """A PNG image."""
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (title, groups) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        for group, marker in zip(groups, "os^D", strict=False):
            peers = [row["peers"]["PyTorch"] for row in report["rows"] if row.get("group") == group]
            times, ratios = [p["seconds"] * 1e6 for p in peers], [p["ratio"] for p in peers]
            axes.loglog(times, ratios, marker, markersize=5, alpha=0.8, label=group)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.axhline(0.9, color="grey", linewidth=0.8, linestyle=":")
        low, high = axes.get_ylim()
        ticks = [tick for tick in TICKS if low <= tick <= high]
        axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_yticks([], minor=True)
        axes.set(title=title, xlabel="PyTorch's time, µs", ylabel="gpulib's speed over PyTorch's")
        axes.legend(frameon=False)
    figure.suptitle(f"{report['device']}, seed {report['seed']}", fontsize="medium")
    image = BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
