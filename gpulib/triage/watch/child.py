"""The processes in which triage runs a program. A server forks one for each run."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import TracebackType
from typing import Any

from gpulib import adapters
from gpulib.adapters import startup
from gpulib.isolation import supervised
from gpulib.triage.watch import files, records
from gpulib.triage.watch.process import WatchedProcess
from gpulib.triage.watch.run import RunOptions


def serve() -> None:
    """Fork for each run. Only the forked process returns, after its program has run."""
    _install_adapters(os.environ["GPULIB_BACKEND"])
    while True:
        options, folder = supervised.next_request()
        for name in options.preload:
            with suppress(ImportError):
                import_module(name)
        gc.freeze()  # leaves little for a snapshot to search
        if supervised.start_in_fork():
            return _run_program(options, folder)


def watch_descendant() -> None:
    """Watch a new Python process that the program has started. It calls this as it starts."""
    is_worker = "_GPULIB_DEPTH" in os.environ  # `isolate` reports on its workers itself
    if is_worker or not os.path.isdir(os.environ.get(records.VARIABLE, "")):
        return
    folder = records.folder()
    options = records.published(folder)
    _install_adapters(options.backend)
    options.program.remember_lines()
    process = WatchedProcess(options, folder, is_main=False)
    process.start()
    _follow_multiprocessing(process)
    usual_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        process.on_exception(error)
        usual_hook(kind, error, trace)

    sys.excepthook = hook
    process.start_probes()


def _run_program(options: RunOptions, folder: Path) -> None:
    program = options.program
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    os.chdir(program.folder)
    program.remember_lines()
    if program.stdin or not options.echo:
        (folder / "stdin").write_bytes(program.stdin)
        os.dup2(os.open(folder / "stdin", os.O_RDONLY), 0)
    _invite_descendants(options, folder)
    process = WatchedProcess(options, folder, is_main=True)
    try:
        process.start()
        _follow_multiprocessing(process)
        if options.scratch:
            files.protect_files(program.folder, [folder], options.confined)
        process.start_probes()
        program.execute()
    except BaseException as error:
        if process.is_main:
            process.on_exit(error)
        elif not isinstance(error, SystemExit):  # this is a fork that the program made
            process.on_exception(error)
        if not process.is_main:
            raise
        # Triage reports the exception itself, but a hook of the program's own may write a log.
        if sys.excepthook is not sys.__excepthook__ and not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
    else:
        process.on_exit(None)


def _install_adapters(backend: str) -> None:
    if backend == "cpu":
        adapters.install()


def _invite_descendants(options: RunOptions, folder: Path) -> None:
    """Have each Python that this process starts call `watch_descendant`."""
    records.publish(folder, options)
    os.environ.update(startup.environment(f"{__name__}:watch_descendant"))
    os.environ[records.VARIABLE] = str(folder)


def _follow_multiprocessing(process: WatchedProcess) -> None:
    """multiprocessing prints the exception that ends a process, and calls no hook with it."""
    usual = BaseProcess._bootstrap  # type: ignore[attr-defined]

    def bootstrap(self: Any, *args: Any, **keywords: Any) -> Any:
        run = self.run

        def watched_run() -> None:
            try:
                run()
            except Exception as error:
                process.on_exception(error)
                raise
            except SystemExit as leaving:  # PyTorch's `spawn` catches an exception, and exits
                if leaving.code and leaving.__context__:
                    process.on_exception(leaving.__context__)
                raise

        self.run = watched_run
        return usual(self, *args, **keywords)

    BaseProcess._bootstrap = bootstrap  # type: ignore[attr-defined]
