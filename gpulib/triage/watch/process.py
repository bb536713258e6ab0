"""Watching one process of a program, from the inside, and reporting what happened in it.

A fault does not stop a program in the user's own folder. It goes on to its end as a plain run
would, through its `with` blocks, `finally` clauses and exit handlers.
"""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from traceback import walk_stack, walk_tb
from typing import Any, NoReturn

from gpulib.adapters.hooks import after_import
from gpulib.faults import BackendError, EmulatorRefusal, Fault, Outcome
from gpulib.isolation import isolate, supervised
from gpulib.isolation.postmortem import exception_fault
from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import locate, raising_site, user_site, users_modules
from gpulib.triage.watch import commands, poison, unittest_results, unwinding
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.records import Record
from gpulib.triage.watch.run import (
    Exit,
    IsolatedFault,
    LaunchRecord,
    Run,
    RunOptions,
    is_kernels,
)
from gpulib.triage.watch.watchers import EmulatorWatcher, GpuWatcher, Watcher

# Slow to import, and safe to fork afterwards, as long as they have not opened the GPU.
LIBRARIES = ("cupy", "torch", "torch._dynamo", "triton", "elftools.dwarf.dwarfinfo")
_MOST_ISOLATED = 16
# The exceptions that a wrong number does not explain.
_NOT_NUMERIC = (AttributeError, ImportError, KeyError, MemoryError, NameError, OSError, TypeError)

current: "WatchedProcess | None" = None


