"""Running risky code in a worker process, so that a fault costs nothing."""

import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import CheckOptions, Outcome, TransferError, check_options
from gpulib.isolation import pool
from gpulib.isolation.jobs import RESULT, CallJob, CellJob, Results
from gpulib.isolation.transfer import changes
from gpulib.isolation.transfer.pickling import Namespace, Pickler, pack, unpack
from gpulib.isolation.worker import Request
from gpulib.runtime.backend import backend_name
from gpulib.runtime.lines import current_shell

_GUARDS: dict[bool | str, str | None] = {False: None, True: "end", "end": "end", "start": "start"}

listeners: list[Callable[[Outcome], None]] = []  # each is called after every job


class Settings(NamedTuple):
    """`isolate`'s options, as the user gave them."""

    timeout: float | None
    requires: str | Iterable[str]
    guard: bool | str
    backend: str | None
    checks: CheckOptions
    gpu: str | None = None


class Finished(NamedTuple):
    outcome: Outcome
    bound: Namespace  # the names that a cell bound
    results: Results  # empty after a fault


def isolate(
    fn: Callable[..., Any],
    *args: Any,
    timeout: float | None = 60,
    requires: str | Iterable[str] = (),
    guard: bool | str = False,
    backend: str | None = None,
    gpu: str | None = None,
    nan: bool = False,
    precision: bool = False,
    allow: str | Iterable[str] = (),
    autotune: int | None = None,
    order: int | None = None,
) -> Outcome:
    """Call `fn(*args)` in a worker process, and give its value or its fault.

    The worker gets copies of the arguments. `requires` puts other package versions in front of its
    own. `guard` places each GPU allocation against unmapped memory, at its "end" (or True) or its
    "start". To keep arrays 16-byte aligned, up to 15 bytes past the end stay mapped and unseen.

    `gpu` names the GPU that the emulator is, such as "h100". It does not choose the back end.
    On the emulator, `nan` makes the first NaN that reaches memory a fault, and the faults in
    `allow`, such as "race", "race:softmax_*" or "race:kernels.py:12", only give warnings.
    `autotune` checks only so many configurations of each of Triton's autotuners. `order` is a
    seed for another legal order of blocks and warps. With `precision`, a result that is far from
    the exact one is a fault.
    """
    if not callable(fn):
        raise TypeError(f"isolate() takes a function and its arguments, not a {type(fn).__name__}.")
    values = {getattr(fn, "__name__", "the function"): fn}
    values |= {f"argument {number}": value for number, value in enumerate(args, 1)}
    checks = check_options(nan, allow, autotune, order, precision)
    settings = Settings(timeout, requires, guard, backend, checks, gpu)
    finished = run_job(CallJob(), values, vars(sys.modules["__main__"]), settings)
    if finished.results.unsendable:
        raise finished.results.unsendable[0]
    return finished.outcome


def run_job(
    job: CallJob | CellJob, values: Namespace, namespace: Namespace, settings: Settings
) -> Finished:
    """Run a job on copies of `values`. `namespace` holds the globals of the functions in them."""
    timeout, guard = check_limits(settings.timeout, settings.guard)
    backend = backend_name(settings.backend)
    pickler = Pickler(namespace, in_place=job.in_place)
    request = Request(job, pack(values, pickler, "to"), timeout, guard, settings.checks)
    twins = pickler.twins
    del pickler  # it holds a copy of everything
    bound: Namespace = {}

    def answer(message: bytes | dict[str, Any]) -> TransferError | None:
        """Take the job's pickled values, or say which cannot be. Anything else is rich output."""
        if not isinstance(message, bytes):
            _show(message)
            return None
        try:
            bound.update(unpack(message, namespace, twins, "back from")[0])
        except TransferError as error:
            return error
        return None

    reply = pool.run(
        request, backend, chosen_gpu(settings.gpu).name, _packages(settings.requires), answer
    )
    if reply.error:
        raise reply.error
    if reply.results:
        changes.apply(reply.results.changes, twins)
    else:
        bound.clear()
    fault = reply.fault
    if fault and fault.surfaced_at is None:  # it surfaced as the job ended
        fault = replace(fault, surfaced_at=job.ending())
    checked = reply.checked
    value = bound.pop(RESULT, None)
    tally = checked.warnings, checked.checks, checked.launches, checked.configs_left_out
    outcome = Outcome(value, fault, backend, *tally)
    for listener in listeners:
        listener(outcome)
    return Finished(outcome, bound, reply.results or Results())


def check_limits(timeout: float | None, guard: bool | str) -> tuple[float | None, str | None]:
    """The timeout in seconds, and the end to guard."""
    if guard not in _GUARDS:
        raise ValueError(f'guard is {guard!r}. Give True, False, "end" or "start".')
    if timeout is None:
        return None, _GUARDS[guard]
    if not (isinstance(timeout, Real) and timeout > 0):
        raise ValueError(f"timeout is {timeout!r}. Give a number of seconds above 0, or None.")
    return min(float(timeout), threading.TIMEOUT_MAX), _GUARDS[guard]


def _packages(requires: str | Iterable[str]) -> tuple[str, ...]:
    if not requires:
        return ()
    from gpulib.isolation.requires import provide  # slow to import, and seldom needed

    return provide(requires)


def _show(data: dict[str, Any]) -> None:
    if shell := current_shell():
        shell.display_pub.publish(data)
    else:
        print(data["text/plain"])
