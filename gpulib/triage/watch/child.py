"""The process in which triage runs a program. A server forks one for each run."""

import atexit
import gc
import os
import re
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from traceback import walk_stack, walk_tb
from typing import Any

from gpulib.faults import BackendError, EmulatorRefusal, Fault
from gpulib.isolation import isolate as isolation
from gpulib.isolation import supervised
from gpulib.isolation.postmortem import exception_fault
from gpulib.runtime.launch import Launch, observers
from gpulib.runtime.lines import locate, raising_site, users_modules
from gpulib.triage.shrink import constants
from gpulib.triage.watch import files, snapshot
from gpulib.triage.watch.run import LaunchRecord, Run, RunOptions
from gpulib.triage.watch.watchers import EmulatorWatcher, GpuWatcher

# Slow to import, and safe to fork afterwards, as long as they have not opened the GPU.
LIBRARIES = ("cupy", "torch", "torch._dynamo", "triton", "elftools.dwarf.dwarfinfo")
# How CuPy, PyTorch and Triton say that they found no GPU.
_NO_GPU = re.compile(
    "cudaErrorInsufficientDriver|cudaErrorNoDevice|no NVIDIA driver|No CUDA GPUs|"
    "not compiled with CUDA|0 active drivers"
)


Plan = RunOptions


def serve() -> None:
    """Fork for each run. Only the forked process returns, after its program has run."""
    while True:
        options = supervised.next_request()
        for name in options.preload:
            with suppress(ImportError):
                import_module(name)
        gc.freeze()  # leaves little for a snapshot to search
        if supervised.start_in_fork():
            return _WatchedProcess(options).start()


class _WatchedProcess:
    def __init__(self, options: RunOptions) -> None:
        self.options, self.run = options, Run()
        self.pid, self.began = os.getpid(), time.monotonic()
        self.watcher: GpuWatcher | EmulatorWatcher | None = None
        self.contexts = ExitStack()
        self.launch: Launch | None = None  # gpulib's, on its way to the driver
        self.taken: dict[int, snapshot.Snapshot | None] = {}
        self.taking = 0.0  # seconds spent on snapshots

    def start(self) -> None:
        try:
            self._prepare()
            self.options.program.execute()
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                self._end(error)

    def _prepare(self) -> None:
        options = self.options
        os.environ["GPULIB_BACKEND"] = options.backend
        os.chdir(options.program.folder)
        options.program.remember_lines()
        if not options.echo:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        kind = GpuWatcher if options.backend == "cuda" else EmulatorWatcher
        self.watcher = kind(self if options.blocking else None)
        if options.capture is not None:
            observers.append(lambda launch: setattr(self, "launch", launch))
        if options.guard and options.backend == "cuda":
            from gpulib.triage.watch.guarding import guard_everything

            self.contexts.enter_context(guard_everything(options.guard))
        limit = supervised.time_limit(options.timeout, self.watcher.running, self._time_up)
        self.contexts.enter_context(limit)
        atexit.register(self._end)  # runs after the program's threads and its own exit handlers
        if options.scratch:
            files.protect_files(options.program.folder)
        if options.note_files:
            files.note_reads(self.run.files)
        if options.note_lines:
            files.note_lines(self.run.lines)
        if options.note_values:
            constants.note_values(self.run.values)
        for probe in options.probes:
            probe.start()

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        if self.options.capture is not None:
            self._capture(record, call)
        for probe in self.options.probes:
            probe.before_launch(record, launch, call)

    def after_launch(self, record: LaunchRecord) -> None:
        for probe in self.options.probes:
            probe.after_launch(record)

    def on_fault(self) -> None:
        self._end()

    def _capture(self, record: LaunchRecord, call: Any) -> None:
        """Keep the launch that is expected to fault, and others like it while that is cheap."""
        launch, self.launch, self.taken = self.launch, None, {}
        suspects, now = self.options.capture or (), time.monotonic()
        if suspects and not any(record.origin == suspect.origin for suspect in suspects):
            return
        if record in suspects or self.taking < 1 + (now - self.began) / 2:
            if launch:
                self.taken[record.number] = snapshot.of_launch(
                    launch, self.options.backend == "cuda"
                )
            elif record.symbol:
                self.taken[record.number] = snapshot.of_driver_call(record.symbol.decode(), call)
            self.taking += time.monotonic() - now

    def _end(self, error: BaseException | None = None) -> None:
        """A kernel's fault comes first: an exception after it is most likely its echo."""
        if os.getpid() != self.pid:  # a fork of the program's own
            if error:
                raise error
            return
        fault = self.watcher.wait() if self.watcher else None
        frames = list(walk_tb(error.__traceback__)) if error else []
        frames += [pair for top in sys._current_frames().values() for pair in walk_stack(top)]
        self.run.stack = {(frame.f_code.co_filename, number) for frame, number in frames}
        if fault and error:
            fault = replace(fault, surfaced_at=fault.surfaced_at or locate(raising_site(error)))
        elif isinstance(error, BackendError | EmulatorRefusal):
            self.run.problem = error
        elif error and self.options.backend == "cpu" and _NO_GPU.search(str(error)):
            self.run.problem = BackendError(
                f"the program needs a GPU: {error}. Without one, only gpulib's kernels can run."
            )
        elif error:
            fault = exception_fault(error)
        if not self._report(fault):
            return
        if self.options.blocking or self.options.guard or self.options.scratch:
            _leave()
        if self.watcher:
            self.watcher.stop()

    def _time_up(self, fault: Fault) -> None:
        if self._report(fault):
            _leave()

    def _report(self, fault: Fault | None) -> bool:
        """Give the result, and say whether it was the first."""
        for probe in self.options.probes:
            probe.finish()
        run = replace(self.run, fault=fault, files=set(self.run.files), lines=set(self.run.lines))
        run.seconds = time.monotonic() - self.began
        if self.watcher:
            run.launches = self.watcher.launches
            if fault and fault.kind != "exception":
                run.suspects = tuple(self.watcher.suspects())
        run.snapshot = self.taken.get(run.suspects[0].number) if run.suspects else None
        run.survived = tuple(sorted(isolation.survived))
        run.libraries = tuple(name for name in LIBRARIES if name in sys.modules)
        run.modules = {os.path.abspath(file) for file in users_modules() if file.endswith(".py")}
        run.probes, run.environment = self.options.probes, dict(os.environ)
        return supervised.report(run)


def _leave() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)
