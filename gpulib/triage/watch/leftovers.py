"""Telling the files that a program was given from those that its first run left behind.

    if not os.path.exists("table.npy"):
        np.save("table.npy", run_kernel())   # only the first run gets here
    table = np.load("table.npy")

A reproducer that came with `table.npy` would never run the kernel, and no patch could mend it.
"""

import os
from pathlib import Path
from typing import Any

from gpulib.runtime.lines import is_users
from gpulib.triage.program import UserProgram
from gpulib.triage.watch import audit
from gpulib.triage.watch.caches import Caches
from gpulib.triage.watch.files import (
    NO_REAL_FILES,
    Reads,
    changed_paths,
    files_read,
    files_written,
    is_written_since,
)
from gpulib.triage.watch.run import Run

_NOT_THE_USERS = (*NO_REAL_FILES, "/dev/std", "/dev/fd/")  # these may lead to triage's own output


class FirstReads(Reads):
    """Those of the first run. It alone finds the folder as the user left it."""

    def __init__(self) -> None:
        super().__init__()
        self.new_folders: set[str] = set()
        self.changed: set[str] = set()  # what it made or rewrote, but not what it appended to

    def start(self) -> None:
        super().start()
        audit.listen(["os.mkdir"], self._on_mkdir)
        # Not renames: what a run moves to a path may be the only copy, and must stay there.
        audit.listen(["open", "os.mkdir"], self._on_change)

    def _on_mkdir(self, _event: str, args: tuple[Any, ...]) -> None:
        if not os.path.isdir(args[0]):
            self.new_folders.add(os.path.abspath(os.fsdecode(args[0])))

    def _on_change(self, event: str, args: tuple[Any, ...]) -> None:
        if not (event == "open" and args[2] & os.O_APPEND):
            names = changed_paths(event, args)
            self.changed.update(os.path.abspath(os.fsdecode(name)) for name in names)


def changed_by_first_run(program: UserProgram, run: Run) -> set[Path]:
    """The user's own files and folders that it made or rewrote. A later run will do so again."""
    caches = Caches(program, run.environment)
    return {
        Path(file).resolve()
        for probe in run.probes_of(FirstReads)
        for file in probe.changed
        if is_users(file) and file not in caches and not file.startswith(_NOT_THE_USERS)
    }


def left_by_first_run(run: Run) -> set[str]:
    """The folders that it made, and the files that it wrote before any run read them.

    Where a C library or another program was the writer, only the file's time tells.
    """
    probes = run.probes_of(FirstReads)
    if not probes:
        return set()
    others = files_read(run).difference(*(probe.inputs for probe in probes))
    new = {file for file in others if is_users(file) and is_written_since(probes[0].began, file)}
    new |= {file for probe in probes for file in probe.absent if os.path.isfile(file)}
    return new.union(*(probe.new_folders for probe in probes))


def reused_files(program: UserProgram, run: Run) -> list[str]:
    """The files of the first run that a later one read, without making them anew."""
    later = Run(probes=tuple(each for each in run.probes if not isinstance(each, FirstReads)))
    inputs = {file for probe in later.probes_of(Reads) for file in probe.inputs}
    found = (left_by_first_run(run) & inputs) - files_written(later)
    caches = Caches(program, run.environment)
    return sorted(file for file in found if os.path.isfile(file) and file not in caches)
