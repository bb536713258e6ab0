"""Running a program under watch, as the process that asks for it sees that."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Pipe, wait
from pathlib import Path

from gpulib.faults import BackendError, Fault, Line
from gpulib.isolation import lifeline
from gpulib.isolation.postmortem import crash_fault
from gpulib.isolation.relay import Relay
from gpulib.triage.watch.child import Plan, Run

_GRACE = 5  # seconds for a program to say where it is, or to wind up after a fault
_BOOT = (
    "import sys; channel, *sys.path[:] = sys.argv[1:]; "
    "from gpulib.triage.watch.child import serve; serve(int(channel))"
)
_ASSERTION = re.compile(
    r"^(.+?):(\d+): .*block: \[(\d+),(\d+),(\d+)\], thread: \[(\d+),(\d+),(\d+)\] (Assertion .*)",
    re.MULTILINE,
)


class Runner:
    """Runs one program at a time, each in a new fork of a process that has its imports done."""

    def __init__(self) -> None:
        self._channel, theirs = Pipe()
        with theirs:
            self._process = lifeline.spawn(
                [sys.executable, "-uP", "-c", _BOOT, str(theirs.fileno()), *map(str, sys.path)],
                pass_fds=[theirs.fileno()],
                env={"MPLBACKEND": "agg"} | dict(os.environ),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        self._output = Relay(self._process)

    def run(self, plan: Plan) -> Run:
        self._output.stderr = ""
        plan.program.remember_lines()
        with tempfile.TemporaryDirectory(prefix="gpulib-") as scratch:
            result, log = Path(scratch, "run"), Path(scratch, "crash")
            try:
                self._channel.send((plan, Path(scratch)))
                status, seconds = self._follow(plan, result)
            except (EOFError, ConnectionError):
                raise BackendError(
                    f"the worker is gone. It wrote:\n{self._output.stderr}"
                ) from None
            if result.exists():
                run = pickle.loads(result.read_bytes())
            else:
                run = Run(ended=False, seconds=seconds)
            if status is None and not run.ended:
                run.fault = Fault("timeout", "")
            elif status and not run.fault:
                run.fault = crash_fault("the program", status, log.read_text(), self._output.stderr)
        if run.fault and run.fault.kind == "timeout" and run.fault.code is None:
            message = f"still running after {plan.timeout:g} seconds, so it was stopped"
            run.fault = replace(run.fault, message=message)
        if run.fault and run.fault.kind == "device_assert" and not run.fault.cuda_line:
            run.fault = _with_assertion(run.fault, self._output.stderr)
        return run

    def kill(self) -> None:
        """End the run in progress, if any. Another thread may call this."""
        lifeline.kill(self._process)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._channel.close()
        self._output.close()

    def _follow(self, plan: Plan, result: Path) -> tuple[int | None, float]:
        """The exit status, or None if the process had to be killed, and the seconds it took."""
        while not self._listen(plan.echo):
            pass
        pid, began = self._channel.recv(), time.monotonic()
        deadline = began + (plan.timeout or float("inf")) + _GRACE
        while not (exited := self._listen(plan.echo)) and time.monotonic() < deadline:
            if result.exists():
                deadline = min(deadline, time.monotonic() + _GRACE)
        if not exited:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        status = self._channel.recv()
        self._listen(plan.echo, patience=0)
        return status if exited else None, time.monotonic() - began

    def _listen(self, echo: bool, patience: float = 0.25) -> bool:
        """Pass on the output so far, and say whether the server has a message."""
        ready = wait([self._channel, *self._output.pipes], patience)
        self._output.drain(echo)
        return self._channel in ready


def _with_assertion(fault: Fault, stderr: str) -> Fault:
    """Add what the driver printed about a failed `assert`."""
    if not (found := _ASSERTION.search(stderr)):
        return fault
    file, *numbers, message = found.groups()
    line, bx, by, bz, tx, ty, tz = map(int, numbers)
    where = Line(Path(file).name, line)
    return replace(fault, message=message, cuda_line=where, block=(bx, by, bz), thread=(tx, ty, tz))