class WatchedProcess:
    def __init__(self, options: RunOptions, folder: Path, is_main: bool) -> None:
        self.options, self.is_main = options, is_main
        self._folder = folder
        self._record = Record(folder, is_main)
        self._run = Run()
        self._exit = Exit()
        self._watcher: Watcher | None = None
        self._began = time.monotonic()
        self._reporting = threading.RLock()
        self._is_probing = True
        self._broken: dict[Probe, Fault] = {}
        self._settled = False  # the report is final
        self._contexts = ExitStack()  # never closed: they last as long as the process

    def start(self) -> None:
        global current
        current, options = self, self.options
        atexit.register(self._finish)  # runs after the program's threads and its own exit handlers
        self._report_at_quick_exit()
        os.register_at_fork(after_in_child=self._start_in_fork)
        if options.backend == "cuda":
            self._watcher = GpuWatcher(self, self._record.launches, options)
        else:
            self._watcher = EmulatorWatcher(self, self._record.launches, options.checks)
        if options.guard and options.backend == "cuda":
            from gpulib.triage.watch.guarding import guard_everything

            guard_everything(options.guard)
            if options.cupti:
                poison.fill_driver_allocations()
        self._limit_time(options.timeout)
        isolate.listeners.append(self._on_isolated)
        commands.note_commands(lambda command: self._run.commands.add(command))
        after_import("pytest", _add_pytest_plugin)
        after_import(
            "unittest.result", lambda module: unittest_results.follow(module, self.on_exception)
        )

    def start_probes(self) -> None:
        for probe in self.options.probes:
            probe.start()

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        if not self._is_probing:
            return
        self._is_probing = record != self.options.probe_until
        self._tell_probes(lambda probe: probe.before_launch(record, launch, call))

    def after_launch(self, record: LaunchRecord) -> None:
        if self._is_probing:
            self._tell_probes(lambda probe: probe.after_launch(record))
        # A pool ends its workers with a signal. All their launches up to then have been seen.
        if not self.is_main and record.number.bit_count() == 1:
            self._report()

    def _tell_probes(self, tell: Callable[[Probe], None]) -> None:
        """A probe that fails, as on a library that it does not know, must not harm the program."""
        for probe in self.options.probes:
            try:
                if probe not in self._broken:
                    tell(probe)
            except Exception as error:
                words = (
                    f"triage's {type(probe).__name__} stopped at {locate(user_site())}: {error!r}"
                )
                self._broken[probe] = Fault("unchecked", words)

    def on_fault(self) -> None:
        """A launch has just faulted. The process may be killed before it ends, so say so now."""
        self._report()
        if self.options.scratch and self.is_main:
            self._leave()

    def on_exception(self, error: BaseException) -> None:
        """An exception has ended this process, or one of its tests."""
        self._report(error)

    def on_exit(self, error: BaseException | None) -> None:
        """The program's main thread has come to its end, or has raised `error`."""
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            if self._run.fault and self._run.fault.kind == "exception":  # a test passed on retry
                self._run.fault = None
            return
        self._exit = Exit(type(error).__name__, raising_site(error))
        self._report(error)
        if self.options.scratch:
            self._leave()

    def _on_isolated(self, outcome: Outcome) -> None:
        self._run.isolated_launches += outcome.launches
        if outcome.fault:
            met = IsolatedFault(outcome.fault, user_site())
            self._run.isolated = (*self._run.isolated, met)[-_MOST_ISOLATED:]

    def _start_in_fork(self) -> None:
        if not self._folder.exists():  # the run is over
            return
        self.is_main, self._settled, self._reporting = False, False, threading.RLock()
        self._record = Record(self._folder, is_main=False)
        self._run = Run()
        if self._watcher:
            self._watcher.restart(self._record.launches)
        if self.options.timeout:
            self._limit_time(max(0.01, self._began + self.options.timeout - time.monotonic()))

    def _limit_time(self, seconds: float | None) -> None:
        assert self._watcher
        limit = supervised.time_limit(seconds, self._watcher.running, self._time_up)
        self._contexts.enter_context(limit)

    def _time_up(self, timeout: Fault) -> None:
        self._report(timeout=timeout)
        if self.is_main:
            supervised.report(Exit("timeout"))
        if self.options.scratch:
            unwinding.leave()
        unwinding.unwind()

    def _report_at_quick_exit(self) -> None:
        """`os._exit`, with which multiprocessing's forks end, runs no exit handler."""
        usual = os._exit

        def finish_and_exit(status: int) -> NoReturn:
            try:
                self._finish()
            finally:
                usual(status)

        os._exit = finish_and_exit

    def _finish(self) -> None:
        self._report()
        if self.is_main:
            supervised.report(self._exit)
        if self._watcher:
            self._watcher.stop()

    def _leave(self) -> NoReturn:
        supervised.report(self._exit)
        unwinding.leave()

    def _report(self, error: BaseException | None = None, timeout: Fault | None = None) -> None:
        """A kernel's fault comes first: an exception after it is most likely its echo."""
        watcher, run = self._watcher, self._run
        fault = timeout
        if watcher and not timeout and not self._settled:
            fault = watcher.wait()  # outside the lock, since it lasts if a kernel hangs
        with self._reporting:
            if self._settled:
                self._add_where_it_surfaced(error)
                return
            if fault or (error and not run.fault):
                run.stack = _calls_under_way(error)
            if fault:
                if error and not fault.surfaced_at:
                    fault = replace(fault, surfaced_at=locate(raising_site(error)))
                run.fault, self._settled = fault, True
                run.suspects = tuple(watcher.suspects()) if watcher else ()
            elif isinstance(error, BackendError | EmulatorRefusal):
                run.problem = run.problem or error
            elif error and not run.fault:
                run.fault = _exception_fault(error)
                run.may_be_numeric = not isinstance(error, _NOT_NUMERIC)
            self._take_stock()
            self._record.report(run)

    def _add_where_it_surfaced(self, error: BaseException | None) -> None:
        """A fault that was reported at its launch has now reached the program."""
        fault = self._run.fault
        if not (self._watcher and fault and is_kernels(fault)) or fault.surfaced_at:
            return
        line = (self._watcher.wait() or fault).surfaced_at
        if error and not line:
            line = locate(raising_site(error))
        if line:
            self._run.fault = replace(fault, surfaced_at=line)
            self._record.report(self._run)

    def _take_stock(self) -> None:
        run = self._run
        for probe in self.options.probes:
            probe.finish()
        run.warnings = tuple(self._broken.values())
        if self._watcher:
            self._watcher.add_results(run)
        run.probes, run.environment = self.options.probes, dict(os.environ)
        run.libraries = tuple(name for name in LIBRARIES if name in sys.modules)
        run.modules = {os.path.abspath(file) for file in users_modules() if file.endswith(".py")}


def _exception_fault(error: BaseException) -> Fault:
    """The CuPy adapter's error for a wrong argument names the kernel and the parameter."""
    fault = exception_fault(error)
    arguments = sys.modules.get("gpulib.adapters.cupy.arguments")
    if arguments and isinstance(error, arguments.ArgumentMismatch):
        return replace(fault, kernel=error.kernel, argument=error.argument)
    return fault


def _calls_under_way(error: BaseException | None) -> set[tuple[str, int]]:
    frames = list(walk_tb(error.__traceback__)) if error else []
    frames += [pair for top in sys._current_frames().values() for pair in walk_stack(top)]
    return {(frame.f_code.co_filename, number) for frame, number in frames}


def _add_pytest_plugin(_pytest: object) -> None:
    plugins = [os.environ.get("PYTEST_PLUGINS"), "gpulib.triage.watch.pytest_plugin"]
    os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, plugins))
