"""The idle workers: which of them may run the next job, and keeping a spare one warm."""

import atexit
import linecache
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpulib.emulator.gpus import DEFAULT
from gpulib.faults import BackendError, Fault, TransferError
from gpulib.isolation.postmortem import with_assertion
from gpulib.isolation.supervisor import Child
from gpulib.isolation.worker import DUMP_VARIABLE, Reply, Request, main
from gpulib.runtime.lines import cell_name

if TYPE_CHECKING:
    from gpulib.isolation.coredump.dump import CoreDump

_IDLE_KEPT = 3
_DUMP_LIMIT = 60  # seconds; the dump of a GPU that is full of threads took 11
_DEEPEST = 3  # workers within workers
_DUMP_LOST = (
    "a kernel faulted, but the driver's core dump was lost, and the job ended before the driver "
    "gave its error. Run it again, or unset GPULIB_CORE_DUMP."
)
_FOR_THE_LINE = (
    'For the kernel\'s line, run it with backend="cpu" or under `gpulib triage`. If the job saves '
    "nothing, GPULIB_CORE_DUMP=1 gives it too."
)

Answer = Callable[[Any], Any]  # is given what the worker sends in the middle of a job


class Worker:
    """A worker process, as its parent sees it."""

    def __init__(self, backend: str, packages: tuple[str, ...], gpu: str = DEFAULT) -> None:
        self.backend, self.gpu, self.packages = backend, gpu, packages
        self.key = _key(backend, gpu, packages)
        self._cells_sent: set[str] = set()
        self._dump: CoreDump | None = None
        # Only on request: with dumps on, a library's wait can succeed after a fault.
        if backend == "cuda" and os.environ.get("GPULIB_CORE_DUMP") == "1":
            from gpulib.isolation.coredump import dump  # `import gpulib` need not pay for it

            self._dump = dump.CoreDump() if dump.dumps_wanted() else None
        self.child = Child(main, "the worker", self._path(), self._environment())

    def wait_until_ready(self) -> None:
        self.child.run(None, None)

    def run(self, request: Request, answer: Answer) -> Reply:
        """Run a job in this process's surroundings, passing on its output as it comes."""
        request = replace(
            request,
            folder=os.getcwd(),
            path=self._path(),
            environment=self._environment(),
            cells=self._new_cells(),
        )
        ending = self.child.run(request, request.timeout, answer=answer, overtime=self._overtime)
        reply = ending.report or Reply(fault=ending.fault, spent=True)
        if self._dump and not ending.report:  # a library may abort on the driver's error
            reply.fault = self._dump.explain(reply.fault)
        is_unaware = reply.fault is None or reply.fault.kind == "exception"
        if self._dump and self.child.began_dump and is_unaware and not reply.stale:
            fault = self._dump.explain(Fault("crash", _DUMP_LOST))
            reply = Reply(fault=fault, checked=reply.checked, spent=True)
        if self.backend == "cuda" and (fault := reply.fault):
            if fault.kind == "device_assert":
                reply.fault = with_assertion(fault, self.child.stderr)
            elif fault.code and not self._dump:
                reply.fault = replace(fault, message=f"{fault.message}\n{_FOR_THE_LINE}")
        return reply

    def close(self) -> None:
        self.child.close()

    def _overtime(self) -> float:
        return _DUMP_LIMIT if self._dump and self._dump.started else 0

    def _path(self) -> list[str]:
        return [*self.packages, *map(str, sys.path)]

    def _environment(self) -> dict[str, str]:
        return os.environ | {
            "GPULIB_BACKEND": self.backend,
            "GPULIB_GPU": self.gpu,
            "GPULIB_SPARE": "0",
            "_GPULIB_DEPTH": str(_depth() + 1),
            DUMP_VARIABLE: self._dump.path if self._dump else "",
            "MPLBACKEND": "module://gpulib.isolation.figures",
            "PYTHONIOENCODING": "utf-8:backslashreplace",
        }

    def _new_cells(self) -> dict[str, tuple[str, list[str]]]:
        """The notebook's cells that the worker has not seen. It quotes them in faults."""
        files = [file for file in list(linecache.cache) if file not in self._cells_sent]
        self._cells_sent.update(files)
        return {
            file: (name, linecache.getlines(file)) for file in files if (name := cell_name(file))
        }


_idle: list[Worker] = []  # the most recently used first, spares last
_lock = threading.Lock()


def run(
    request: Request, backend: str, gpu: str, packages: tuple[str, ...], answer: Answer
) -> Reply:
    """Run a job on a worker of this kind. One that has imported outdated code is passed over."""
    if _depth() >= _DEEPEST:
        raise TransferError(
            f"workers are nested {_DEEPEST} deep. A worker imports the module of the function that "
            "it is sent. If that calls isolate() as it loads, put the call under "
            '`if __name__ == "__main__":`.'
        )
    while True:
        idle = _take_idle(_key(backend, gpu, packages))
        worker = idle or Worker(backend, packages, gpu)
        try:
            reply = worker.run(replace(request, waited=idle is not None), answer)
        except BaseException as error:
            worker.close()
            if idle and isinstance(error, BackendError):  # what stopped its start may have passed
                continue
            raise
        if not reply.stale:
            _release(worker, reply.spent)
            return reply
        worker.close()


def _take_idle(key: tuple[Any, ...]) -> Worker | None:
    with _lock:
        for worker in [worker for worker in _idle if worker.key == key]:
            _idle.remove(worker)
            if worker.child.alive:
                return worker
            worker.close()
    return None


def _release(worker: Worker, spent: bool) -> None:
    """Keep a healthy worker for the next job, and see that a spare stands behind it."""
    if spent:
        worker.close()
    wants_spare = not worker.packages and os.environ.get("GPULIB_SPARE") != "0"
    with _lock:
        alike = [other for other in _idle if other.key == worker.key]
        if not spent:
            alike.insert(0, worker)
        if wants_spare and len(alike) < 2:
            alike.append(Worker(worker.backend, worker.packages, worker.gpu))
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


def _key(backend: str, gpu: str, packages: tuple[str, ...]) -> tuple[Any, ...]:
    """What a worker cannot change once it has started."""
    starts = "CUDA_", "LD_", "GPULIB_CORE_DUMP"
    fixed = {name: os.environ[name] for name in os.environ if name.startswith(starts)}
    return backend, gpu, packages, fixed
