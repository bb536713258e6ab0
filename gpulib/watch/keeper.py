"""The keeper: the process that starts a program, waits for it, and ends all that it started.

It forks for each run, so imports are paid for once. Linux hands it every orphan among its
descendants, so none gets away, whether it is Python or not. It stands outside the runner's process
group. So however the runner dies, the keeper is left to end the program and remove its folder.
"""

import ctypes
import faulthandler
import gc
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from math import inf
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from gpulib import adapters
from gpulib.isolation.relay import KEPT
from gpulib.watch import confinement, process
from gpulib.watch.options import RunOptions
from gpulib.watch.unwinding import UNWIND_LIMIT

STOP = "stop"  # the runner may also send a signal's number, or None to end everything

_GRACE = 5  # seconds for a program that is out of time to say where it is
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36  # of <linux/prctl.h>
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD)


class Ending(NamedTuple):
    status: int
    is_late: bool  # it had to be killed
    seconds: float
    stderr: str
    crash_log: str  # what faulthandler wrote
    left_running: tuple[str, ...]


def serve(descriptor: int, folder: str) -> None:
    """Only a fork returns, when its program has. It then exits as any Python does."""
    keeper = _Keeper(Connection(descriptor))
    try:
        options, run_folder = keeper.serve()
    except BaseException:
        keeper.end_all()
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(sys.exception(), EOFError | ConnectionError):
            os._exit(0)
        raise
    process.run_program(options, run_folder)


