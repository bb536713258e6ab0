"""Triage of the planted faults, each a plain CuPy program, beside compute-sanitizer.

    python benchmarks/planted_triage.py [-j JOBS] [--only TEXT]... [--caught] [--alone]

Exits 1 if triage misses a fault that compute-sanitizer catches, or raises a false alarm. With
--alone it leaves the sanitizer out, needs no GPU, and must miss nothing. No reproducers are
written. Each verdict is printed as it comes, and its notes go to standard error.
"""

import argparse
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from plant import REFUSED
from planted_faults import (
    SILENT,
    batches_of,
    is_alarm,
    print_table,
    sanitizer_commands,
    with_cupy,
)
from plants import GROUPS, PLANTS

import gpulib
from gpulib.faults import CheckOptions
from gpulib.runtime.compiler import include_folders
from gpulib.triage.causes import explain, leads
from gpulib.triage.reading import read_program
from gpulib.triage.runs import Runs
from gpulib.watch.options import RunOptions

SANITIZER, TRIAGE = "sanitizer, pool off", "triage"
UNNAMED, BROKEN = "failed, with no kernel named", "triage itself failed"
DETECTION = Path(__file__).parent.parent / "docs/detection.md"


def triaged(plant):
    """The verdict, with CuPy's pool on as it is by default."""
    flags = [f"-I{folder}" for folder in include_folders()]
    arguments = ["quiet", str(PLANTS.index(plant)), *flags]
    program = read_program(str(Path(__file__).with_name("plants_in_cupy.py")), arguments)
    checks = CheckOptions(nan=plant.kind == "nan")
    options = RunOptions(program, gpulib.backend_name(), 120, checks=checks)
    try:
        with Runs(options, "end", 90, lambda _: None) as runs:
            runs.start()
            finding = explain(runs)
    except Exception:
        sys.stderr.write(f"{plant.title}: {traceback.format_exc()}")
        return BROKEN
    fault, warnings = finding.fault, leads.warnings(runs)
    sys.stderr.write("\n".join([f"{plant.title}: {fault or finding.verdict}", *finding.told, ""]))
    if fault and not fault.kernel:
        return UNNAMED
    if fault:
        return REFUSED if fault.kind == "exception" else fault.kind
    kinds = [warning.kind for warning in warnings if warning.kind != "unchecked"]
    return f"{kinds[0]} (warning)" if kinds else SILENT


def caught_by_sanitizer(plants):
    """As docs/detection.md records it. Those that gpulib's GPU back end misses come first."""
    lines = DETECTION.read_text().splitlines()
    table = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
    on_gpu = {
        title: gpu
        for title, _, pool_on, pool_off, gpu, _ in table
        if is_alarm(pool_on) or is_alarm(pool_off)
    }
    caught = [plant for plant in plants if plant.title in on_gpu]
    return sorted(caught, key=lambda plant: is_alarm(on_gpu[plant.title]))


def sanitized(plants, pool):
    """For each plant, the first of the sanitizer's tools to raise an alarm."""
    batches = [
        pool.submit(with_cupy, batch, "off", command)
        for tool, command in sanitizer_commands().items()
        for batch in batches_of([plant for plant in plants if tool in plant.tools])
    ]
    verdicts = dict.fromkeys(plants, SILENT)
    for batch in batches:
        for plant, verdict in batch.result().items():
            if not is_alarm(verdicts[plant]):
                verdicts[plant] = verdict
    return verdicts


def is_caught(verdict):
    return is_alarm(verdict) and verdict not in (UNNAMED, BROKEN)


def is_wrong(plant, row):
    if plant.kind is None:
        return is_alarm(row[TRIAGE])
    return not is_caught(row[TRIAGE]) and is_alarm(row.get(SANITIZER, plant.kind))


def measure(plants, jobs, alone):
    started, rows = time.monotonic(), {plant: {} for plant in plants}
    with ThreadPoolExecutor(jobs) as pool:
        if not alone:
            rows = {plant: {SANITIZER: found} for plant, found in sanitized(plants, pool).items()}
        running = {pool.submit(triaged, plant): plant for plant in plants}
        for number, done in enumerate(as_completed(running), 1):
            plant = running[done]
            verdict = rows[plant][TRIAGE] = done.result()
            mark = "WRONG" if is_wrong(plant, rows[plant]) else "ok"
            progress = f"{number}/{len(plants)}, {time.monotonic() - started:.0f} s"
            print(f"[{progress}] {mark}: {plant.title}: {verdict}", flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", action="append", help="text in a row's or a table's title")
    parser.add_argument("--caught", action="store_true", help="only what compute-sanitizer catches")
    parser.add_argument("--alone", action="store_true", help="without compute-sanitizer")
    options = parser.parse_args()
    plants = [
        plant
        for name, group in GROUPS.items()
        for plant in group
        if not plant.could_hang
        and any(text in f"{name}: {plant.title}" for text in options.only or [""])
    ]
    if options.caught:
        plants = caught_by_sanitizer(plants)
    if not plants:
        parser.error("no planted fault fits these options")
    os.environ["GPULIB_SPARE"] = "0"  # every core is busy already
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # a context opens fewer channels
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or each triage would wait to pass input on
    rows = measure(plants, options.jobs, options.alone)
    print_table("Planted fault", {plant.title: row for plant, row in rows.items()})
    faulty = [row for plant, row in rows.items() if plant.kind]
    for column in rows[plants[0]]:
        print(f"{column}: {sum(is_caught(row[column]) for row in faulty)} of {len(faulty)}")
    wrong = [plant.title for plant, row in rows.items() if is_wrong(plant, row)]
    print(*(f"Wrong: {title}" for title in wrong), sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
