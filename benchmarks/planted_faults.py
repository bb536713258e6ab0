"""Planted faults against CuPy alone, compute-sanitizer and gpulib, as a Markdown table.

    python benchmarks/planted_faults.py

Exits 1 if gpulib misses a fault that a peer catches, if the emulator misses one or gives it the
wrong kind, or if gpulib raises a false alarm. Without a GPU it measures the emulator alone.
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import plants
from plants import PLANTS, REFUSED

import gpulib
from gpulib.runtime.backend import backend_name
from gpulib.runtime.compiler import include_folders

SILENT, NOT_RUN = "–", "not run"
EMULATOR = "gpulib, emulator"


class Library:
    def array(values):
        return gpulib.asarray(values)

    def empty(n, dtype="f4"):
        return gpulib.empty(n, dtype)

    def dangling(n):
        return ctypes.c_void_p(gpulib.asarray(np.ones(n, "f4")).ptr)


def launch(plant):
    kernel, arguments = gpulib.Kernel(plant.source, "planted"), plant.arguments(Library)
    try:
        kernel((1,), (plant.threads,), arguments)
    except (TypeError, ValueError):
        return REFUSED
    gpulib.synchronize()
    return SILENT


def with_gpulib(plant, **settings):
    outcome = gpulib.isolate(launch, plant, **settings)
    if outcome.fault and outcome.fault.kind in ("exception", "timeout"):
        raise RuntimeError(f"{plant.title} did not run: {outcome}")
    return outcome.fault.kind if outcome.fault else outcome.value


def run_cupy(plant, pool, wrapper=()):
    """What the process printed, and how CuPy or the driver stopped it, if either did."""
    flags = [f"-I{folder}" for folder in include_folders()]
    command = [*wrapper, sys.executable, plants.__file__, str(PLANTS.index(plant)), pool, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if "launching" not in done.stdout:
        raise RuntimeError(f"{plant.title} did not run:\n{done.stdout}{done.stderr}")
    return done.stdout, "error" if done.returncode else SILENT


def with_cupy(plant):
    return run_cupy(plant, "on")[1]


def with_sanitizer(plant, pool):
    for tool in plant.tools:
        wrapper = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
        printed, verdict = run_cupy(plant, pool, wrapper)
        if int(re.search(r"(?:ERROR|RACECHECK) SUMMARY: (\d+)", printed)[1]):
            return tool
        if verdict != SILENT:
            return verdict
    return SILENT


def choose_columns():
    emulator = {EMULATOR: partial(with_gpulib, backend="cpu")}
    if backend_name() != "cuda":
        return emulator
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer is not on PATH. It comes with the CUDA toolkit.")
    return {
        "CuPy alone": with_cupy,
        "sanitizer, pool on": partial(with_sanitizer, pool="on"),
        "sanitizer, pool off": partial(with_sanitizer, pool="off"),
        "gpulib, GPU, end guarded": partial(with_gpulib, backend="cuda", guard="end"),
        "gpulib, GPU, start guarded": partial(with_gpulib, backend="cuda", guard="start"),
    } | emulator


def measure(plant, column, run):
    if plant.could_hang and column != EMULATOR:
        return NOT_RUN
    verdict = run(plant)
    print(f"{plant.title} / {column}: {verdict}", file=sys.stderr)
    return verdict


def is_alarm(verdict):
    return verdict not in (SILENT, NOT_RUN)


def complaints(plant, row):
    """The emulator must name every fault, so gpulib then misses nothing that a peer catches."""
    owed = plant.kind or SILENT
    if row[EMULATOR] != owed:
        peers = [name for name in row if not name.startswith("gpulib") and is_alarm(row[name])]
        yield f"{plant.title}: the emulator gave {row[EMULATOR]}, not {owed}; caught by {peers}"
    for name, verdict in row.items():
        if name.startswith("gpulib, GPU") and plant.kind in (None, REFUSED) and verdict != owed:
            yield f"{plant.title}: {name} gave {verdict}, not {owed}"


def main():
    os.environ["GPULIB_SPARE"] = "0"  # every core is busy already
    started, columns = time.monotonic(), choose_columns()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [{c: pool.submit(measure, p, c, run) for c, run in columns.items()} for p in PLANTS]
    rows = {
        plant: {column: job.result() for column, job in row.items()}
        for plant, row in zip(PLANTS, jobs, strict=True)
    }
    faulty = [row for plant, row in rows.items() if plant.kind]
    caught = [f"**{sum(is_alarm(row[column]) for row in faulty)}**" for column in columns]
    table = [["Planted fault", *columns], ["---"] * (len(columns) + 1)]
    table += [[plant.title, *row.values()] for plant, row in rows.items()]
    for cells in [*table, [f"**Caught, of {len(faulty)}**", *caught]]:
        print("|", " | ".join(cells), "|")
    problems = [text for plant, row in rows.items() for text in complaints(plant, row)]
    print("", *problems, f"Measured in {time.monotonic() - started:.0f} s.", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
