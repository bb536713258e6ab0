"""Noting the files and lines that a program uses, and keeping a cut-down one from doing harm."""

import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

from gpulib.runtime.lines import Site, is_users

REFUSAL = "a cut-down program may not change"
_WRITING = os.O_WRONLY | os.O_RDWR
# Audit events that change a file, and how many of their arguments are paths.
_CHANGES = {"os.remove": 1, "os.rmdir": 1, "os.truncate": 1, "shutil.rmtree": 1, "os.rename": 2}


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


def protect_files(scratch: Path) -> None:
    """Refuse changes that Python would make to what exists outside `scratch`.

    With a statement gone, the rest may overwrite a result with rubbish, or empty the wrong folder.
    """
    started = time.time()

    def is_precious(name: Any) -> bool:
        path = Path(os.fsdecode(name)).resolve()
        cached = any(part.startswith((".", "torchinductor_")) for part in path.parts[:-1])
        if cached or path.is_relative_to(scratch) or not (path.is_file() or path.is_dir()):
            return False
        return path.is_dir() and any(path.iterdir()) or path.stat().st_mtime < started - 0.02

    def audit(event: str, args: tuple[Any, ...]) -> None:
        writes = event == "open" and args[2] & _WRITING and not args[2] & os.O_EXCL
        for name in args[: 1 if writes else _CHANGES.get(event, 0)]:
            if isinstance(name, int) or writes and os.path.isdir(name):  # a nameless temporary
                continue
            if is_precious(name):
                raise PermissionError(f"{REFUSAL} {name}")

    sys.addaudithook(audit)
