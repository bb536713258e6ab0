"""Journals that were recorded on a GPU, which drive the causes where there is none.

After a change to an entry, or to the experiments that a cause asks for, record again on a GPU:

    cd tests && python -m triage.recording [--out FOLDER] [NAME ...]
"""

import argparse
import json
import os
import re
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from triage_tools import investigate, said

import gpulib
from gpulib.triage.runs import Runs
from gpulib.watch import journal
from gpulib.watch.entries import Run

HERE = Path(__file__).parent
JOURNALS = HERE / "journals"
PROGRAMS = {path.stem: path for path in sorted(HERE.glob("*/*.py"))}
# These stand for folders that differ from one machine to the next.
PLACES = {
    "$TESTS": str(HERE),
    "$PACKAGES": sysconfig.get_path("purelib"),
    "$GPULIB": str(Path(gpulib.__file__).parent),
}
LARGEST = 8 << 20  # bytes of a program's journals and arrays, before they are compressed


def recording_into(folder):
    class Recording(Runs):
        def _run(self, name, options, in_place):
            run = super()._run(name, options, in_place)
            if options.backend == "cpu":
                return run
            (folder / name).mkdir()
            for array in run.folder.glob("*.npy"):
                (folder / name / array.name).write_bytes(array.read_bytes())
            lines = (run.folder / journal.FILE).read_text("ascii").splitlines(True)
            text = "".join(map(without_the_machine, lines))
            for word, place in {"": run.copied_to, **PLACES, "$WORK": os.getcwd()}.items():
                text = text.replace(place, word)
            (folder / name / journal.FILE).write_text(text, "ascii")
            return run

    return Recording


def without_the_machine(line):
    """No cause reads these, and they tell of the machine."""
    name = line.partition(" ")[0]
    if name in ("Read", "Changed", "SetVariables"):
        return ""
    line = re.sub(r'"-I/usr/[^"]*", |, "-I/usr/[^"]*"|/tmp/tmp\w+/', "", line)
    if name not in ("Faulted", "Raised", "Exited", "Joined"):
        return line
    entry = json.loads(line.partition(" ")[2])
    for member in ("stack", "arguments"):
        entry.get(member, []).clear()
    if entry.get("fault"):
        entry["fault"]["stderr"] = None
    if name == "Exited":
        entry["stderr"] = "".join(
            each for each in entry["stderr"].splitlines(True) if "thread: [" in each
        )[:2000]
    return f"{name} {json.dumps(entry)}\n"


def replaying(name, folder):
    """Runs that take a GPU's journals from the recording. Those on the emulator are real."""
    with tarfile.open(JOURNALS / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")

    class Replaying(Runs):
        def __init__(self, plain, *more):
            super().__init__(replace(plain, backend="cuda"), *more)

        def may_copy(self):
            return True

        def _run(self, name, options, in_place):
            if options.backend == "cpu":
                return super()._run(name, options, in_place)
            options.program.remember_lines()
            text = (folder / name / journal.FILE).read_text("ascii")
            for word, place in {**PLACES, "$WORK": os.getcwd()}.items():
                text = text.replace(word, place)
            journal.begin(folder / name)
            (folder / name / journal.FILE).write_text(text, "ascii")
            return Run(folder / name)

    return Replaying


def record(name, out):
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as kept, chdir(work):
        finding = investigate(PROGRAMS[name], runs=recording_into(Path(kept)))
        print(f"== {name}, with {finding.copies}\n{said(finding)}")
        if sum(path.stat().st_size for path in Path(kept).glob("*/*")) <= LARGEST:
            with tarfile.open(out / f"{name}.tar.xz", "w:xz") as archive:
                for folder in sorted(Path(kept).iterdir()):
                    archive.add(folder, folder.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", type=Path, default=JOURNALS)
    parser.add_argument("names", nargs="*", default=PROGRAMS)
    given = parser.parse_args()
    if gpulib.backend_name() != "cuda":
        sys.exit("Recording needs a GPU.")
    for name in given.names:
        record(name, given.out.resolve())
