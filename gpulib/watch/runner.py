"""Running a program under watch, as the process that asks for it sees that."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path

from gpulib.faults import BackendError, Fault
from gpulib.isolation.postmortem import crash_fault, timeout_message
from gpulib.isolation.relay import Relay
from gpulib.watch import process, startup
from gpulib.watch.entries import Ended, Exited, Run
from gpulib.watch.keeper import STOP, Ending
from gpulib.watch.options import RunOptions

# It leaves no name in `__main__`, where the program is to run.
_BOOT = (
    "__import__('sys').path[:] = [*filter(None, __import__('sys').path), {package!r}]; "
    "__import__('gpulib.watch.keeper').watch.keeper.serve({channel}, {folder!r})"
)


class Runner:
    """Runs one program at a time, each in a new fork of a keeper that has its imports done.

    The programs of an `attached` runner share this process's terminal and its output. `stdin` is
    the descriptor that they read, if not this process's own. A run's arrays last until `close`.
    """

    def __init__(
        self,
        backend: str,
        attached: bool = False,
        environment: Mapping[str, str] | None = None,
        stdin: int | None = None,
    ) -> None:
        variables = {**os.environ, **(environment or {}), "GPULIB_BACKEND": backend}
        variables.pop(process.VARIABLE, None)  # this may be a watched program itself
        self.folder = Path(tempfile.mkdtemp(prefix="gpulib-")).resolve()  # the keeper removes it
        self._channel, theirs = Pipe()
        self._sending = threading.RLock()
        boot = _BOOT.format(
            package=startup.PACKAGE, channel=theirs.fileno(), folder=str(self.folder)
        )
        output = None if attached else subprocess.PIPE
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-c" if attached else "-uc", boot],
                pass_fds=[theirs.fileno()],
                env=variables,
                stdin=stdin if attached else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0 if attached else None,
                start_new_session=not attached,
            )
        self._relay = None if attached else Relay(self._keeper)
        self._has_leftovers = False

    def new_folder(self) -> Path:
        """An empty folder that goes with this runner, even if this process is killed."""
        return Path(tempfile.mkdtemp(dir=self.folder))

    def run(self, options: RunOptions, copied_to: str = "") -> Run:
        """At an interrupt the program gets one too, and time to wind up unless it is a copy."""
        options.program.remember_lines()
        folder = self.new_folder()
        process.publish(folder, options)
        self._send(folder)
        try:
            ending = self._receive(options.echo)
        except KeyboardInterrupt:
            self._send(STOP)
            self._receive(options.echo)
            raise
        self._has_leftovers |= bool(ending.left_running)
        run = Run(folder, copied_to=copied_to)
        run.add(_exited(ending, options, has_ended=run.main in run.latest(Ended)))
        return run

    def signal(self, number: int) -> None:
        """Pass a signal on to the program, unless it has had it from the terminal itself."""
        self._send(number)

    def kill(self) -> None:
        """End the run in progress, if any, and allow no other. Another thread may call this."""
        self._send(None)

    def close(self) -> None:
        self.kill()
        if not self._has_leftovers:  # otherwise the keeper stays for as long as they do
            self._keeper.wait()
            shutil.rmtree(self.folder, ignore_errors=True)  # if the keeper itself was killed
        self._channel.close()
        if self._relay:
            self._relay.close()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # it is dead, which `_receive` is about to find
            self._channel.send(message)

    def _receive(self, echo: bool) -> Ending:
        relay = self._relay
        while relay:
            is_ready = self._channel in wait([self._channel, *relay.pipes], timeout=0.25)
            relay.drain(echo)
            if is_ready:
                relay.flush()
                break
        try:
            return self._channel.recv()
        except (EOFError, OSError):
            words = f" It wrote:\n{relay.stderr}" if relay and relay.stderr else ""
            raise BackendError(f"the process that runs the program is gone.{words}") from None


def _exited(ending: Ending, options: RunOptions, has_ended: bool) -> Exited:
    fault = None
    if ending.is_late and options.timeout:
        fault = Fault("timeout", timeout_message(options.timeout))
    elif ending.status and not (has_ended and options.guard):  # see `guarding._guard_pytorch`
        fault = crash_fault("the program", ending.status, ending.crash_log, ending.stderr)
    return Exited(ending.status, fault, ending.seconds, ending.stderr, ending.left_running)
