"""The idle workers: which of them may run the next job, and keeping a spare one warm."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from gpulib.faults import TransferError
from gpulib.isolation.supervisor import Child
from gpulib.isolation.worker import Reply, Request, main

_IDLE_KEPT = 3
_DEEPEST = 3  # workers within workers


class Worker:
    """A worker process, as its parent sees it."""

    def __init__(self, backend: str, packages: tuple[str, ...]) -> None:
        self.backend, self.packages, self.key = backend, packages, _key(backend, packages)
        self.cells_sent: set[str] = set()
        self._modules: dict[str, float] = {}
        self._child = Child(main, "the worker", self.path, self.environment)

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
        return self._child.alive and all(
            os.path.exists(file) and os.path.getmtime(file) == then
            for file, then in self._modules.items()
        )

    def wait_until_ready(self) -> None:
        self._child.run(None, None)

    def run(self, request: Request, show: Callable[[dict[str, Any]], None]) -> Reply:
        """Run a job, passing on its output as it comes."""
        ending = self._child.run(request, request.timeout, answer=show)
        if isinstance(ending.report, Exception):
            raise ending.report
        reply = ending.report or Reply(fault=ending.fault, spent=True)
        self._modules = reply.modules
        return reply

    def close(self) -> None:
        self._child.close()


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
        alike = [other for other in _idle if other.key == worker.key]
        if not spent:
            alike.insert(0, worker)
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
