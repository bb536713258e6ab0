"""Noting the programs that the user's code starts, to say which of them went unwatched."""

import os
import shlex
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpulib.runtime.lines import is_users
from gpulib.triage.watch import audit

# The audit events that start a program, and which of their arguments is its command.
_COMMAND_AT = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def note_commands(note: Callable[[tuple[str, ...]], None]) -> None:
    """Call `note` with each command. Those that a library starts, such as compilers, are not."""

    def on_start(event: str, args: tuple[Any, ...]) -> None:
        if _called_by_user():
            note(_words(args[_COMMAND_AT[event]]))

    audit.listen(_COMMAND_AT, on_start)


def _called_by_user() -> bool:
    frame = sys._getframe(3)  # past `on_start` and the audit hook
    starters = tuple(f"{_STANDARD_LIBRARY}/{name}" for name in ("subprocess.py", "asyncio/"))
    while frame.f_back and frame.f_code.co_filename.startswith((*starters, "<frozen os>")):
        frame = frame.f_back
    return is_users(frame.f_code.co_filename)


def _words(command: Any) -> tuple[str, ...]:
    """The command's words. One that goes through the shell is split as the shell would."""
    if isinstance(command, str | bytes):
        command = ["/bin/sh", "-c", command]
    words = tuple(map(os.fsdecode, command))
    if len(words) == 3 and words[:2] == ("/bin/sh", "-c"):
        with suppress(ValueError):
            return tuple(shlex.split(words[2])) or words
    return words
