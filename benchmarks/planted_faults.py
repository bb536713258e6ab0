"""Planted faults against CuPy alone, compute-sanitizer and gpulib, as Markdown tables.

    python benchmarks/planted_faults.py [-j JOBS] [--only TEXT]...

Exits 1 if gpulib misses a fault, gives it the wrong kind on the emulator, or raises a false alarm.
Without a GPU it measures the emulator alone. The peers' own reports go to standard error.
"""

import argparse
import ctypes
import os
import re
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from plant import ALL_TOOLS, REFUSED
from plants import GROUPS, PLANTS

import gpulib
from gpulib.runtime.compiler import include_folders
from gpulib.runtime.loading import CompileWarning

SILENT, NOT_RUN = "–", "not run"
ALONE, GPU, EMULATOR = "CuPy alone", "gpulib, GPU", "gpulib, emulator"
SANITIZED = {"sanitizer, pool on": "on", "sanitizer, pool off": "off"}
BATCH = 16  # plants that share a process until one ends it, because GPU contexts open slowly


class Library:
    def array(values):
        return gpulib.asarray(values)

    def empty(n, dtype="f4"):
        return gpulib.empty(n, dtype)

    def dangling(n):
        return ctypes.c_void_p(gpulib.asarray(np.ones(n, "f4")).ptr)


def launch(plant):
    warnings.simplefilter("ignore", CompileWarning)  # the kernels share unused variables
    kernel = gpulib.Kernel(plant.source, "planted", enable_cooperative_groups=plant.cooperative)
    arguments = plant.arguments(Library)
    try:
        kernel((plant.blocks,), (plant.threads,), arguments)
    except (TypeError, ValueError):
        return REFUSED
    gpulib.synchronize()
    if plant.copies_back:
        arguments[-1].get()
    return SILENT


def isolated(plant, **settings):
    outcome = gpulib.isolate(launch, plant, **settings)
    if outcome.fault and outcome.fault.kind in ("exception", "timeout"):
        print(f"{plant.title}: {outcome}", file=sys.stderr)
        return NOT_RUN
    if outcome.fault:
        return outcome.fault.kind
    return f"{outcome.warnings[0].kind} (warning)" if outcome.warnings else outcome.value


def on_emulator(plants):
    return {plant: isolated(plant, backend="cpu", nan=True) for plant in plants}


def on_gpu(plants):
    """Guard the end of each array, and if that finds nothing, the start."""
    verdicts = {}
    for plant in plants:
        verdict = isolated(plant, backend="cuda", guard="end")
        if verdict == SILENT and is_alarm(other := isolated(plant, backend="cuda", guard="start")):
            verdict = f"{other} (start)"
        verdicts[plant] = verdict
    return verdicts


