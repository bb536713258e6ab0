"""Following every launch of a process, on a GPU or on the emulator, to know which one faults."""

import sys
import threading
from contextlib import ExitStack
from ctypes import c_uint64
from dataclasses import replace
from itertools import count
from typing import Any, Protocol

from cuda.bindings import driver

from gpulib.adapters import refusals
from gpulib.faults import KIND_OF_CODE, CheckOptions, Fault, Line
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.marks import LEGACY_STREAM, Marks
from gpulib.runtime.launch import Launch, LaunchHook, hooked
from gpulib.runtime.lines import Site, locate, user_site
from gpulib.triage.watch import cupti, cupy_calls, refusal, streams
from gpulib.triage.watch.recorder import FlightRecorder
from gpulib.triage.watch.run import LaunchRecord, Run, RunOptions, users_stack


class Listener(Protocol):
    """What a watcher calls if it waits for each launch, as the emulator's always does."""

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None: ...
    def after_launch(self, record: LaunchRecord) -> None: ...
    def on_fault(self) -> None: ...


class Watcher(Protocol):
    def restart(self, launches: c_uint64) -> None:
        """Forget all launches, as a fork must, and count the next ones in `launches`."""

    def wait(self) -> Fault | None:
        """Wait for all launches, and give a kernel's fault if there was one."""

    def running(self) -> Fault | None:
        """The launch in progress, as a `timeout` fault. Another thread may ask."""

    def suspects(self) -> list[LaunchRecord]:
        """The launches that may be under way."""

    def add_results(self, run: Run) -> None:
        """Fill in what else this watcher knows."""

    def stop(self) -> None: ...


class _Thread(threading.local):
    launch: Launch | None = None  # gpulib's, on its way to the driver


class GpuWatcher(LaunchHook):
    """Receives a CUPTI callback for each launch, whichever library makes it.

    Unless `blocking`, it only puts a launch mark after each one. If `blocking` it waits for each
    launch and copy, and marks the launches inside graphs, which cannot be waited for.
    """

    def __init__(self, listener: Listener, launches: c_uint64, options: RunOptions) -> None:
        self._listener, self._blocking = listener, options.blocking
        self._keeps_arguments = options.keep_arguments and not options.blocking
        self._wants_marks = options.marks or options.blocking
        self._thread = _Thread()
        self._hook = ExitStack()
        self.restart(launches)
        if not options.cupti:
            return
        cupti.listen(cupti.LAUNCHES, self._on_launch)
        if self._blocking:
            cupti.listen(streams.TRANSFERS, self._on_transfer)
        streams.follow_captures()
        if self._blocking or self._keeps_arguments:
            cupy_calls.install()
            self._hook.enter_context(hooked(self))

    def restart(self, launches: c_uint64) -> None:
        self._launches, self._numbers = launches, count(1)
        self._code = 0  # the driver's error, once a kernel has faulted
        self._stack: tuple[Line, ...] | None = None  # of a launch that faulted as it was waited for
        self._contexts: set[int] = set()
        self._marks: Marks[LaunchRecord] | None = None
        self._streams: set[int] = set()  # that were waited for
        self._waited_for: dict[int, LaunchRecord] = {}  # by thread
        self._refused: dict[object, Fault] = {}
        self._recorder = FlightRecorder() if self._keeps_arguments else None

    def before(self, launch: Launch) -> None:
        self._thread.launch = launch

    def after(self, launch: Launch) -> None:
        self._thread.launch = None

    def stop(self) -> None:
        cupti.stop()
        self._hook.close()

    def wait(self) -> Fault | None:
        for context in list(self._contexts):
            if not self._code and not driver.cuCtxPushCurrent(context)[0]:
                self._note(driver.cuCtxSynchronize()[0])
                driver.cuCtxPopCurrent()
        if not self._code:
            return None
        words = driver.cuGetErrorString(driver.CUresult(self._code))[1].decode()
        return self._blame(Fault(KIND_OF_CODE[self._code], words, self._code))

    def running(self) -> Fault | None:
        return self._blame(Fault("timeout", "")) if self.suspects() else None

    def suspects(self) -> list[LaunchRecord]:
        """A marked launch inside a graph stands in for the graph."""
        marked = self._marks.under_way() if self._marks else []
        return marked or list(self._waited_for.values())

    def add_results(self, run: Run) -> None:
        run.refused = tuple(self._refused.values())
        run.has_side_streams = bool(self._streams - {streams.LEGACY, LEGACY_STREAM})
        if self._recorder and self._code and len(run.suspects) == 1:
            run.kept_launch = self._recorder.captured(run.suspects[0].number)

    def _blame(self, fault: Fault) -> Fault:
        suspects = self.suspects()
        if len({suspect.origin for suspect in suspects}) != 1 or not suspects[0].symbol:
            return fault
        line = locate(suspects[0].site)
        # A kernel inside a graph has the line of its capture, and the stack is that of the replay.
        stack = self._stack if self._stack and self._stack[-1] == line else None
        return replace(fault, kernel=suspects[0].kernel, python_line=line, python_stack=stack)

    def _on_launch(self, function: int, call: cupti.CallbackData) -> None:
        if self._code:
            return
        layout, default_stream = cupti.LAUNCHES[function]
        arguments = layout.from_address(call.arguments)
        if not (call.returned or self._blocking):
            if self._recorder and layout is not cupti.GraphLaunch:
                number = self._launches.value + 1
                self._recorder.before(number, self._thread.launch, arguments, default_stream)
            return
        stream = arguments.stream or default_stream
        symbol = None if layout is cupti.GraphLaunch else call.symbol
        if self._marks is None and self._wants_marks:
            self._marks = Marks()
        self._contexts.add(call.context)
        if streams.is_capturing(stream):
            if not (self._blocking and self._marks):
                return
            if call.returned:
                self._marks.end(stream)
            else:
                self._marks.begin(stream, LaunchRecord(0, symbol, launch_site()), in_graph=True)
        elif not call.returned:
            if symbol and not streams.captures:  # a probe's own calls would spoil a capture
                record = LaunchRecord(self._launches.value + 1, symbol, launch_site())
                self._listener.before_launch(record, self._thread.launch, arguments)
        elif status := call.status[0]:
            if symbol and status not in KIND_OF_CODE:
                self._note_refusal(LaunchRecord(0, symbol, launch_site()), arguments, status)
        else:
            self._launches.value = number = next(self._numbers)
            record = LaunchRecord(number, symbol, launch_site())
            if self._blocking:
                self._wait_for(record, stream)
            elif self._marks:
                self._marks.follow(stream, record, call.context)

    def _on_transfer(self, function: int, call: cupti.CallbackData) -> None:
        stream = streams.TRANSFERS[function].stream(call)
        if call.returned and not self._code and not streams.is_capturing(stream):
            self._streams.add(stream)
            streams.wait_for(stream)

    def _wait_for(self, record: LaunchRecord, stream: int) -> None:
        thread = threading.get_ident()
        self._waited_for[thread] = record
        self._streams.add(stream)
        if self._note(streams.wait_for(stream)):
            self._waited_for, self._stack = {thread: record}, users_stack()
            self._listener.on_fault()
            return
        del self._waited_for[thread]
        if not streams.captures:
            self._listener.after_launch(record)

    def _note_refusal(self, record: LaunchRecord, arguments: Any, status: int) -> None:
        message = (
            f"the driver refused a launch. {refusal.explain(record.kernel, arguments, status)}"
        )
        line = locate(record.site)
        fault = Fault("exception", message, kernel=record.kernel, python_line=line)
        self._refused[record.origin] = fault

    def _note(self, status: int) -> int:
        if status in KIND_OF_CODE:
            self._code = int(status)
        return self._code


