"""Running a program under watch, as the process that asks for it sees that."""

import os
from collections.abc import Mapping

from gpulib.isolation.postmortem import with_assertion
from gpulib.isolation.supervisor import Child
from gpulib.triage.watch.child import serve
from gpulib.triage.watch.run import Run, RunOptions

_GRACE = 5  # seconds for a program to say where it is, or to wind up after a fault


class Runner:
    """Runs one program at a time, each in a new fork of a process that has its imports done."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        variables = {"MPLBACKEND": "agg", **os.environ, **(environment or {})}
        self._server = Child(serve, "the program", environment=variables, stdin=None)

    def run(self, options: RunOptions) -> Run:
        options.program.remember_lines()
        ending = self._server.run(options, options.timeout, echo=options.echo, grace=_GRACE)
        run: Run = ending.report or Run(ended=False, seconds=ending.seconds)
        if ending.status != 0:
            run.fault = run.fault or ending.fault
        if run.fault and run.fault.kind == "device_assert" and not run.fault.cuda_line:
            run.fault = with_assertion(run.fault, self._server.stderr)
        return run

    def kill(self) -> None:
        """End the run in progress, if any. Another thread may call this."""
        self._server.kill()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()
