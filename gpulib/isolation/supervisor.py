"""The parent's side of the supervisor: starting a child, giving it jobs, and seeing how each ends.

The child's main function is a loop over the functions of `supervised.py`:

    def main():                                      child = Child(main, "the worker")
        while True:
            request = supervised.next_request()      ending = child.run(request, timeout=60)
            supervised.start()
            supervised.report(work(request))         ending.report, or else ending.fault
"""

import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from typing import Any, NamedTuple

from gpulib.faults import BackendError, Fault
from gpulib.isolation import lifeline
from gpulib.isolation.postmortem import crash_fault, timeout_message
from gpulib.isolation.relay import KEPT, Relay
from gpulib.isolation.supervised import Question, Reported, Started

_START_LIMIT = 300  # seconds; a cold disk or a busy GPU can make a start slow
# The import path is set first, because gpulib itself may be found only through it.
_BOOT = (
    "import sys; arguments, sys.path[:] = sys.argv[1:6], sys.argv[6:]; del sys.argv[1:]; "
    "from gpulib.isolation.supervised import boot; boot(*arguments)"
)


class Ending(NamedTuple):
    """How a job ended."""

    report: Any  # what it gave to `supervised.report`, or None
    fault: Fault | None  # `timeout` or `crash`, if it gave no report


class Child:
    """A Python process that runs `main`, a module's function, and cannot outlive this process.

    `name` is what a crash calls it.
    """

    def __init__(
        self,
        main: Callable[[], Any],
        name: str,
        path: Sequence[str] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._name = name
        self._channel, theirs = Pipe()
        self._report_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._crash_log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        with theirs:
            inherited = (theirs.fileno(), self._report_file.fileno(), self._crash_log.fileno())
            arguments = [main.__module__, main.__name__, *inherited, *(path or sys.path)]
            self._process = lifeline.spawn(
                [sys.executable, "-uP", "-c", _BOOT, *map(str, arguments)],
                pass_fds=inherited,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        self._output = Relay(self._process)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def stderr(self) -> str:
        """The end of what the latest job wrote to standard error."""
        return self._output.stderr

    @property
    def began_dump(self) -> bool:
        """Whether the GPU's driver has said that it dumps core, which it does only for a fault."""
        return self._output.saw_dump_notice

    def run(
        self,
        request: Any,
        timeout: float | None,
        *,
        answer: Callable[[Any], Any] | None = None,
        echo: bool = True,
        grace: float = 2,
        overtime: Callable[[], float] | None = None,
    ) -> Ending:
        """Give the child a job, and pass on its output as it comes, if `echo`.

        `answer` is called with each `supervised.ask`. After `timeout`, the job has `grace` seconds
        to say where it is, and then as many more as `overtime` gives. Then it is killed. Raises
        BackendError if the job never starts.
        """
        self._output.stderr = ""
        self._crash_log.seek(0)  # the child shares this position
        self._crash_log.truncate()
        self._send(request)
        started = self._receive(time.monotonic() + _START_LIMIT, echo)
        if not isinstance(started, Started):
            raise BackendError(f"{self._name} could not start. It wrote:\n{self.stderr}")

        deadline = time.monotonic() + (timeout or math.inf) + grace
        while True:
            message = self._receive(deadline, echo)
            if message is None:
                if overtime is None or time.monotonic() <= deadline:
                    break
                deadline, overtime = deadline + overtime(), None
            elif isinstance(message, Question):
                asked = time.monotonic()
                self._send(answer(message.content) if answer else None)
                deadline += time.monotonic() - asked  # that time was not the job's
            elif isinstance(message, Reported):
                return Ending(self._read_report(message.size), None)

        is_late, status = time.monotonic() > deadline, self.kill()
        if is_late and timeout:
            return Ending(None, Fault("timeout", timeout_message(timeout)))
        log = os.pread(self._crash_log.fileno(), KEPT, 0).decode(errors="replace")
        return Ending(None, crash_fault(self._name, status, log, self.stderr))

    def kill(self) -> int:
        """End the child and all that it started, and give its status. Any thread may call this."""
        return lifeline.kill(self._process)

    def close(self) -> None:
        self.kill()
        for held in (self._channel, self._output, self._report_file, self._crash_log):
            held.close()

    def _send(self, message: Any) -> None:
        with suppress(ConnectionError):  # it is dead, which `_receive` is about to find
            self._channel.send(message)

    def _receive(self, deadline: float, echo: bool) -> Any:
        """The child's next message, or None if it dies or time runs out first."""
        try:
            return self._wait(deadline, echo)
        finally:
            self._output.flush()

    def _wait(self, deadline: float, echo: bool) -> Any:
        while time.monotonic() <= deadline:
            # A process that the child forked can hold the channel open after the child's death.
            dead = not self.alive
            ready = wait([self._channel, *self._output.pipes], timeout=0 if dead else 0.25)
            self._output.drain(echo)
            if self._channel in ready:
                try:
                    return self._channel.recv()
                except (EOFError, OSError):
                    dead = True
            if dead:
                self._output.drain(echo)
                break
        return None

    def _read_report(self, size: int) -> Any:
        with open(self._report_file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            data = file.read(size)
        self._report_file.truncate(0)
        return pickle.loads(data)
