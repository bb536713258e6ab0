"""Child processes that cannot outlive this one, however it ends."""

import fcntl
import os
import signal
import subprocess
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any


def spawn(command: Sequence[str], **options: Any) -> subprocess.Popen[Any]:
    """Start `command` as a process group that is killed when this process dies.

    The child inherits the read end of a pipe that nobody writes to, set up so that Linux sends
    SIGKILL to its group when the write end closes. That needs no help from the child, which may be
    stuck, nor from the parent, which may have been killed. Dropping the result closes it too.
    """
    read_end, write_end = os.pipe()
    try:
        inherited = (*options.pop("pass_fds", ()), read_end)
        process = subprocess.Popen(command, pass_fds=inherited, start_new_session=True, **options)
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -process.pid)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
    except BaseException:
        os.close(write_end)
        raise
    finally:
        os.close(read_end)
    _cut[process] = weakref.finalize(process, os.close, write_end)
    return process


def kill(process: subprocess.Popen[Any]) -> int:
    """End a spawned process and its group now, and give its exit status."""
    if cut := _cut.pop(process, None):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        cut()
    return process.wait()


_cut: weakref.WeakKeyDictionary[subprocess.Popen[Any], Any] = weakref.WeakKeyDictionary()
