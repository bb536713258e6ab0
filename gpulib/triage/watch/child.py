"""The process in which triage runs a program. A server forks one for each run."""

import atexit
import faulthandler
import gc
import os
import pickle
import re
import resource
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from traceback import walk_stack, walk_tb
from typing import Any

from gpulib.faults import BackendError, EmulatorRefusal, Fault, GpulibError
from gpulib.isolation import isolate as isolation
from gpulib.isolation.postmortem import exception_fault
from gpulib.runtime.cache import write_whole
from gpulib.runtime.launch import Launch, observers
from gpulib.runtime.lines import Site, locate, raising_site, user_site, users_modules
from gpulib.triage.program import Program
from gpulib.triage.shrink import constants
from gpulib.triage.watch import files, snapshot
from gpulib.triage.watch.blame import EmulatorWatcher, Seen, Watcher

# Slow to import, and safe to fork afterwards, as long as they have not opened the GPU.
LIBRARIES = ("cupy", "torch", "torch._dynamo", "triton", "elftools.dwarf.dwarfinfo")
# How CuPy, PyTorch and Triton say that they found no GPU.
_NO_GPU = re.compile(
    "cudaErrorInsufficientDriver|cudaErrorNoDevice|no NVIDIA driver|No CUDA GPUs|"
    "not compiled with CUDA|0 active drivers"
)


@dataclass(frozen=True)
class Plan:
    program: Program
    backend: str
    timeout: float | None
    guard: str | None = None
    blocking: bool = False  # wait for each launch, and stop at the first fault
    preload: tuple[str, ...] = ()
    capture: tuple[Seen, ...] | None = None  # the launches under suspicion; () stands for any
    note_files: bool = False
    note_lines: bool = False
    note_values: bool = False
    scratch: bool = False  # the program is a cut-down one, in a folder of its own
    echo: bool = False


@dataclass
class Run:
    fault: Fault | None = None
    suspects: tuple[Seen, ...] = ()
    snapshot: "snapshot.Snapshot | None" = None
    problem: GpulibError | None = None  # why this machine cannot run the program
    ended: bool = True  # False if the process left without a word
    launches: int = 0
    survived: tuple[str, ...] = ()  # the kinds of fault in its isolated calls
    libraries: tuple[str, ...] = ()
    modules: set[str] = field(default_factory=set)  # the files of the user's own
    files: set[str] = field(default_factory=set)
    lines: set[Site] = field(default_factory=set)
    values: dict[constants.Place, str] = field(default_factory=dict)
    stack: set[Site] = field(default_factory=set)  # the calls under way at the fault
    seconds: float = 0.0


def serve(channel: int) -> None:
    """Fork for each plan. Only the forked process returns, after its program has run."""
    os.set_inheritable(channel, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    parent = Connection(channel)
    while True:
        plan, folder = parent.recv()
        for name in plan.preload:
            with suppress(ImportError):
                import_module(name)
        gc.freeze()  # leaves little for a snapshot to search
        if not (pid := os.fork()):
            parent.close()
            return _Subject(plan, folder).start()
        parent.send(pid)
        parent.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


class _Subject:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.folder, self.run = plan, folder, Run()
        self.pid, self.began, self.ending = os.getpid(), time.monotonic(), threading.Lock()
        self.watcher: Watcher | EmulatorWatcher | None = None
        self.contexts = ExitStack()
        self.launch: Launch | None = None  # gpulib's, on its way to the driver
        self.taken: dict[int, snapshot.Snapshot | None] = {}
        self.taking = 0.0  # seconds spent on snapshots

    def start(self) -> None:
        try:
            self._prepare()
            self.plan.program.execute()
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                self._end(error)

    def _prepare(self) -> None:
        plan = self.plan
        faulthandler.enable(os.open(self.folder / "crash", os.O_CREAT | os.O_WRONLY), False)
        os.environ["GPULIB_BACKEND"] = plan.backend
        os.chdir(plan.program.folder)
        plan.program.remember_lines()
        if not plan.echo:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        kind = Watcher if plan.backend == "cuda" else EmulatorWatcher
        capturing = plan.capture is not None
        self.watcher = kind(
            self._end if plan.blocking else None, self._before if capturing else None
        )
        if capturing:
            observers.append(lambda launch: setattr(self, "launch", launch))
        if plan.guard and plan.backend == "cuda":
            from gpulib.triage.watch.guarding import guard_everything

            self.contexts.enter_context(guard_everything(plan.guard))
        if plan.timeout:
            timer = threading.Timer(min(plan.timeout, threading.TIMEOUT_MAX), self._time_up)
            timer.daemon = True
            timer.start()
        atexit.register(self._end)  # runs after the program's threads and its own exit handlers
        if plan.scratch:
            files.protect_files(plan.program.folder)
        if plan.note_files:
            files.note_reads(self.run.files)
        if plan.note_lines:
            files.note_lines(self.run.lines)
        if plan.note_values:
            constants.note_values(self.run.values)

    def _before(self, seen: Seen, call: Any) -> None:
        """Keep the launch that is expected to fault, and others like it while that is cheap."""
        launch, self.launch, self.taken = self.launch, None, {}
        suspects, now = self.plan.capture or (), time.monotonic()
        if suspects and not any(seen[1:] == suspect[1:] for suspect in suspects):
            return
        if seen in suspects or self.taking < 1 + (now - self.began) / 2:
            if launch:
                self.taken[seen.number] = snapshot.of_launch(launch, self.plan.backend == "cuda")
            elif seen.symbol:
                self.taken[seen.number] = snapshot.of_driver_call(seen.symbol.decode(), call)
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
        elif error and self.plan.backend == "cpu" and _NO_GPU.search(str(error)):
            self.run.problem = BackendError(
                f"the program needs a GPU: {error}. Without one, only gpulib's kernels can run."
            )
        elif error:
            fault = exception_fault(error)
        if not self._report(fault):
            return
        if self.plan.blocking or self.plan.guard or self.plan.scratch:
            _leave()
        if self.watcher:
            self.watcher.stop()

    def _time_up(self) -> None:
        site = locate(user_site(sys._current_frames().get(threading.main_thread().ident or 0)))
        fault = (self.watcher and self.watcher.running()) or Fault("timeout", "", python_line=site)
        if self._report(replace(fault, surfaced_at=site)):
            _leave()

    def _report(self, fault: Fault | None) -> bool:
        """Write the result, unless that has been done."""
        if not self.ending.acquire(blocking=False):
            return False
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
        write_whole(self.folder / "run", pickle.dumps(run))
        return True


def _leave() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)
