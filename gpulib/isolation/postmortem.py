"""Faults made from what a process leaves: an exception, an exit status, its standard error."""

import re
import signal
import traceback
from dataclasses import replace
from pathlib import Path

from gpulib.faults import Fault, GpulibError, Line
from gpulib.runtime.lines import cell_names, is_users, locate, raising_site

# What the CUDA driver prints for each thread whose `assert` fails.
_ASSERTION = re.compile(
    r"^(.+?):(\d+): .*block: \[(\d+),(\d+),(\d+)\], "
    r"thread: \[(\d+),(\d+),(\d+)\] (Assertion .*)",
    re.MULTILINE,
)


def exception_fault(error: BaseException) -> Fault:
    trace = traceback.TracebackException.from_exception(error)
    while trace.stack and not is_users(trace.stack[0].filename):
        del trace.stack[0]
    text = "".join(trace.format())
    for file, name in cell_names.items():
        text = text.replace(f'File "{file}"', name)
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    line = locate(raising_site(error))
    own = type(error).__name__ if isinstance(error, GpulibError) else None
    return Fault("exception", message, python_line=line, surfaced_at=line, stderr=text, error=own)


def crash_fault(who: str, status: int, log: str, stderr: str) -> Fault:
    """The fault of a process that ended with `status`. `log` is what faulthandler wrote."""
    if status >= 0:
        message = f"{who} exited with status {status}"
    else:
        names = {number.value: number.name for number in signal.Signals}
        message = f"{who} was killed by {names.get(-status, f'signal {-status}')}"
    # faulthandler writes what is not ASCII as Python escapes.
    frames = [
        (file.encode().decode("unicode_escape"), int(number))
        for file, number in re.findall(r'File "(.*)", line (\d+)', log)
    ]
    line = locate(next((frame for frame in frames if is_users(frame[0])), None))
    message = "\n".join([message, *stderr.strip().splitlines()[-3:]])
    return Fault("crash", message, python_line=line, surfaced_at=line, stderr=stderr)


def timeout_message(seconds: float) -> str:
    return f"still running after {seconds:g} seconds, so it was stopped"


def with_assertion(fault: Fault, stderr: str) -> Fault:
    """Add what the driver printed about a failed `assert`."""
    if not (found := _ASSERTION.search(stderr)):
        return fault
    file, *numbers, message = found.groups()
    line, bx, by, bz, tx, ty, tz = map(int, numbers)
    where = fault.cuda_line or Line(Path(file).name, line)
    return replace(fault, message=message, cuda_line=where, block=(bx, by, bz), thread=(tx, ty, tz))
