"""Noting which lines of a copy of the program run, and what is so when they first do."""

import os
import sys
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any

from gpulib.runtime.lines import Site, is_users
from gpulib.triage.shrink.inputs import is_float
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LiveLaunch, Probe


@dataclass(frozen=True)
class Covered(Entry):
    site: Site
    launches: bool  # one of the user's kernels
    is_redirected: bool  # it ran with sys.stdout replaced, as by a test's capture
    holds_floats: dict[str, bool]  # for each variable


class Coverage(Probe):
    def __init__(self) -> None:
        self._seen: set[object] = set()

    def start(self) -> None:
        threading.settrace(self.trace)
        sys.settrace(self.trace)

    def before_launch(self, live: LiveLaunch) -> None:
        if live.record.site and live.users:
            self._note(*live.record.site, "launch", {})

    def trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if event != "call" and frame.f_lineno:
            self._note(frame.f_code.co_filename, frame.f_lineno, event, frame.f_locals)
        return self.trace if is_users(frame.f_code.co_filename) else None

    def _note(self, file: str, line: int, event: str, variables: dict[str, Any]) -> None:
        how = event == "launch", sys.stdout is not sys.__stdout__
        if (file, line, event, how) not in self._seen:
            self._seen.add((file, line, event, how))
            floats = {name: is_float(value) for name, value in variables.items()}
            journal.write(Covered((os.path.normpath(file), line), *how, floats))
