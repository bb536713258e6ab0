"""Python's audit events, through one hook: each hook slows every launch that triage watches."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

AuditHook = Callable[[str, tuple[Any, ...]], None]  # gets the event's name and its arguments

# The events that change files. For each such file: which argument names it, which is the descriptor
# of the folder that the name starts from, and whether a link of that name is followed.
CHANGES: dict[str, list[tuple[int, int | None, bool]]] = {
    "open": [(0, None, True)],
    "os.chmod": [(0, 2, True)],
    "os.chown": [(0, 3, True)],
    "os.link": [(0, 2, True), (1, 3, False)],
    "os.mkdir": [(0, 2, False)],
    "os.remove": [(0, 1, False)],
    "os.removexattr": [(0, None, True)],
    "os.rename": [(0, 2, False), (1, 3, False)],
    "os.rmdir": [(0, 1, False)],
    "os.setxattr": [(0, None, True)],
    "os.symlink": [(1, 2, False)],
    "os.truncate": [(0, None, True)],
    "os.utime": [(0, 3, True)],
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT

_listeners: dict[str, list[AuditHook]] = {}


def listen(events: Iterable[str], listener: AuditHook) -> None:
    if not _listeners:
        sys.addaudithook(_hook)
    for event in events:
        _listeners.setdefault(event, []).append(listener)


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(event, args)


def changed_paths(event: str, args: tuple[Any, ...]) -> list[Path]:
    """The files that an event is about to change, with the links on the way to them followed."""
    if event == "open" and not args[2] & _WRITING:
        return []
    paths = []
    for position, folder_at, follows_link in CHANGES[event]:
        if isinstance(args[position], int):  # a descriptor
            continue
        path = Path(os.fsdecode(args[position]))
        if folder_at is not None and args[folder_at] not in (None, -1):
            path = f"/proc/self/fd/{args[folder_at]}" / path
        # Opening a folder for writing makes a temporary file that has no name.
        if not (event in ("open", "os.mkdir") and path.is_dir()):
            paths.append(path.resolve() if follows_link else path.parent.resolve() / path.name)
    return paths
