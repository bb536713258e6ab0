"""Noting what a program takes from its surroundings: files, variables and other programs."""

import os
import shlex
import sys
import sysconfig
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpulib.runtime.lines import is_users
from gpulib.watch import audit, journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import Probe

_NO_REAL_FILES = ("/proc/", "/sys/", "/dev/")
# The audit events that start a program, and which of their arguments is its command.
_COMMAND_AT = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass(frozen=True)
class Read(Entry):
    """Python has run one of the user's files, or opened it with its content still in it."""

    path: str


@dataclass(frozen=True)
class Changed(Entry):
    """Python is about to write, make, move or remove a file of the user's."""

    path: str
    existed: bool


@dataclass(frozen=True)
class Started(Entry):
    """The user's own code has started a program. A library's, such as a compiler, is left out."""

    command: tuple[str, ...]


@dataclass(frozen=True)
class SetVariables(Entry):
    """The environment variables that the process has changed."""

    values: dict[str, str]


class Files(Probe):
    def __init__(self) -> None:
        self._began = time.time()

    def start(self) -> None:
        self._read: set[str] = set()
        self._changed: set[str] = set()
        self._environment = dict(os.environ)
        audit.listen(["open"], self._on_open)
        audit.listen(["exec"], lambda _, args: self._note_read(getattr(args[0], "co_filename", "")))
        audit.listen(audit.CHANGES, self._on_change)
        audit.listen(_COMMAND_AT, _on_start)

    def finish(self) -> None:
        if changed := dict(os.environ.items() - self._environment.items()):
            self._environment |= changed
            journal.write(SetVariables(changed))

    def _on_open(self, _event: str, args: tuple[Any, ...]) -> None:
        name, _, flags = args
        if not isinstance(name, int) and not flags & (os.O_TRUNC | os.O_WRONLY):
            self._note_read(os.fsdecode(name))

    def _note_read(self, name: str) -> None:
        with suppress(OSError):  # the working folder is gone
            path = os.path.abspath(name)
            if path not in self._read and _is_users_file(path) and os.path.isfile(path):
                self._read.add(path)
                journal.write(Read(path))

    def _on_change(self, event: str, args: tuple[Any, ...]) -> None:
        with suppress(OSError, RuntimeError, ValueError):  # the call itself is about to say so
            paths = list(map(str, audit.changed_paths(event, args)))
            if event == "os.rename" or (event == "open" and args[2] & os.O_TRUNC):
                self._read.update(paths[-1:])  # what it reads there from now on is its own
            for path in paths:
                if path not in self._changed and _is_users_file(path):
                    self._changed.add(path)
                    # A compiler, say, may have made it earlier in this run.
                    existed = os.path.lexists(path) and os.lstat(path).st_ctime < self._began
                    journal.write(Changed(path, existed))


def _is_users_file(path: str) -> bool:
    is_runs_own = any(path.startswith(f"{folder}/") for folder in journal.folders)
    return is_users(path) and not (is_runs_own or path.startswith(_NO_REAL_FILES))


def _on_start(event: str, args: tuple[Any, ...]) -> None:
    frame = sys._getframe(2)  # past the audit hook
    starters = tuple(f"{_STANDARD_LIBRARY}/{name}" for name in ("subprocess.py", "asyncio/"))
    while frame.f_back and frame.f_code.co_filename.startswith((*starters, "<frozen os>")):
        frame = frame.f_back
    if is_users(frame.f_code.co_filename):
        journal.write(Started(_words(args[_COMMAND_AT[event]])))


def _words(command: Any) -> tuple[str, ...]:
    """The command's words. One that goes through the shell is split as the shell would."""
    if isinstance(command, str | bytes):
        command = ["/bin/sh", "-c", command]
    words = tuple(map(os.fsdecode, command))
    if len(words) == 3 and words[:2] == ("/bin/sh", "-c"):
        with suppress(ValueError):
            return tuple(shlex.split(words[2])) or words
    return words
