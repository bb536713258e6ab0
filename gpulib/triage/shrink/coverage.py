"""Noting which lines of a copy of the program run, and which launch a kernel of the user's."""

import os
import sys
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any

from gpulib.runtime.lines import Site
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LiveLaunch, Probe


@dataclass(frozen=True)
class Covered(Entry):
    site: Site
    launches: bool
    is_redirected: bool  # it ran with sys.stdout replaced, as by a test's capture


class Coverage(Probe):
    """It looks at the files under the working folder."""

    def start(self) -> None:
        self._inside, self._seen = os.getcwd() + "/", set[object]()
        threading.settrace(self._trace)
        sys.settrace(self._trace)

    def before_launch(self, live: LiveLaunch) -> None:
        if live.record.site and live.users:
            self._note(*live.record.site, launches=True)

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if not frame.f_code.co_filename.startswith(self._inside):
            return None
        if event == "line":
            self._note(frame.f_code.co_filename, frame.f_lineno, launches=False)
        return self._trace

    def _note(self, file: str, line: int, launches: bool) -> None:
        how = launches, sys.stdout is not sys.__stdout__
        if (file, line, how) not in self._seen:
            self._seen.add((file, line, how))
            journal.write(Covered((os.path.normpath(file), line), *how))
