"""The worker process: it runs jobs until one faults, and says what the fault was."""

import builtins
import linecache
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from importlib import invalidate_caches
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulib import adapters
from gpulib.adapters import refusals
from gpulib.faults import Checked, CheckOptions, Fault, GpulibError, TransferError
from gpulib.isolation import supervised
from gpulib.isolation.display import display
from gpulib.isolation.jobs import CallJob, CellJob, Results
from gpulib.isolation.postmortem import exception_fault
from gpulib.isolation.reuse import Reuse
from gpulib.isolation.transfer.pickling import Namespace, forget_classes, unpack
from gpulib.runtime.backend import get_backend
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.lines import cell_names, locate, raising_site
from gpulib.runtime.memory import Buffer, Strided

if TYPE_CHECKING:
    from gpulib.isolation.coredump.watching import DumpWatcher

DUMP_VARIABLE = "_GPULIB_CORE_DUMP"  # the path for the driver's core dump, or empty for none


@dataclass
class Request:
    job: CallJob | CellJob
    values: bytes
    timeout: float | None
    guard: str | None
    checks: CheckOptions
    waited: bool = False  # the worker was not started for this job, so it may be stale
    # The parent's surroundings, which the worker takes on.
    folder: str = ""
    path: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    cells: dict[str, tuple[str, list[str]]] = field(default_factory=dict)  # "cell 5", its lines


@dataclass
class Reply:
    results: Results | None = None
    fault: Fault | None = None
    error: GpulibError | None = None  # why the job did not start
    checked: Checked = field(default_factory=Checked)
    spent: bool = False  # the worker can run no more
    stale: bool = False  # it did not run this job, which needs a new worker


def main() -> None:
    vars(builtins)["display"] = display
    try:
        watcher = _warm_up()
    except GpulibError as error:
        while True:
            supervised.next_request()
            supervised.start()
            supervised.report(Reply(error=error, spent=True))
    reuse = Reuse()
    while True:
        request = supervised.next_request()
        supervised.start()
        # None only asks whether the worker is ready.
        supervised.report(_serve(request, reuse, watcher) if request else Reply())
        del request  # its arrays may be large


def _warm_up() -> "DumpWatcher | None":
    """Do now whatever would delay the first GPU result. Gives the watcher of core dumps, if any."""
    watcher = None
    if path := os.environ[DUMP_VARIABLE]:
        from gpulib.isolation.coredump.watching import DumpWatcher  # it needs a driver

        watcher = DumpWatcher(path)
    backend = get_backend()
    backend.mark_launches()
    if backend.name == "cpu":
        adapters.install()
    else:  # the driver sets itself up at the first load and launch
        word = Strided(Buffer(4), (), np.dtype("int32"))
        Kernel("__global__ void warm_up(int* x) { *x = 0; }", "warm_up")(1, 1, (word,))
        word.buffer.read(0, 4)
    return watcher


def _serve(request: Request, reuse: Reuse, watcher: "DumpWatcher | None") -> Reply:
    _adopt(request)
    if reuse.is_stale() and request.waited:
        return Reply(spent=True, stale=True)
    backend = get_backend()
    backend.begin(request.checks)
    refusals.recorded.clear()

    def time_up(fault: Fault) -> None:
        if not (watcher and watcher.dump.started):  # or else it is the dump that takes the time
            supervised.report(Reply(fault=fault, checked=backend.checked(), spent=True))

    with ExitStack() as time_limit:
        time_limit.enter_context(supervised.time_limit(request.timeout, backend.running, time_up))
        try:
            with _guard(request.guard):
                reply = _run(request, watcher, time_limit.close)
        except BaseException as error:
            reply = _diagnose(error, watcher)
    reply.checked = backend.checked()
    if reply.results:  # so the job caught these refusals, and went on without that work
        caught = [Fault("unchecked", message) for message in dict.fromkeys(refusals.recorded)]
        reply.checked = replace(reply.checked, warnings=(*reply.checked.warnings, *caught))
    forget_classes()
    reply.spent = reply.spent or reuse.is_spoiled()
    return reply


def _adopt(request: Request) -> None:
    """Take on the parent's folder, import path, environment and cells."""
    os.chdir(request.folder)
    sys.path[:] = request.path
    invalidate_caches()
    if os.environ != request.environment:
        os.environ.clear()
        os.environ.update(request.environment)
    for file, (name, lines) in request.cells.items():
        cell_names[file] = name
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)


def _guard(end: str | None) -> AbstractContextManager[Any]:
    if end is None or get_backend().name == "cpu":  # the emulator checks every access anyway
        return nullcontext()
    from gpulib.runtime.backends.guard import guarded

    return guarded(end)


def _run(
    request: Request, watcher: "DumpWatcher | None", stop_the_clock: Callable[[], None]
) -> Reply:
    namespace: Namespace = {"__name__": "__main__", "__builtins__": builtins}
    try:
        values, twins = unpack(request.values, namespace, [], "to")
    except TransferError as error:
        return Reply(error=error)
    delivery = request.job.run(values, namespace, twins)
    if watcher:
        watcher.flush_writes()
        get_backend().synchronize()
    stop_the_clock()  # unpickling in the parent can mean importing a large library
    return Reply(delivery.send())


def _diagnose(error: BaseException, watcher: "DumpWatcher | None") -> Reply:
    """A kernel's fault comes first: an exception after it is most likely its echo."""
    if watcher:
        watcher.flush_writes()
    fault = get_backend().fault()
    if fault is None:
        return Reply(fault=exception_fault(error))
    surfaced_at = fault.surfaced_at or locate(raising_site(error))
    return Reply(fault=replace(fault, surfaced_at=surfaced_at), spent=True)
