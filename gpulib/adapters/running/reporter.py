"""One process's part in a run: it installs the adapters, and reports what the emulator finds.

It reports after each launch, and not at the end, since a pool's worker may be killed at any time.
"""

import atexit
import json
import os
import pickle
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import TracebackType

from gpulib.adapters import gpu, refusals
from gpulib.adapters.imports import install
from gpulib.adapters.memory import emulator
from gpulib.adapters.running.findings import SETTINGS, Findings
from gpulib.faults import DeviceError, EmulatorRefusal, check_options
from gpulib.runtime.launch import Launch, LaunchHook, hooked

QUIET_SECONDS = 3  # a launch that takes longer shows its progress
SECONDS_BETWEEN_LINES = 5

_GPULIB = str(Path(__file__).parents[2]) + os.sep


class Reporter(LaunchHook):
    def __init__(self) -> None:
        install()
        self.backend = emulator()
        self.backend.progress = self._show_progress
        self.progress_to = 2  # a file descriptor
        self._next_line = self._started = 0.0
        self._for_life = ExitStack()
        self._for_life.enter_context(hooked(self))
        refusals.listeners.append(self.report)
        atexit.register(self.report)

    def join(self) -> None:
        """Take part in the run that the environment names."""
        settings = json.loads(os.environ[SETTINGS])
        self._file = settings["file"]
        # Unless a NaN is to be a fault, it is still looked for, to explain a failure.
        self._nan_is_hint = not settings["nan"]
        allow = [*settings["allow"], "nan"] if self._nan_is_hint else settings["allow"]
        self._options = check_options(True, allow)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the fault, so that the next test's kernels run."""
        self.backend.reset()
        self.backend.begin(self._options)
        self._launches, self._faults = self.backend.launches_ever, self.backend.faults_ever
        self._warnings = 0
        self._fault_is_reported = False

    def before(self, launch: Launch) -> None:
        self._started = time.monotonic()
        self._next_line = self._started + QUIET_SECONDS

    def after(self, launch: Launch) -> None:
        self.report()

    def report(self) -> None:
        """Append to the run's file whatever has been found since the last call."""
        backend = self.backend
        found = Findings(launches=backend.launches_ever - self._launches)
        if found.launches:
            found.checks = tuple(k for k in backend.checked().checks if not self._is_hint(k))
        # Otherwise `isolate`, `trace` or triage has taken over, and reports what it finds itself.
        if backend.options is self._options:
            self._take_findings(found)
        found.handled = backend.faults_ever - self._faults - len(found.faults)
        self._launches, self._faults = backend.launches_ever, backend.faults_ever
        if found != Findings():
            self._append(pickle.dumps(found))

    def _take_findings(self, found: Findings) -> None:
        backend = self.backend
        warnings = backend.checked().warnings
        for warning in warnings[self._warnings :]:
            (found.hints if self._is_hint(warning.kind) else found.warnings).append(warning)
        self._warnings = len(warnings)
        if not self._fault_is_reported and (fault := backend.fault()):
            found.faults, self._fault_is_reported = [fault], True
        found.made_streams, gpu.made_streams = gpu.made_streams, False
        found.refusals = [*refusals.recorded]
        refusals.recorded.clear()
        if backend.refusal:
            found.refusals.append(str(backend.refusal))
            backend.refusal = None

    def _is_hint(self, kind: str) -> bool:
        return kind == "nan" and self._nan_is_hint

    def _append(self, record: bytes) -> None:
        with suppress(FileNotFoundError):  # the run has ended, and this process outlives it
            file = os.open(self._file, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(file, record)
            finally:
                os.close(file)

    def _show_progress(self, kernel: str, done: int, blocks: int) -> None:
        now = time.monotonic()
        if now >= self._next_line and done < blocks:
            self._next_line = now + SECONDS_BETWEEN_LINES
            line = f"gpulib: `{kernel}` has run {done:,} of its {blocks:,} blocks"
            os.write(self.progress_to, f"{line}, in {now - self._started:.0f} s\n".encode())


@cache
def reporter() -> Reporter:
    return Reporter()


def join_from_startup() -> None:
    """Called as Python starts, in each process of the run."""
    if os.environ.get("GPULIB_BACKEND") != "cpu":  # the program has sent this one to the GPU
        return
    reporter().join()
    show = sys.excepthook

    def show_users_part(kind: type, error: BaseException, trace: TracebackType | None) -> None:
        """Faults and refusals are left to the verdict, which would repeat them."""
        if isinstance(error, EmulatorRefusal):  # perhaps from a worker of `isolate`
            refusals.recorded.append(str(error))
        elif not (isinstance(error, DeviceError) and emulator().fault()):
            show(kind, error, _without_gpulibs_end(trace))

    sys.excepthook = show_users_part


def _without_gpulibs_end(trace: TracebackType | None) -> TracebackType | None:
    """Cut off the last frames, if they are gpulib's. The real library would show none there."""
    last_kept, step = None, trace
    while step is not None:
        if not step.tb_frame.f_code.co_filename.startswith(_GPULIB):
            last_kept = step
        step = step.tb_next
    if last_kept is not None:
        last_kept.tb_next = None
    return trace
