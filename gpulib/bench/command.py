"""Run the benchmark's rows, and report them as a table and as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from gpulib.bench import arrays, products, sweep
from gpulib.bench.work import Work, installed, time_calls
from gpulib.faults import BackendError, GpulibError
from gpulib.runtime.backend import get_backend, gpu_problem
from gpulib.runtime.cache import write_whole
from gpulib.runtime.compiler import nvrtc_version
from gpulib.runtime.lines import count_as_users

WORKS = [*products.WORKS, *arrays.WORKS]
UNITS = {"TFLOP/s": 1e12, "TOP/s": 1e12, "GB/s": 1e9}

Row = dict[str, Any]


def bench(
    json_path: Path | None,
    works: Sequence[Work] = WORKS,
    seed: int | None = None,
    plot_path: Path | None = None,
) -> int:
    """Print the table, and return the exit status: 1 if any result was wrong.

    With a `seed`, the rows are those of the sweep.
    """
    for path in (json_path, plot_path):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise GpulibError(f"cannot write {path}. Name a file in a folder that exists.")
    backend = get_backend()
    if backend.name != "cuda":
        reason = gpu_problem() or "the emulator is in use: see `gpulib doctor`"
        raise BackendError(f"`gpulib bench` times a GPU, but {reason}.")
    if seed is not None:
        if not installed("torch"):
            raise BackendError("the sweep compares with PyTorch. Install a build that has CUDA.")
        works = sweep.works(seed)
    # A launch looks up the stack for the user's line. Let it find one as soon as in a script.
    count_as_users(str(Path(__file__).parent))
    progress = Console(stderr=True)
    steps = track(works, "Timing", console=progress, transient=True, auto_refresh=False)
    rows = [measure(work) for work in steps]
    versions = {"NVRTC": ".".join(map(str, nvrtc_version()))} | {
        name: module.__version__
        for name, module in (("CuPy", installed("cupy")), ("PyTorch", installed("torch")))
        if module
    }
    report: dict[str, Any] = {"device": backend.device_name, "versions": versions, "rows": rows}
    Console().print(table(report))
    if seed is not None:
        report |= {"seed": seed, "groups": summarise(rows)}
        Console().print(summary_table(report))
    if json_path:
        write_whole(json_path, json.dumps(report, indent=2).encode())
    if plot_path:
        from gpulib.bench.plot import plot

        write_whole(plot_path, plot(report))
    return int(any(row["status"] == "wrong" for row in rows))


def measure(work: Work) -> Row:
    """Check and time one work. A peer's `ratio` is gpulib's speed over that peer's."""
    try:
        contest = work.prepare()
        seconds = time_calls({"gpulib": contest.ours, **contest.peers})
    except AssertionError as error:
        return {"work": work.name, "status": "wrong", "reason": str(error).strip()}
    except MemoryError as error:
        return {"work": work.name, "status": "skipped", "reason": str(error)}
    ours, peers = seconds.pop("gpulib"), {}
    for name, theirs in seconds.items():
        share = contest.amount / contest.peer_amounts[name] if name in contest.peer_amounts else 1
        ratio = theirs / ours * share
        peers[name] = {"seconds": theirs, "ratio": ratio, "target": work.targets.get(name)}
    rate = contest.amount / ours / UNITS[contest.unit] if contest.unit else None
    measured = {"seconds": ours, "rate": rate, "unit": contest.unit, "peers": peers}
    return {"work": work.name, "group": work.group, "status": "timed", **measured}


def summarise(rows: list[Row]) -> list[dict[str, Any]]:
    """For each group of the sweep: its speed over PyTorch, as a geometric mean and at worst."""
    groups: dict[str, dict[str, float]] = {}
    for row in rows:
        if row["status"] == "timed":
            groups.setdefault(row["group"], {})[row["work"]] = row["peers"]["PyTorch"]["ratio"]
    singles = {work: r for name in sweep.SINGLES for work, r in groups.get(name, {}).items()}
    return [
        {
            "group": name,
            "shapes": len(ratios),
            "mean": geometric_mean(ratios.values()),
            "least": min(ratios.values()),
            "worst": min(ratios, key=ratios.__getitem__),
        }
        for name, ratios in ({"single 16-bit products": singles} | groups).items()
        if ratios
    ]


def summary_table(report: dict[str, Any]) -> Table:
    headings = "Group", "Shapes", "Geometric mean", "Least", "At"
    title = f"Speed over PyTorch, with seed {report['seed']}"
    result = Table(*headings, title=title, box=box.SIMPLE_HEAD)
    for group in report["groups"]:
        speeds = f"{group['mean']:.2f}", f"{group['least']:.2f}"
        result.add_row(group["group"], str(group["shapes"]), *speeds, group["worst"])
    return result


def table(report: dict[str, Any]) -> Table:
    versions = ", ".join(f"{name} {number}" for name, number in report["versions"].items())
    result = Table(
        title=f"{report['device']}; {versions}",
        caption="Speed is gpulib's over the peer's. Targets are for an H100; * marks a miss.",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for heading in ("Work", "µs", "Rate", "Peer", "µs", "Speed", "Target"):
        result.add_column(heading, justify="left" if heading in ("Work", "Peer") else "right")
    for row in report["rows"]:
        if row["status"] != "timed":
            result.add_row(f"{row['work']}: {row['status']}, {row['reason']}")
            continue
        rate = f"{row['rate']:.0f} {row['unit']}" if row["unit"] else ""
        ours = [row["work"], f"{row['seconds'] * 1e6:.1f}", rate]
        for name, peer in row["peers"].items():
            ratio, target = peer["ratio"], peer["target"]
            goal = f"{target:g}{'*' if ratio < target else ''}" if target else ""
            result.add_row(*ours, name, f"{peer['seconds'] * 1e6:.1f}", f"{ratio:.2f}", goal)
            ours = ["", "", ""]
        if not row["peers"]:
            result.add_row(*ours)
    return result
