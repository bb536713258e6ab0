"""Starting, watching and ending workers, and keeping a spare one warm."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Pipe, wait
from typing import Any

from gpulib.faults import BackendError, Fault, TransferError
from gpulib.isolation import lifeline
from gpulib.isolation.postmortem import crash_fault
from gpulib.isolation.relay import KEPT, Relay
from gpulib.isolation.worker import Display, Reply, Request

_START_LIMIT = 300  # seconds; a cold disk or a busy GPU can make a start slow
_GRACE = 2  # seconds for a worker that is out of time to say where it is
_IDLE_KEPT = 3
_DEEPEST = 3  # workers within workers
_BOOT = (
    "import sys; channel, log, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from gpulib.isolation.worker import main; main(int(channel), int(log))"
)


class Worker:
    """A worker process, as its parent sees it."""

    def __init__(self, backend: str, packages: tuple[str, ...]) -> None:
        self.backend, self.packages, self.key = backend, packages, _key(backend, packages)
        self.cells_sent: set[str] = set()
        self._modules: dict[str, float] = {}
        self._ready = False
        self._channel, theirs = Pipe()
        self._crash_log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            inherited = (theirs.fileno(), self._crash_log.fileno())
            self._process = lifeline.spawn(
                [sys.executable, "-uP", "-c", _BOOT, *map(str, inherited), *self.path],
                pass_fds=inherited,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        self._output = Relay(self._process)

    @property
    def path(self) -> list[str]:
        return [*self.packages, *map(str, sys.path)]

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {
            "GPULIB_BACKEND": self.backend,
            "GPULIB_SPARE": "0",
            "_GPULIB_DEPTH": str(_depth() + 1),
            "MPLBACKEND": "module://gpulib.isolation.figures",
            "PYTHONIOENCODING": "utf-8:backslashreplace",
        }

    @property
    def usable(self) -> bool:
        """Whether it is alive, and none of the user's modules changed since it imported them."""
        return self._process.poll() is None and all(
            os.path.exists(file) and os.path.getmtime(file) == then
            for file, then in self._modules.items()
        )

    def wait_until_ready(self) -> None:
        if not self._ready:
            message = self._listen(time.monotonic() + _START_LIMIT)
            if isinstance(message, Exception):
                raise message
            if message != "ready":
                raise BackendError(f"a worker could not start. It wrote:\n{self._output.stderr}")
            self._ready = True

    def run(self, request: Request, show: Callable[[dict[str, Any]], None]) -> Reply:
        """Run a job, passing on its output as it comes."""
        self.wait_until_ready()
        self._output.stderr = ""
        self._send(request)
        deadline = time.monotonic() + (request.timeout or float("inf")) + _GRACE
        while isinstance(reply := self._listen(deadline), Display):
            show(reply.data)
            self._send(None)
        if reply is None:
            late = time.monotonic() > deadline
            reply = Reply(fault=Fault("timeout", "") if late else self._post_mortem(), spent=True)
        if reply.fault and reply.fault.kind == "timeout" and reply.fault.code is None:
            message = f"still running after {request.timeout:g} seconds, so the worker was stopped"
            reply.fault = replace(reply.fault, message=message)
        self._modules = reply.modules
        return reply

    def close(self) -> None:
        lifeline.kill(self._process)
        for held in (self._channel, self._output, self._crash_log):
            held.close()

    def _send(self, message: Any) -> None:
        try:
            self._channel.send(message)
        except ConnectionError:
            return  # it is dead, which `_listen` is about to find

    def _listen(self, deadline: float) -> Any:
        """The worker's next message, or None if it dies or time runs out first."""
        while time.monotonic() <= deadline:
            # A process that the worker forked can hold the channel open after the worker's death.
            dead = self._process.poll() is not None
            ready = wait([self._channel, *self._output.pipes], timeout=0 if dead else 0.25)
            self._output.drain()
            if self._channel in ready:
                try:
                    return self._channel.recv()
                except (EOFError, OSError):
                    dead = True
            if dead:
                self._output.drain()
                break
        return None

    def _post_mortem(self) -> Fault:
        status = lifeline.kill(self._process)
        log = os.pread(self._crash_log.fileno(), KEPT, 0).decode()
        return crash_fault("the worker", status, log, self._output.stderr)


_idle: list[Worker] = []  # the most recently used first, spares last
_lock = threading.Lock()


def take(backend: str, packages: tuple[str, ...]) -> Worker:
    """An idle worker of this kind, or a new one."""
    if _depth() >= _DEEPEST:
        raise TransferError(
            f"workers are nested {_DEEPEST} deep. A worker imports the module of the function that "
            "it is sent. If that calls isolate() as it loads, put the call under "
            '`if __name__ == "__main__":`.'
        )
    key = _key(backend, packages)
    with _lock:
        for worker in [worker for worker in _idle if worker.key == key]:
            _idle.remove(worker)
            if worker.usable:
                return worker
            worker.close()
    return Worker(backend, packages)


def release(worker: Worker, spent: bool) -> None:
    """Keep a healthy worker for the next job, and see that a spare stands behind it."""
    if spent:
        worker.close()
    wants_spare = not worker.packages and os.environ.get("GPULIB_SPARE") != "0"
    with _lock:
        alike = [worker] * (not spent) + [other for other in _idle if other.key == worker.key]
        if wants_spare and len(alike) < 2:
            alike.append(Worker(worker.backend, worker.packages))
        _idle[:] = alike + [other for other in _idle if other not in alike]
        while len(_idle) > _IDLE_KEPT:
            _idle.pop().close()


@atexit.register
def close_all() -> None:
    with _lock:
        while _idle:
            _idle.pop().close()


os.register_at_fork(after_in_child=_idle.clear)


def _depth() -> int:
    return int(os.environ.get("_GPULIB_DEPTH", 0))


def _key(backend: str, packages: tuple[str, ...]) -> tuple[Any, ...]:
    """What a worker cannot change once it has started."""
    fixed = {name: os.environ[name] for name in os.environ if name.startswith(("CUDA_", "LD_"))}
    return backend, packages, fixed
