"""The folder through which the processes of one run get their options, and report.

Each process holds a lock on a file of its own for as long as it lives, and keeps its count of
launches there. So the runner knows of a process that was killed before it could report.
"""

import ctypes
import fcntl
import mmap
import os
import pickle
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpulib.runtime.cache import write_whole
from gpulib.triage.watch.run import Run, RunOptions, is_kernels

VARIABLE = "_GPULIB_RUN"  # in a watched process's environment, it names the folder


class Process(NamedTuple):
    """A process of the run, as the runner finds it."""

    pid: int
    is_main: bool
    arguments: tuple[str, ...]  # its command line, after the interpreter
    launches: int
    alive: bool
    run: Run | None  # its last report
    reported_at: float


def folder() -> Path:
    """The folder of the run that this process belongs to. A probe may keep large files there."""
    return Path(os.environ[VARIABLE])


def publish(folder: Path, options: RunOptions) -> None:
    """Leave the options for the processes that the program will start."""
    (folder / "options").write_bytes(pickle.dumps((options, time.monotonic())))


def published(folder: Path) -> RunOptions:
    """The options, with the time that is left as their timeout."""
    options, began = pickle.loads((folder / "options").read_bytes())
    if options.timeout:
        return replace(options, timeout=max(0.01, began + options.timeout - time.monotonic()))
    return options


class Record:
    """This process's entry in the folder."""

    def __init__(self, folder: Path, is_main: bool) -> None:
        descriptor, name = tempfile.mkstemp(".process", dir=folder)
        about = os.getpid(), is_main, tuple(sys.orig_argv[1:])
        os.write(descriptor, bytes(8) + pickle.dumps(about))
        self.launches = ctypes.c_uint64.from_buffer(mmap.mmap(descriptor, 8))
        fcntl.lockf(descriptor, fcntl.LOCK_EX)  # unlike `flock`, a fork does not inherit this
        self._path = Path(name)

    def report(self, run: Run) -> None:
        with suppress(FileNotFoundError):  # this process has outlived the run
            if self._path.exists():
                write_whole(self._path.with_suffix(".run"), pickle.dumps(run, protocol=5))


def processes(folder: Path, with_reports: bool = True) -> list[Process]:
    """The main process first, and then the others in the order of their reports."""
    found = []
    for path in folder.glob("*.process"):
        with path.open("r+b") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                alive = False
            except (BlockingIOError, PermissionError):
                alive = True
            count, about = file.read(8), file.read()
        if not about:  # it is only just starting
            continue
        run, reported_at = None, 0.0
        if with_reports and (report := path.with_suffix(".run")).exists():
            run, reported_at = pickle.loads(report.read_bytes()), report.stat().st_mtime
        pid, is_main, arguments = pickle.loads(about)
        launches = int.from_bytes(count, sys.byteorder)
        found.append(Process(pid, is_main, arguments, launches, alive, run, reported_at))
    return sorted(found, key=lambda process: (not process.is_main, process.reported_at))


def merge(found: list[Process]) -> Run:
    """One run from its processes' reports. A kernel's fault, in any of them, comes first."""
    runs = [process.run for process in found if process.run]
    main = next((process.run for process in found if process.is_main), None) or Run(ended=False)
    children = [run for run in runs if run is not main]
    failed = [run for run in children if run.fault and run.fault.kind == "exception"]
    lead = next((run for run in runs if is_kernels(run.fault)), main)
    if lead is main and main.fault and main.fault.kind == "exception" and failed:
        lead = failed[0]  # the parent most likely passes on what its child raised
    runs = [lead, *(run for run in runs if run is not lead)]
    launchers = [process for process in found if process.launches]
    watched = {process.arguments for process in found}
    return replace(
        lead,
        problem=next((run.problem for run in runs if run.problem), None),
        ended=main.ended and all(process.run and not process.alive for process in launchers),
        launches=sum(process.launches for process in found),
        processes=len(launchers),
        has_side_streams=any(run.has_side_streams for run in runs),
        checks=next((run.checks for run in runs if run.checks), ()),
        warnings=tuple(warning for run in runs for warning in run.warnings),
        refused=tuple(fault for run in runs for fault in run.refused),
        isolated=tuple(fault for run in runs for fault in run.isolated),
        isolated_launches=sum(run.isolated_launches for run in runs),
        child_failures=tuple(run.fault for run in failed if run.fault),
        commands={
            command for run in runs for command in run.commands if not _among(command, watched)
        },
        probes=tuple(probe for run in runs for probe in run.probes),
        libraries=tuple(dict.fromkeys(name for run in runs for name in run.libraries)),
        modules={file for run in runs for file in run.modules},
        environment={name: value for run in runs for name, value in run.environment.items()},
        stack=lead.stack | main.stack,
    )


def _among(command: tuple[str, ...], watched: set[tuple[str, ...]]) -> bool:
    """A script with a `#!` line is itself the first argument of its interpreter."""
    return command[1:] in watched or command in watched
