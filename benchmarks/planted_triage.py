"""Triage of the planted faults, each a plain CuPy program, beside compute-sanitizer. Needs a GPU.

    python benchmarks/planted_triage.py [-j JOBS] [--only TEXT] [--alone]

Exits 1 if triage misses a fault that compute-sanitizer catches, or raises a false alarm. With
--alone it leaves the sanitizer out, and then must miss nothing. No reproducers are written.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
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

from gpulib.faults import CheckOptions
from gpulib.runtime.compiler import include_folders
from gpulib.triage.investigation import Investigation
from gpulib.triage.reading import read_program
from gpulib.triage.watch.run import RunOptions

SANITIZER, TRIAGE = "sanitizer, pool off", "triage"


def triaged(plant):
    """The verdict, with CuPy's pool on as it is by default."""
    arguments = ["on", str(PLANTS.index(plant)), *(f"-I{folder}" for folder in include_folders())]
    program = read_program(str(Path(__file__).with_name("plants_in_cupy.py")), arguments)
    options = RunOptions(program, "cuda", 120, checks=CheckOptions(nan=plant.kind == "nan"))
    finding = Investigation(options, "end", 90, say=lambda _: None).run(on_progress=lambda: None)
    fault, warnings = finding.fault, finding.run.warnings
    print(f"{plant.title}: {fault or finding.verdict}", *finding.notes, sep="\n", file=sys.stderr)
    if fault and fault.kind == "exception":
        return REFUSED if fault.kernel else "error"
    if fault:
        return fault.kind
    kinds = [warning.kind for warning in warnings if warning.kind != "unchecked"]
    return f"{kinds[0]} (warning)" if kinds else SILENT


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


def is_wrong(plant, row):
    if plant.kind is None:
        return is_alarm(row[TRIAGE])
    return not is_alarm(row[TRIAGE]) and is_alarm(row.get(SANITIZER, plant.kind))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count() // 2)
    parser.add_argument("--only", action="append", help="text in a row's or a table's title")
    parser.add_argument("--alone", action="store_true", help="without compute-sanitizer")
    options = parser.parse_args()
    plants = [
        plant
        for name, group in GROUPS.items()
        for plant in group
        if not plant.could_hang
        and any(text in f"{name}: {plant.title}" for text in options.only or [""])
    ]
    if not plants:
        parser.error(f"no title holds {' or '.join(map(repr, options.only))}")
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = {plant: {} for plant in plants}
        if not options.alone:
            rows = {plant: {SANITIZER: found} for plant, found in sanitized(plants, pool).items()}
        for plant, verdict in zip(plants, pool.map(triaged, plants), strict=True):
            rows[plant][TRIAGE] = verdict
    print_table("Planted fault", {plant.title: row for plant, row in rows.items()})
    faulty = [row for plant, row in rows.items() if plant.kind]
    for column in rows[plants[0]]:
        print(f"{column}: {sum(is_alarm(row[column]) for row in faulty)} of {len(faulty)}")
    wrong = [plant.title for plant, row in rows.items() if is_wrong(plant, row)]
    print(*(f"Wrong: {title}" for title in wrong), sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
