"""The worker process: it runs jobs until one faults, and says what the fault was."""

import builtins
import faulthandler
import linecache
import os
import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module, invalidate_caches
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from gpulib.faults import DeviceError, Fault, GpulibError, TransferError
from gpulib.isolation.jobs import RESULT, Call, Cell
from gpulib.isolation.postmortem import exception_fault
from gpulib.isolation.transfer import Namespace, pack, unpack
from gpulib.runtime.backend import get_backend
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.lines import cell_names, locate, raising_site, user_site, users_modules
from gpulib.runtime.memory import Buffer, Strided


@dataclass
class Request:
    job: Call | Cell
    values: bytes
    timeout: float | None
    guard: str | None
    folder: str
    path: list[str]
    environment: dict[str, str]
    cells: dict[str, tuple[str, list[str]]]  # file name -> "cell 5" and its lines


@dataclass
class Reply:
    values: bytes | None = None
    fault: Fault | None = None
    spent: bool = False  # the worker can run no more
    errors: list[str] = field(default_factory=list)  # about values that could not be sent
    deleted: list[str] = field(default_factory=list)
    modules: dict[str, float] = field(default_factory=dict)  # the user's files, and their times


@dataclass
class Display:
    """Rich output. The worker waits for an answer, which keeps it in order with the text."""

    data: dict[str, Any]


_parent: Connection
_talking = threading.Lock()


def main(channel: int, crash_log: int) -> None:
    global _parent
    os.set_inheritable(channel, False)
    _parent = Connection(channel)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(crash_log, all_threads=False)
    vars(builtins)["display"] = display
    try:
        _warm_up()
    except GpulibError as error:
        _parent.send(error)
        return
    _parent.send("ready")
    while True:
        request = _parent.recv()
        with _reporting_at(request.timeout):
            reply = _serve(request)
        with _talking:
            _parent.send(reply)
        del request, reply


def display(*values: Any) -> None:
    """IPython's `display`, for code in a worker."""
    from IPython.core.formatters import DisplayFormatter

    for value in values:
        publish(DisplayFormatter().format(value)[0])


def publish(data: dict[str, Any]) -> None:
    with _talking:
        _parent.send(Display(data))
        _parent.recv()


def _warm_up() -> None:
    """Do now whatever would delay the first GPU result."""
    backend = get_backend()
    backend.mark_launches()
    if backend.name == "cuda":  # the driver sets itself up at the first load and launch
        word = Strided(Buffer(4), (), np.dtype("int32"))
        Kernel("__global__ void warm_up(int* x) { *x = 0; }", "warm_up")(1, 1, (word,))
        word.buffer.read(0, 4)


@contextmanager
def _reporting_at(timeout: float | None) -> Iterator[None]:
    """When time is up, tell the parent where the job is. The parent does the killing."""
    job_thread = threading.get_ident()

    def report() -> None:
        site = locate(user_site(sys._current_frames()[job_thread]))
        fault = get_backend().running() or Fault("timeout", "", python_line=site)
        with _talking:
            _parent.send(Reply(fault=replace(fault, surfaced_at=site), spent=True))

    timer = threading.Timer(timeout or threading.TIMEOUT_MAX, report)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _serve(request: Request) -> Reply:
    _adopt(request)
    try:
        with _guard(request.guard):
            reply = _run(request)
    except BaseException as error:
        reply = _diagnose(error)
    reply.modules = _module_times(len(sys.modules))
    return reply


@lru_cache(maxsize=1)
def _module_times(count: int) -> dict[str, float]:
    """When each of the user's modules was last changed. It is looked up again after an import."""
    return {file: os.path.getmtime(file) for file in users_modules() if os.path.exists(file)}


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


def _guard(end: str | None) -> Any:
    if end is None or get_backend().name == "cpu":  # the emulator checks every access anyway
        return nullcontext()
    from gpulib.runtime.backends.guard import guarded

    return guarded(end)


def _run(request: Request) -> Reply:
    namespace: Namespace = {"__name__": "__main__", "__builtins__": builtins}
    try:
        values, received = unpack(request.values, namespace, [], "to")
    except TransferError as error:
        return Reply(errors=[str(error)])
    try:
        results = request.job.run(values, namespace)
    finally:
        if "matplotlib.pyplot" in sys.modules:
            import_module("gpulib.isolation.figures").show()
    get_backend().synchronize()
    is_cell = isinstance(request.job, Cell)
    reply = Reply(deleted=[name for name in values if is_cell and name not in namespace])
    while reply.values is None:
        try:
            reply.values, _ = pack(results, namespace, received, "back from")
        except TransferError as error:
            value = results.pop(error.name)
            if is_cell and error.name == RESULT:
                display(value)
            else:
                reply.errors.append(str(error))
    return reply


def _diagnose(error: BaseException) -> Reply:
    """A kernel's fault comes first: an exception after it is most likely its echo."""
    raised_at = locate(raising_site(error))
    try:
        get_backend().synchronize()
    except DeviceError as cause:
        fault = cause.fault
        return Reply(fault=replace(fault, surfaced_at=fault.surfaced_at or raised_at), spent=True)
    return Reply(fault=exception_fault(error))