def with_cupy(plants, pool="on", sanitizer=()):
    """Each verdict is the sanitizer's tool if that reported the kernel, or else an error's."""
    verdicts, script = {}, Path(__file__).with_name("plants_in_cupy.py")
    flags = [f"-I{folder}" for folder in include_folders()]
    while left := [str(PLANTS.index(plant)) for plant in plants if plant not in verdicts]:
        command = [*sanitizer, sys.executable, str(script), pool, ",".join(left), *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        print(*command, f"\n{done.stdout}{done.stderr}", file=sys.stderr)
        launched = re.findall(r"launching (\d+)", done.stdout)
        if not launched:
            raise RuntimeError(f"{script.name} launched nothing:\n{done.stdout}{done.stderr}")
        for number in launched:
            verdict = SILENT if f"finished {number}\n" in done.stdout else "error"
            if re.search(rf"^=========.*plant_{number}_", done.stdout, re.M):
                verdict = sanitizer[2]
            if len(plants) == 1 and re.search(r"ERROR SUMMARY: [1-9]", done.stdout):
                verdict = sanitizer[2]  # a report about a copy names no kernel
            verdicts[PLANTS[int(number)]] = verdict
    return verdicts


def sanitizer_commands():
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer is not on PATH. It comes with the CUDA toolkit.")
    common = ["--report-api-errors=no", "--print-limit=0", "--show-backtrace=device"]
    commands = {tool: ["compute-sanitizer", "--tool", tool, *common] for tool in ALL_TOOLS}
    commands["memcheck"].append("--destroy-on-device-error=kernel")
    if "--initcheck-address-space" in subprocess.getoutput("compute-sanitizer --help"):
        commands["initcheck"].append("--initcheck-address-space=all")
    return commands


def plan(plants):
    """Each column's name, a function that gives verdicts, and the plants to give it."""
    if gpulib.backend_name() == "cuda":
        safe, commands = [plant for plant in plants if not plant.could_hang], sanitizer_commands()
        yield ALONE, with_cupy, safe
        for column, pool in SANITIZED.items():
            for tool, command in commands.items():
                fitting = [plant for plant in safe if tool in plant.tools]
                yield column, partial(with_cupy, pool=pool, sanitizer=command), fitting
        yield GPU, on_gpu, safe
    yield EMULATOR, on_emulator, plants


def batches_of(plants):
    """A fault in a copy to the host gets a process to itself, so that any report is about it."""
    alone = [plant for plant in plants if plant.kind and plant.copies_back]
    shared = [plant for plant in plants if plant not in alone]
    yield from (shared[start : start + BATCH] for start in range(0, len(shared), BATCH))
    yield from ([plant] for plant in alone)


def measure(plants, jobs):
    """A row of verdicts for each plant. Of a column's tools, the first to raise an alarm counts."""
    with ThreadPoolExecutor(jobs) as pool:
        batches = [
            (column, pool.submit(run, batch))
            for column, run, chosen in plan(plants)
            for batch in batches_of(chosen)
        ]
    rows = {plant: {column: NOT_RUN for column, _ in batches} for plant in plants}
    for column, batch in batches:
        for plant, verdict in batch.result().items():
            if not is_alarm(rows[plant][column]):
                rows[plant][column] = verdict
    return rows


def is_alarm(verdict):
    return verdict not in (SILENT, NOT_RUN)


def complaints(plant, row):
    """The emulator must name every fault, so gpulib then misses nothing that a peer catches."""
    owed = plant.kind or SILENT
    for column in (EMULATOR, GPU) if plant.kind in (None, REFUSED) else (EMULATOR,):
        if row.get(column, owed).removesuffix(" (warning)") != owed:
            yield f"{plant.title}: {column} gave {row[column]}, not {owed}"
    if row.get(GPU) == NOT_RUN and not plant.could_hang:
        yield f"{plant.title}: it did not run on the GPU"


def print_table(heading, rows):
    """`rows` has, for each row's title, its cell in each column."""
    columns = list(next(iter(rows.values())))
    table = [[heading, *columns], ["---"] * (len(columns) + 1)]
    table += [[title, *row.values()] for title, row in rows.items()]
    for cells in table:
        print("|", " | ".join(cells), "|")
    print()


def alarms(rows):
    return {column: str(sum(is_alarm(row[column]) for row in rows)) for column in rows[0]}


def print_tables(rows):
    totals = {}
    for name, group in GROUPS.items():
        measured = [plant for plant in group if plant in rows]
        if measured:
            print_table(name, {plant.title: rows[plant] for plant in measured})
        if faulty := [rows[plant] for plant in measured if plant.kind]:
            totals[f"{name}, of {len(faulty)}"] = alarms(faulty)
    if correct := [row for plant, row in rows.items() if not plant.kind]:
        totals[f"False alarms, of {len(correct)} correct kernels"] = alarms(correct)
    print_table("Caught", totals)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-j", "--jobs", type=int, default=2 * os.cpu_count())
    parser.add_argument("--only", action="append", help="text in a row's or a table's title")
    options = parser.parse_args()
    plants = [
        plant
        for name, group in GROUPS.items()
        for plant in group
        if any(text in f"{name}: {plant.title}" for text in options.only or [""])
    ]
    if not plants:
        parser.error(f"no title holds {' or '.join(map(repr, options.only))}")
    os.environ["GPULIB_SPARE"] = "0"  # every core is busy already
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # a context opens fewer channels
    started, rows = time.monotonic(), measure(plants, options.jobs)
    print_tables(rows)
    problems = [text for plant, row in rows.items() for text in complaints(plant, row)]
    print(*problems, f"Measured in {time.monotonic() - started:.0f} s.", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
