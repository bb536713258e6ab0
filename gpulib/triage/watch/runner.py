"""Running a program under watch, as the process that asks for it sees that."""

import os
import signal
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpulib.isolation.postmortem import timeout_message, with_assertion
from gpulib.isolation.supervisor import Child
from gpulib.triage.watch import records
from gpulib.triage.watch.child import serve
from gpulib.triage.watch.run import Run, RunOptions
from gpulib.triage.watch.unwinding import UNWIND_LIMIT

_GRACE = 5  # seconds for a program that is out of time to say where it is


class Runner:
    """Runs one program at a time, each in a new fork of a process that has its imports done.

    `stdin` is the descriptor that a run with `echo` reads, if not this process's own.
    """

    def __init__(
        self, environment: Mapping[str, str] | None = None, stdin: int | None = None
    ) -> None:
        self._environment = {"MPLBACKEND": "agg", **os.environ, **(environment or {})}
        self._environment.pop(records.VARIABLE, None)  # this may be a watched program itself
        self._stdin = stdin
        # One for each back end, because on `cpu` the adapters take the place of real libraries.
        self._servers: dict[str, Child] = {}
        self._killed = False

    def run(self, options: RunOptions) -> Run:
        options.program.remember_lines()
        server = self._server(options.backend)
        with tempfile.TemporaryDirectory(prefix="gpulib-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            try:
                ending = server.run(
                    (options, folder),
                    options.timeout,
                    echo=options.echo,
                    grace=_GRACE,
                    wind_up=_GRACE + UNWIND_LIMIT,
                )
            except KeyboardInterrupt:
                if not options.scratch:
                    _signal(folder, signal.SIGINT)
                    _let_finish(folder)
                _signal(folder, signal.SIGKILL)
                raise
            if not options.scratch:
                _let_finish(folder)
            run = records.merge(records.processes(folder))
            run.exit, run.seconds = ending.report, ending.seconds
            crashed_in_guard = options.guard and run.exit  # see `_guard_pytorch`
            if ending.status != 0 and not crashed_in_guard:
                run.fault = run.fault or ending.fault
            _signal(folder, signal.SIGKILL)  # torchrun's workers, for one, leave the process group
        if options.timeout and run.fault and run.fault.kind == "timeout" and not run.fault.code:
            run.fault = replace(run.fault, message=timeout_message(options.timeout))
        if run.fault and run.fault.kind == "device_assert" and not run.fault.cuda_line:
            run.fault = with_assertion(run.fault, server.stderr)
        return run

    def kill(self) -> None:
        """End the run in progress, if any. Another thread may call this."""
        self._killed = True
        for server in list(self._servers.values()):
            server.kill()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers.values():
            server.close()

    def _server(self, backend: str) -> Child:
        if backend not in self._servers:
            environment = self._environment | {"GPULIB_BACKEND": backend}
            self._servers[backend] = Child(serve, "the program", None, environment, self._stdin)
        if self._killed:
            self._servers[backend].kill()
        return self._servers[backend]


def _let_finish(folder: Path) -> None:
    """Give the processes that still live some time to close their files."""
    deadline = time.monotonic() + UNWIND_LIMIT
    while time.monotonic() < deadline:
        found = records.processes(folder, with_reports=False)
        if not any(process.alive for process in found):
            return
        time.sleep(0.05)


def _signal(folder: Path, number: int) -> None:
    for process in records.processes(folder, with_reports=False):
        if process.alive:
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)
