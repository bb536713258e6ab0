"""Faults of the host's own: an exception, or the death of a process."""

import re
import signal
import traceback

from gpulib.faults import Fault
from gpulib.runtime.lines import cell_names, is_users, locate, raising_site


def exception_fault(error: BaseException) -> Fault:
    trace = traceback.TracebackException.from_exception(error)
    while trace.stack and not is_users(trace.stack[0].filename):
        del trace.stack[0]
    text = "".join(trace.format())
    for file, name in cell_names.items():
        text = text.replace(f'File "{file}"', name)
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    line = locate(raising_site(error))
    return Fault("exception", message, python_line=line, surfaced_at=line, stderr=text)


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
