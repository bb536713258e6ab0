"""Python's audit events, through one hook: each hook slows every launch that triage watches."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

AuditHook = Callable[[str, tuple[Any, ...]], None]  # gets the event's name and its arguments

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
