"""Following the emulator's launches. It runs one at a time, and knows which one faults."""

import os
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from gpulib import adapters
from gpulib.adapters import refusals
from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order
from gpulib.faults import CheckOptions, Fault
from gpulib.runtime.launch import Launch, hooked
from gpulib.runtime.lines import user_site
from gpulib.watch import journal
from gpulib.watch.entries import (
    Began,
    Checking,
    Finished,
    Interrupted,
    Isolated,
    LeftOut,
    Unserved,
    Warned,
)
from gpulib.watch.launches import LaunchRecord, LiveLaunch, launch_site
from gpulib.watch.options import RunOptions
from gpulib.watch.watcher import Watcher

if TYPE_CHECKING:
    from gpulib.watch.process import WatchedProcess

QUIET_SECONDS = 3  # a launch that takes longer shows its progress
_SECONDS_BETWEEN_LINES = 5
# An entry costs a fifth of a small launch. So after the first few, quick ones share an entry.
_WRITTEN_SINGLY, _SECONDS_BETWEEN_ENTRIES = 64, 0.02


def with_nan_as_warning(checks: CheckOptions) -> CheckOptions:
    """Checks under which a NaN is looked for, and stops nothing."""
    return replace(checks, nan=True, allow=checks.allow | {"nan"})


class EmulatorWatcher(Watcher):
    def __init__(self, process: "WatchedProcess", options: RunOptions) -> None:
        adapters.install()
        self._backend, self.checks = emulator(), options.checks
        self._live: LiveLaunch | None = None  # under way, or at fault
        self.progress_to = 2  # a file descriptor
        self._started = self._next_line = 0.0
        super().__init__(process)
        self._shows_progress, self._backend.progress = not options.scratch, self._on_progress
        self._until_stop.enter_context(hooked(self))
        refusals.listeners.append(self._take_news)

    def restart(self) -> None:
        super().restart()
        self._began = self._finished = 0  # the launches that the journal knows of
        self._next_entry, self._before_restart = 0.0, self._backend.launches_ever
        self._begin_tally()

    def forget_fault(self) -> None:
        self._backend.reset()
        self._live = None
        self._begin_tally()

    def _begin_tally(self) -> None:
        order.forget()
        self._backend.begin(self.checks)
        self._warnings = self._left_out = 0
        self._kinds: tuple[str, ...] = ()

    def before(self, launch: Launch) -> None:
        if self._backend.fault():  # nothing runs after one
            return
        self._started = time.monotonic()
        self._next_line = self._started + QUIET_SECONDS
        self.launches += 1
        if self.launches <= _WRITTEN_SINGLY:
            self._write_began(self._ended + 1)
        record = LaunchRecord(self.launches, launch.kernel.name, launch_site())
        self._live = self._begin(record, launch)

    def after(self, launch: Launch) -> None:
        live, fault = self._live, self._backend.fault()
        if live is None or live.is_suspect:
            return
        self._take_news()
        if fault and self._backend.options is not self.checks:  # `trace` has taken over
            journal.write(Isolated(0, fault, user_site()))
            fault = None
        if fault or self._began > self._finished or time.monotonic() > self._next_entry:
            self._write_finished()
        self._end(live, fault is not None)
        if fault is None:
            self._live = None

    def wait(self) -> Fault | None:
        self._take_news()
        if self._live and not self._live.is_suspect:  # it was refused, or interrupted
            self._live = None
        if self._finished < max(self._began, self._ended):
            self._write_began(self._ended)  # the latest entry of its kind is the one that counts
            self._write_finished()
        return self._backend.fault()

    def running(self) -> Fault | None:
        return self._backend.running()

    def suspects(self) -> list[LaunchRecord]:
        return [self._live.record] if self._live else []

    @property
    def _ended(self) -> int:
        """How many launches have been checked. One that was refused or interrupted has not."""
        return self._backend.launches_ever - self._before_restart

    def _write_began(self, number: int) -> None:
        if self._began != number:
            self._began = number
            if not self._process.is_main:  # if that one is killed in a launch, its status tells
                journal.write(Began(number))

    def _write_finished(self) -> None:
        self._finished, self._next_entry = self._ended, time.monotonic() + _SECONDS_BETWEEN_ENTRIES
        journal.write(Finished(self._finished))

    def _take_news(self) -> None:
        """Write what the back end and the adapters have found since the last call."""
        backend, checked = self._backend, self._backend.checked()
        if checked.launches and checked.checks != self._kinds:
            self._kinds = checked.checks
            journal.write(Checking(checked.checks))
        for warning in checked.warnings[self._warnings :]:
            journal.write(Warned(warning))
        self._warnings = len(checked.warnings)
        if checked.configs_left_out > self._left_out:
            journal.write(LeftOut(checked.configs_left_out - self._left_out))
            self._left_out = checked.configs_left_out
        if backend.interrupted:
            journal.write(Interrupted(backend.interrupted))
            backend.interrupted = None
        if refusals.recorded or backend.refusal:
            for refusal in filter(None, [*refusals.recorded, backend.refusal]):
                journal.write(Unserved(str(refusal)))
            refusals.recorded.clear()
            backend.refusal = None

    def _on_progress(self, kernel: str, done: int, blocks: int) -> None:
        now = time.monotonic()
        if now > self._started + _SECONDS_BETWEEN_ENTRIES:
            self._write_began(self._ended + 1)
        if self._shows_progress and now >= self._next_line and done < blocks:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            line = f"gpulib: `{kernel}` has run {done:,} of its {blocks:,} blocks"
            os.write(self.progress_to, f"{line}, in {now - self._started:.0f} s\n".encode())
