"""The worker process: it runs jobs until one faults, and says what the fault was."""

import builtins
import linecache
import os
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import invalidate_caches
from typing import Any

import numpy as np

from gpulib.faults import DeviceError, Fault, GpulibError, TransferError
from gpulib.isolation import supervised
from gpulib.isolation.display import display, show_figures
from gpulib.isolation.jobs import RESULT, Call, Cell
from gpulib.isolation.postmortem import exception_fault
from gpulib.isolation.transfer import Namespace, pack, unpack
from gpulib.runtime.backend import get_backend
from gpulib.runtime.kernel import Kernel
from gpulib.runtime.lines import cell_names, locate, raising_site, users_modules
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


def main() -> None:
    vars(builtins)["display"] = display
    problem = None
    try:
        _warm_up()
    except GpulibError as error:
        problem = error
    while True:
        request = supervised.next_request()
        supervised.start()
        if problem or request is None:  # None only asks whether the worker is ready
            supervised.report(problem)
            continue
        with supervised.time_limit(request.timeout, get_backend().running, _time_up):
            reply = _serve(request)
        supervised.report(reply)
        del request, reply  # their arrays may be large


def _time_up(fault: Fault) -> None:
    supervised.report(Reply(fault=fault, spent=True))


def _warm_up() -> None:
    """Do now whatever would delay the first GPU result."""
    backend = get_backend()
    backend.mark_launches()
    if backend.name == "cuda":  # the driver sets itself up at the first load and launch
        word = Strided(Buffer(4), (), np.dtype("int32"))
        Kernel("__global__ void warm_up(int* x) { *x = 0; }", "warm_up")(1, 1, (word,))
        word.buffer.read(0, 4)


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
        show_figures()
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
