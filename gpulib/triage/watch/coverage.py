"""Noting which lines of a copy of the program run, and which launch a kernel of the user's."""

import os
import sys
import threading
from types import FrameType
from typing import Any

from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import Site
from gpulib.triage.watch import sources
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.run import LaunchRecord


class Coverage(Probe):
    """It looks at the files under the working folder, and knows them by their relative names."""

    def __init__(self) -> None:
        self.lines: set[Site] = set()
        self.launches: set[Site] = set()
        self.is_redirected = False  # a line ran with sys.stdout replaced, as by a test's capture
        self._inside = ""

    def start(self) -> None:
        self._inside = os.getcwd() + "/"
        threading.settrace(self._trace)
        sys.settrace(self._trace)

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        if record.site and sources.identify(launch, call):
            self.launches.add(self._relative(*record.site))

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        file = frame.f_code.co_filename
        if not file.startswith(self._inside):
            return None
        if event == "line":
            self.lines.add(self._relative(file, frame.f_lineno))
            self.is_redirected |= sys.stdout is not sys.__stdout__
        return self._trace

    def _relative(self, file: str, line: int) -> Site:
        return os.path.normpath(file.removeprefix(self._inside)), line

    def __getstate__(self) -> dict[str, Any]:
        """Copies, since other threads may still add to the sets."""
        return vars(self) | {"lines": set(self.lines), "launches": set(self.launches)}
