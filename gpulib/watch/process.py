"""Watching one process of a program, from the inside.

A fault does not stop a program in the user's own folder. It goes on to its end as a plain run
would, through its `with` blocks, `finally` clauses and exit handlers.
"""

import atexit
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import TracebackType
from typing import Any, NoReturn

from gpulib.adapters import holdings
from gpulib.adapters.hooks import after_import
from gpulib.faults import DeviceError, EmulatorRefusal, Fault, Outcome
from gpulib.isolation import isolate, supervised
from gpulib.isolation.postmortem import exception_fault, timeout_message
from gpulib.runtime.cache import write_whole
from gpulib.runtime.lines import Site, locate, raising_site, user_site
from gpulib.watch import journal, startup, unittest_results, unwinding
from gpulib.watch.emulator import EmulatorWatcher
from gpulib.watch.entries import Ended, Faulted, Isolated, Joined, Noticed, Raised, Unserved, Warned
from gpulib.watch.launches import LiveLaunch, Probe
from gpulib.watch.options import RunOptions
from gpulib.watch.watcher import Watcher

VARIABLE = "_GPULIB_RUN"  # in a watched process's environment, it holds `journal.folders`

# Slow to import, and safe to fork afterwards, as long as they have not opened the GPU.
_LIBRARIES = ("cupy", "torch", "torch._dynamo", "triton", "elftools.dwarf.dwarfinfo")
_GPULIB = str(Path(__file__).parents[1]) + os.sep

current: "WatchedProcess | None" = None


def publish(folder: Path, options: RunOptions) -> None:
    journal.begin(folder)
    leave_options(folder, options)


def leave_options(folder: Path, options: RunOptions) -> None:
    """For each process that joins the run from now on."""
    write_whole(folder / "options", pickle.dumps(options))


def published(folder: Path) -> RunOptions:
    return pickle.loads((folder / "options").read_bytes())


def run_program(options: RunOptions, folder: Path) -> None:
    """The life of a run's first process."""
    program = options.program
    os.environ.update(options.environment)
    os.chdir(program.folder)
    if not options.echo:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if program.stdin or not options.echo:
        (folder / "stdin").write_bytes(program.stdin)
        os.dup2(os.open(folder / "stdin", os.O_RDONLY), 0)
    if options.timeout:
        (folder / "deadline").write_bytes(pickle.dumps(time.monotonic() + options.timeout))
    invite(folder)
    process = WatchedProcess(options, is_main=True)
    try:
        process.start()
        program.execute()
    except BaseException as error:
        process.on_exit(error)
        raise


def invite(folder: Path) -> None:
    """Make this process, and each Python that it starts, part of the run that has this folder."""
    journal.folders.append(folder)
    os.environ.update(startup.environment())
    os.environ[VARIABLE] = os.pathsep.join(map(str, journal.folders))


def join_from_startup() -> None:
    """Called as Python starts, in each process that the program has started."""
    folders = [Path(name) for name in os.environ[VARIABLE].split(os.pathsep)]
    is_worker = "_GPULIB_DEPTH" in os.environ  # `isolate` reports on its workers itself
    if is_worker or not (folders[-1] / "options").exists():
        return
    options = published(folders[-1])
    if os.environ.get("GPULIB_BACKEND") == options.backend:  # else the program has sent it away
        journal.folders[:] = folders
        WatchedProcess(options, is_main=False).start()


