"""Noting the files and lines that a program uses, and keeping a cut-down one from doing harm."""

import errno
import os
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

from gpulib.runtime.lines import Site, is_users
from gpulib.triage.watch import confinement

REFUSAL = "a cut-down program may not change"
_CLOCK_TICK = 0.02  # seconds by which a new file's time may lag behind the clock
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# Audit events that change files, and which of their arguments are those files.
_PATHS_CHANGED = {
    "os.chmod": (0,),
    "os.chown": (0,),
    "os.link": (0, 1),
    "os.remove": (0,),
    "os.removexattr": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.setxattr": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "os.utime": (0,),
    "shutil.rmtree": (0,),
}


def note_reads(read: set[str]) -> None:
    """Add each file that Python opens for reading from now on."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int) and not args[2] & os.O_TRUNC:
            read.add(os.path.abspath(os.fsdecode(args[0])))

    sys.addaudithook(audit)


def note_lines(lines: set[Site]) -> None:
    """Add each of the user's lines that runs from now on."""

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace if is_users(frame.f_code.co_filename) else None

    threading.settrace(trace)
    sys.settrace(trace)


def protect_files(folder: Path, also: Iterable[Path] = (), confined: bool = False) -> None:
    """Keep this process from harming files outside `folder` and `also`.

    Python's own changes to the files that exist there are refused. If `confined`, so are new files,
    and the operating system refuses all changes, whatever makes them.
    """
    started = time.time() - _CLOCK_TICK
    own = [path.resolve() for path in (folder, *also, confinement.redirect(folder))]

    def is_protected(name: Any) -> bool:
        path = Path(os.fsdecode(name)).resolve()
        if any(path.is_relative_to(inside) for inside in own) or path.is_relative_to("/proc"):
            return False
        if path.is_dir() and any(path.iterdir()):
            return True
        if path.exists() and not (path.is_file() or path.is_dir()):  # a device, or a pipe
            return False
        if confined and not path.is_relative_to(confinement.SHARED_MEMORY):
            return True
        return path.exists() and path.stat().st_mtime < started

    def audit(event: str, args: tuple[Any, ...]) -> None:
        for name in _changed_paths(event, args):
            if is_protected(name):
                raise PermissionError(errno.EACCES, REFUSAL, os.fsdecode(name))

    sys.addaudithook(audit)
    if confined:
        confinement.confine(own)


def _changed_paths(event: str, args: tuple[Any, ...]) -> list[Any]:
    """The paths that an audit event is about to change. A descriptor is no path."""
    if event == "open":
        name, _, flags = args
        # Opening a folder for writing makes a temporary file that has no name.
        names = [name] if flags & _WRITING and not os.path.isdir(name) else []
    elif event == "os.mkdir":
        names = [] if os.path.isdir(args[0]) else [args[0]]
    else:
        names = [args[position] for position in _PATHS_CHANGED.get(event, ())]
    return [name for name in names if not isinstance(name, int)]