class EmulatorWatcher(LaunchHook):
    """The same for the emulator, which runs one launch at a time and knows which one faults."""

    def __init__(self, listener: Listener, launches: c_uint64, checks: CheckOptions) -> None:
        self._listener, self._checks = listener, checks
        self._backend = get_backend()
        self._faulted = False
        self.restart(launches)
        self._hook = ExitStack()
        self._hook.enter_context(hooked(self))

    def restart(self, launches: c_uint64) -> None:
        self._launches = launches
        self._unfinished: LaunchRecord | None = None
        self._backend.begin(self._checks)

    def before(self, launch: Launch) -> None:
        if self._faulted:
            return
        self._launches.value += 1
        name = launch.kernel.name.encode()
        self._unfinished = LaunchRecord(self._launches.value, name, user_site())
        self._listener.before_launch(self._unfinished, launch, None)

    def after(self, launch: Launch) -> None:
        if self._faulted or self._unfinished is None:
            return
        if self.wait():
            self._faulted = True
            self._listener.on_fault()
            return
        record, self._unfinished = self._unfinished, None
        self._listener.after_launch(record)

    def stop(self) -> None:
        self._hook.close()

    def wait(self) -> Fault | None:
        return self._backend.fault()

    def running(self) -> Fault | None:
        return self._backend.running()

    def suspects(self) -> list[LaunchRecord]:
        return [self._unfinished] if self._unfinished else []

    def add_results(self, run: Run) -> None:
        checked = self._backend.checked()
        run.checks = checked.checks
        run.warnings += checked.warnings
        # The program may have swallowed a refusal, and gone on without that work.
        if refused := getattr(self._backend, "refusal", None) or next(
            iter(refusals.recorded), None
        ):
            run.warnings += (Fault("unchecked", str(refused)),)


def launch_site() -> Site | None:
    """The user's line. PyTorch's backward pass has a thread of its own, which another waits for."""
    if site := user_site():
        return site
    frames = sys._current_frames()
    waiting = [f for f in frames.values() if "/torch/autograd/" in f.f_code.co_filename]
    main = frames.get(threading.main_thread().ident or 0)
    return next(filter(None, map(user_site, [*waiting, main])), None)
