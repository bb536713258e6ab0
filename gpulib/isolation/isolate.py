"""Running risky code in a worker process, so that a fault costs nothing."""

import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from gpulib.faults import Outcome, TransferError
from gpulib.isolation import pool
from gpulib.isolation.jobs import RESULT, Call, Cell
from gpulib.isolation.transfer import Namespace, pack, unpack
from gpulib.isolation.worker import Request
from gpulib.runtime.backend import backend_name
from gpulib.runtime.lines import cell_name, current_shell

_GUARDS: dict[bool | str, str | None] = {False: None, True: "end", "end": "end", "start": "start"}

survived: set[str] = set()  # the kinds of fault that workers have met, for triage to mention


@dataclass
class Finished:
    outcome: Outcome
    bound: Namespace = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def isolate(
    fn: Callable[..., Any],
    *args: Any,
    timeout: float | None = 60,
    requires: str | Iterable[str] = (),
    guard: bool | str = False,
    backend: str | None = None,
) -> Outcome:
    """Call `fn(*args)` in a worker process, and give its value or its fault.

    The worker gets copies of the arguments. `requires` puts other package versions in front of its
    own. `guard` places each GPU allocation against unmapped memory, at its "end" (or True) or its
    "start". To keep arrays 16-byte aligned, up to 15 bytes past the end stay mapped and unseen.
    """
    if not callable(fn):
        raise TypeError(f"isolate() takes a function and its arguments, not a {type(fn).__name__}.")
    values = {getattr(fn, "__name__", "the function"): fn}
    values |= {f"argument {number}": value for number, value in enumerate(args, 1)}
    namespace = vars(sys.modules["__main__"])
    finished = run_job(Call(), values, namespace, timeout, requires, guard, backend)
    if finished.errors:
        raise TransferError(" ".join(finished.errors))
    return finished.outcome


def run_job(
    job: Call | Cell,
    values: Namespace,
    namespace: Namespace,
    timeout: float | None,
    requires: str | Iterable[str],
    guard: bool | str,
    backend: str | None,
) -> Finished:
    timeout, end = check_options(timeout, guard)
    backend = backend_name(backend)
    packed, sent = pack(values, namespace, [], "to")
    worker = pool.take(backend, _packages(requires))
    try:
        surroundings = os.getcwd(), worker.path, worker.environment, _new_cells(worker)
        reply = worker.run(Request(job, packed, timeout, end, *surroundings), _show)
    except BaseException:
        worker.close()
        raise
    pool.release(worker, reply.spent)
    if reply.values is None:
        fault = reply.fault
        survived.update([fault.kind] if fault else [])
        if fault and fault.surfaced_at is None:  # it surfaced as the job ended
            fault = replace(fault, surfaced_at=job.ending())
        return Finished(Outcome(None, fault, backend), errors=reply.errors)
    before = dict(namespace)
    try:
        bound, _ = unpack(reply.values, namespace, sent, "back from")
    finally:  # functions that came back wrote their copies of the globals that they read
        namespace.update(before)
    outcome = Outcome(bound.pop(RESULT, None), None, backend)
    return Finished(outcome, bound, reply.deleted, reply.errors)


def check_options(timeout: float | None, guard: bool | str) -> tuple[float | None, str | None]:
    """The timeout in seconds, and the end to guard."""
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise ValueError(f"timeout is {timeout!r}. Give a number of seconds above 0, or None.")
    if guard not in _GUARDS:
        raise ValueError(f'guard is {guard!r}. Give True, False, "end" or "start".')
    return timeout and min(float(timeout), threading.TIMEOUT_MAX), _GUARDS[guard]


def _packages(requires: str | Iterable[str]) -> tuple[str, ...]:
    if not requires:
        return ()
    from gpulib.isolation.requires import provide

    return provide(requires)


def _new_cells(worker: pool.Worker) -> dict[str, tuple[str, list[str]]]:
    """The notebook's cells that the worker has not seen. It quotes them in faults."""
    files = [file for file in list(linecache.cache) if file not in worker.cells_sent]
    worker.cells_sent.update(files)
    return {file: (name, linecache.getlines(file)) for file in files if (name := cell_name(file))}


def _show(data: dict[str, Any]) -> None:
    if shell := current_shell():
        shell.display_pub.publish(data)
    else:
        print(data["text/plain"])