class _Keeper:
    def __init__(self, runner: Connection) -> None:
        os.set_inheritable(runner.fileno(), False)
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        self._runner, self._runners_group = runner, os.getpgid(os.getppid())
        self._signals, self._signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._handlers = {number: signal.signal(number, self._note) for number in _SIGNALS}
        signal.set_wakeup_fd(self._signals_in, warn_on_full_buffer=False)
        self._received: dict[int, float] = {}  # when each signal last came
        self._main = 0
        self._status: int | None = None
        self._listener: int | None = None  # see `confinement.answer`
        self._allowed: list[Path] = []
        self._pipes: dict[int, bool] = {}  # of standard error, and whether to show each
        self._stderr = b""
        self._spares_leftovers = False

    def serve(self) -> tuple[RunOptions, Path]:
        """Returns in the fork. Raises EOFError when the runner is done, or dead."""
        if os.environ["GPULIB_BACKEND"] == "cpu":
            adapters.install()
        while True:
            folder = self._next_message(inf)
            if not isinstance(folder, Path):  # a signal that came too late, or none
                continue
            options = process.published(folder)
            if options.scratch:
                confinement.move_caches(folder)
            for name in options.preload:
                with suppress(ImportError):
                    import_module(name)
            if options.scratch:  # else a file that the program never closes might not be flushed
                gc.freeze()  # leaves little for a capture to search
            crash_log = os.memfd_create("gpulib")
            if self._fork(options, folder, crash_log):
                return options, folder
            self._runner.send(self._follow(options, crash_log))

    def _fork(self, options: RunOptions, folder: Path, crash_log: int) -> bool:
        """Says whether this is the fork."""
        if not options.scratch:  # only this group may read the terminal, and it gets Ctrl-C
            with suppress(PermissionError):
                os.setpgid(0, self._runners_group)
        stderr, stderr_in = os.pipe()
        ours, theirs = socket.socketpair()
        self._main, self._status, self._stderr = os.fork(), None, b""
        if self._main == 0:
            ctypes.CDLL(None).prctl(_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            signal.set_wakeup_fd(-1)
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            faulthandler.enable(crash_log, all_threads=False)
            if options.keeps_stderr:
                os.dup2(stderr_in, 2)
            self._runner.close()
            for descriptor in (stderr, *self._pipes, self._signals, self._signals_in):
                os.close(descriptor)
            if options.scratch:
                confinement.enter(Path(options.scratch), folder, options.confined, theirs)
        os.close(stderr_in)
        theirs.close()
        with ours:
            if self._main:
                self._pipes[stderr] = options.echo
                self._listener = next(iter(socket.recv_fds(ours, 1, 1)[1]), None)
                self._allowed = confinement.own_folders(Path(options.scratch or folder), folder)
        return self._main == 0

    def _follow(self, options: RunOptions, crash_log: int) -> Ending:
        """Wait for the program, and then a while for the processes that it leaves."""
        began, wind_up = time.monotonic(), 0 if options.scratch else UNWIND_LIMIT
        deadline = began + (options.timeout or inf) + _GRACE + wind_up
        seconds, self._spares_leftovers = None, False
        is_natural = not options.scratch
        while self._reap() and time.monotonic() < deadline:
            if self._status is not None and seconds is None:
                seconds = time.monotonic() - began
                deadline = min(deadline, time.monotonic() + UNWIND_LIMIT)
            message = self._next_message(deadline)
            if message == STOP:
                self._pass_on(signal.SIGINT, to_all=True)
                deadline = min(deadline, time.monotonic() + wind_up)
            elif message is not None:
                self._pass_on(message, to_all=self._status is not None)
            is_natural &= message is None
        is_late, seconds = self._status is None, seconds or time.monotonic() - began
        # What a program starts and leaves behind is its own affair, if it ended by itself.
        self._spares_leftovers = is_natural and seconds < (options.timeout or inf) and not is_late
        left = tuple(_names(self._descendants())) if self._spares_leftovers else ()
        if not self._spares_leftovers:
            self.end_all()
        while self._pipes and wait(list(self._pipes), timeout=0) and not left:
            self._next_message(0)
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        if self._listener is not None:
            os.close(self._listener)
            self._listener = None
        log = os.pread(crash_log, KEPT, 0).decode(errors="replace")
        os.close(crash_log)
        stderr = self._stderr.decode(errors="replace")
        return Ending(self._status or 0, is_late, seconds, stderr, log, left)

    def _next_message(self, deadline: float) -> Any:
        """Wait for one event, and see to it. Gives the runner's message, if that was it."""
        sources: list[Any] = [self._signals, *self._pipes, *filter(None, [self._listener])]
        if not self._runner.closed:
            sources.append(self._runner)
        timeout = None if deadline == inf else min(3600, deadline - time.monotonic())
        ready = wait(sources, timeout)
        if self._signals in ready:
            os.read(self._signals, 4096)
        for pipe in self._pipes.keys() & set(ready):
            self._relay(pipe)
        if self._listener in ready and self._listener is not None:
            confinement.answer(self._listener, self._allowed)
        if self._runner not in ready:
            return None
        if (message := self._runner.recv()) is None:
            raise EOFError
        return message

    def _relay(self, pipe: int) -> None:
        data = os.read(pipe, 1 << 16)
        self._stderr = (self._stderr + data)[-KEPT:]
        if not data:
            os.close(pipe)
            del self._pipes[pipe]
        elif self._pipes[pipe]:
            with suppress(OSError), open(2, "wb", closefd=False) as stderr:
                stderr.write(data)

    def _note(self, number: int, _frame: object) -> None:
        self._received[number] = time.monotonic()

    def _pass_on(self, number: int, to_all: bool) -> None:
        """If the keeper has just had the signal too, it went to the program's whole group."""
        if time.monotonic() > self._received.get(number, -inf) + 1:
            for pid in [each.pid for each in self._descendants()] if to_all else [self._main]:
                with suppress(OSError):
                    os.kill(pid, number)

    def _reap(self) -> bool:
        """Says whether any descendant still lives."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._main:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _descendants(self) -> list[Any]:
        if not self._reap():
            return []
        import psutil

        return psutil.Process().children(recursive=True)

    def end_all(self) -> None:
        """Those that are spared are waited for, since they may still write to standard error."""
        if self._spares_leftovers:
            self._runner.close()
            while self._reap():
                self._next_message(inf)
        while descendants := self._descendants():
            for each in descendants:
                with suppress(OSError):
                    os.kill(each.pid, signal.SIGKILL)
            time.sleep(0.002)


def _names(processes: list[Any]) -> list[str]:
    return [each.as_dict(["name"], ad_value="?")["name"] for each in processes if each.is_running()]