class WatchedProcess:
    def __init__(self, options: RunOptions, is_main: bool) -> None:
        self.options, self.is_main = options, is_main
        self.watcher: Watcher = Watcher(self)
        self._probes = list(options.probes)
        self._is_failure = self._has_faulted = False
        self._last_error: int | None = None
        self._reporting = threading.RLock()
        self._for_life = ExitStack()
        deadline = journal.folders[0] / "deadline"
        self._deadline = pickle.loads(deadline.read_bytes()) if deadline.exists() else None

    def start(self) -> None:
        global current
        current, options = self, self.options
        options.program.remember_lines()
        journal.write(Joined(self.is_main, tuple(sys.orig_argv[1:])))
        atexit.register(self._finish)  # runs after the program's threads and its own exit handlers
        self._follow_endings()
        os.register_at_fork(after_in_child=self._start_in_fork)
        if options.backend == "cuda":
            from gpulib.watch.gpu import GpuWatcher

            self.watcher = GpuWatcher(self, options)
        else:
            self.watcher = EmulatorWatcher(self, options)
        atexit.register(self._settle)  # before the back end's own handler would print a fault
        self._limit_time()
        isolate.listeners.append(_on_isolated)
        after_import("_pytest.config", _add_pytest_plugin)
        after_import(
            "unittest.result", lambda module: unittest_results.follow(module, self.on_exception)
        )
        for probe in self._probes:
            probe.start()

    def tell_probes(self, tell: Callable[[Probe], None]) -> None:
        """A probe that fails, as on a library that it does not know, must not harm the program."""
        for probe in list(self._probes):
            try:
                tell(probe)
            except Exception as error:
                self._probes.remove(probe)
                words = f"{type(probe).__name__} stopped at {locate(user_site())}: {error!r}"
                journal.write(Warned(Fault("unchecked", f"triage's {words}")))

    def on_fault(self, live: LiveLaunch) -> None:
        """A launch has just faulted. The process may be killed before it ends, so say so now."""
        live.is_suspect = True
        self.tell_probes(lambda probe: probe.after_fault(live))
        self._settle()
        if self.options.scratch and self.is_main:
            self._leave()

    def on_exception(self, error: BaseException) -> None:
        """An exception has ended this process, or one of its tests."""
        self._settle(error)
        if self._has_faulted or id(error) == self._last_error:  # it has come by two ways
            return
        self._last_error = id(error)
        if account := holdings.explain(error):
            journal.write(Warned(account))
        classes = tuple(kind.__name__ for kind in type(error).__mro__)
        journal.write(Raised(_exception_fault(error), _calls_under_way(error), classes))

    def on_exit(self, error: BaseException) -> None:
        """The program's main thread has raised `error`."""
        if isinstance(error, SystemExit) and (error.code in (None, 0) or not self.is_main):
            return
        self._is_failure = True
        self.on_exception(error)
        if self.options.scratch and self.is_main:
            self._leave()

    def note_fault(self) -> None:
        """Write a fault that no launch had, and that no wait has raised, as a race of streams."""
        if self.watcher.wait() and not self._has_faulted:
            self._settle()

    def start_afresh(self) -> None:
        """Forget the emulator's fault, so that the next test's kernels run."""
        self._has_faulted = False
        self.watcher.forget_fault()

    def _settle(self, error: BaseException | None = None, timeout: Fault | None = None) -> None:
        """Wait for the launches, and write the fault of one, or where the program noticed it."""
        fault = timeout or self.watcher.wait()  # outside the lock, since it lasts if a kernel hangs
        with self._reporting:
            if fault and not self._has_faulted:
                self._has_faulted = True
                suspects = tuple(self.watcher.suspects())
                journal.write(Faulted(fault, suspects, _calls_under_way(error)))
            line = fault and (fault.surfaced_at or (error and locate(raising_site(error))))
            if line:
                journal.write(Noticed(line))
            self.tell_probes(lambda probe: probe.finish())

    def _start_in_fork(self) -> None:
        self.is_main = self._is_failure = False
        self._reporting = threading.RLock()
        journal.write(Joined(False, ()))
        self.watcher.restart()
        self._limit_time()

    def _limit_time(self) -> None:
        def time_up(timeout: Fault) -> None:
            assert self.options.timeout
            message = timeout_message(self.options.timeout)
            self._settle(timeout=replace(timeout, message=message))
            if self.options.scratch:
                unwinding.leave()
            unwinding.unwind()

        if self._deadline:
            seconds = max(0.01, self._deadline - time.monotonic())
            limit = supervised.time_limit(seconds, self.watcher.running, time_up)
            self._for_life.enter_context(limit)

    def _follow_endings(self) -> None:
        """multiprocessing calls no hook with an exception, and `os._exit` runs no exit handler."""
        usual_exit, usual_hook = os._exit, sys.excepthook
        usual_bootstrap = BaseProcess._bootstrap  # type: ignore[attr-defined]

        def finish_and_exit(status: int) -> NoReturn:
            try:
                self._is_failure |= status != 0
                self._finish()
            finally:
                usual_exit(status)

        def hook(kind: type, error: BaseException, trace: TracebackType | None) -> None:
            """Faults and refusals are left to the verdict, which would repeat them."""
            self.on_exception(error)
            if isinstance(error, EmulatorRefusal):  # perhaps from a worker of `isolate`
                journal.write(Unserved(str(error)))
            elif not (isinstance(error, DeviceError) and self._has_faulted):
                usual_hook(kind, error.with_traceback(_users_part(trace)), error.__traceback__)

        def bootstrap(child: Any, *args: Any, **keywords: Any) -> Any:
            run = child.run

            def watched_run() -> None:
                try:
                    run()
                except Exception as error:
                    self.on_exception(error)
                    raise
                except SystemExit as leaving:  # PyTorch's `spawn` catches an exception, and exits
                    if leaving.code and leaving.__context__:
                        self.on_exception(leaving.__context__)
                    raise

            child.run = watched_run
            return usual_bootstrap(child, *args, **keywords)

        os._exit, sys.excepthook = finish_and_exit, hook
        BaseProcess._bootstrap = bootstrap  # type: ignore[attr-defined]

    def _finish(self) -> None:
        self._settle()
        self._write_end()
        self.watcher.stop()

    def _leave(self) -> NoReturn:
        self._is_failure = True
        self._write_end()
        unwinding.leave()

    def _write_end(self) -> None:
        libraries = tuple(name for name in _LIBRARIES if name in sys.modules)
        journal.write(Ended(self._is_failure, libraries))


def _on_isolated(outcome: Outcome) -> None:
    journal.write(Isolated(outcome.launches, outcome.fault, user_site()))


def _exception_fault(error: BaseException) -> Fault:
    """The CuPy adapter's error for a wrong argument names the kernel and the parameter."""
    fault = exception_fault(error)
    arguments = sys.modules.get("gpulib.adapters.cupy.arguments")
    if arguments and isinstance(error, arguments.ArgumentMismatch):
        return replace(fault, kernel=error.kernel, argument=error.argument)
    return fault


def _calls_under_way(error: BaseException | None) -> tuple[Site, ...]:
    frames = list(walk_tb(error.__traceback__)) if error else []
    frames += [pair for top in sys._current_frames().values() for pair in walk_stack(top)]
    return tuple({(frame.f_code.co_filename, number or 0): None for frame, number in frames})


def _users_part(trace: TracebackType | None) -> TracebackType | None:
    """Without gpulib's frames at either end. Python, and the real library, would show none."""
    kept, step = [], trace
    while step is not None:
        if not step.tb_frame.f_code.co_filename.startswith((_GPULIB, "<string>")):
            kept.append(step)
        step = step.tb_next
    if not kept:  # as for a SyntaxError
        return None
    kept[-1].tb_next = None
    return kept[0]


def _add_pytest_plugin(config: Any) -> None:
    """Not through PYTEST_PLUGINS, which a child in another environment would inherit."""
    config.default_plugins = (*config.default_plugins, "gpulib.watch.pytest_plugin")
