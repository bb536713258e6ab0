"""Following every launch of a process on a GPU, to know which one faults."""

import threading
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from gpulib.adapters import inductor
from gpulib.adapters.cudart import prebuilt
from gpulib.faults import KIND_OF_CODE, Fault, Line
from gpulib.runtime.backends.marks import LEGACY_STREAM, Marks
from gpulib.runtime.launch import Launch, hooked
from gpulib.runtime.lines import Site, locate
from gpulib.watch import cupti, cupy_calls, journal, refusal, streams
from gpulib.watch.cpp_errors import CppErrors
from gpulib.watch.entries import Began, Finished, Rejected, UsedStreams
from gpulib.watch.launches import LaunchRecord, LiveLaunch, launch_site
from gpulib.watch.options import RunOptions
from gpulib.watch.recorder import FlightRecorder
from gpulib.watch.watcher import Watcher

if TYPE_CHECKING:
    from gpulib.watch.process import WatchedProcess


# A `LaunchRecord` that is not made until a fault needs it.
_Marked = tuple[int, bytes | None, Site | None]


class _Thread(threading.local):
    launch: Launch | None = None  # gpulib's, on its way to the driver
    live: LiveLaunch | None = None  # as the probes have seen it


class GpuWatcher(Watcher):
    """Receives a CUPTI callback for each launch, whichever library makes it.

    Unless `blocking`, it only puts a launch mark after each one. If `blocking` it waits for each
    launch and copy, and marks the launches inside graphs, which cannot be waited for.
    """

    def __init__(self, process: "WatchedProcess", options: RunOptions) -> None:
        self._blocking = options.blocking
        self._records = options.records and not options.blocking
        self._wants_marks = options.marks
        self._thread = _Thread()
        super().__init__(process)
        self._cpp = CppErrors()
        inductor.follow_lines(recompile=options.blocking)
        if options.cupti:
            on_launch = self._wait_for_launch if self._blocking else self._mark_launch
            cupti.listen(cupti.LAUNCHES, on_launch)
            self._until_stop.callback(cupti.stop)
            if self._blocking:
                cupti.listen(streams.TRANSFERS, self._on_transfer)
            streams.follow_captures()
            prebuilt.watch_loads(self._cpp.on_load)
        if options.cupti and (self._blocking or self._records):
            cupy_calls.install()
            self._until_stop.enter_context(hooked(self))
        if options.guard:
            from gpulib.watch.guarding import guard_everything

            guard_everything(options.guard, options.cupti)

    def restart(self) -> None:
        super().restart()
        self._numbers, self._finished = count(1), 0
        self._code = 0  # the driver's error, once a kernel has faulted
        self._stack: tuple[Line, ...] = ()  # of a launch that faulted as it was waited for
        self._contexts: set[int] = set()
        self._marks: Marks[_Marked] | None = None
        self._streams = {streams.LEGACY, LEGACY_STREAM}  # that were waited for
        self._waited_for: dict[int, LaunchRecord] = {}  # by thread
        self._rejected: set[object] = set()
        self._recorder = FlightRecorder() if self._records else None

    def before(self, launch: Launch) -> None:
        self._thread.launch = launch

    def after(self, launch: Launch) -> None:
        self._thread.launch = None

    def wait(self) -> Fault | None:
        launches = self.launches
        for context in list(self._contexts):
            if not self._code and not driver.cuCtxPushCurrent(context)[0]:
                self._note(driver.cuCtxSynchronize()[0])
                driver.cuCtxPopCurrent()
        if launches > self._finished:
            self._finished = launches
            journal.write(Finished(launches))
        if not self._code:
            return self._cpp.fault
        if self._recorder and len(suspects := self.suspects()) == 1:
            self._recorder.write(suspects[0])
            self._recorder = None
        words = driver.cuGetErrorString(driver.CUresult(self._code))[1].decode()
        return self._blame(Fault(KIND_OF_CODE[self._code], words, self._code))

    def running(self) -> Fault | None:
        return self._blame(Fault("timeout", "")) if self.suspects() else None

    def suspects(self) -> list[LaunchRecord]:
        """A marked launch inside a graph stands in for the graph."""
        marked = self._marks.under_way() if self._marks else []
        records = [LaunchRecord(number, _text(symbol), site) for number, symbol, site in marked]
        return records or list(self._waited_for.values())

    def _blame(self, fault: Fault) -> Fault:
        suspects = self.suspects()
        if len({(each.symbol, each.site) for each in suspects}) != 1 or not suspects[0].symbol:
            return fault
        line = locate(suspects[0].site)
        # A kernel inside a graph has the line of its capture, and the stack is that of the replay.
        stack = self._stack if self._stack[-1:] == (line,) else None
        return replace(fault, kernel=suspects[0].kernel, python_line=line, python_stack=stack)

    def _mark_launch(self, function: int, call: cupti.CallbackData) -> None:
        """The user's own run pays for each step here twice a launch, so it does the least."""
        layout, default_stream = cupti.LAUNCHES[function]
        arguments = cupti.view(layout, call.arguments)
        if not call.returned:
            if self._recorder and arguments.function not in self._recorder.ignored:
                record = LaunchRecord(self.launches + 1, _text(call.symbol), None)
                self._recorder.before(record, self._thread.launch, arguments, default_stream)
            return
        stream = arguments.stream or default_stream
        if call.status[0]:
            self._note_rejection(call, arguments)
        elif not (self._code or (stream and streams.is_capturing(stream))):
            self.launches = number = next(self._numbers)
            self._contexts.add(context := call.context)
            if self._wants_marks:
                self._marks = marks = self._marks or Marks()
                symbol = None if layout is cupti.GraphLaunch else call.symbol
                marks.follow(stream, (number, symbol, launch_site(skipping=3)), context)
            if number & (number - 1) == 0 or number == self._finished + 1:
                journal.write(Began(number))

    def _wait_for_launch(self, function: int, call: cupti.CallbackData) -> None:
        if self._code:
            return
        layout, default_stream = cupti.LAUNCHES[function]
        arguments = cupti.view(layout, call.arguments)
        stream = arguments.stream or default_stream
        symbol = None if layout is cupti.GraphLaunch else call.symbol
        self._marks = self._marks or Marks()
        self._contexts.add(call.context)
        if streams.is_capturing(stream):
            if call.returned:
                self._marks.end(stream)
            else:
                self._marks.begin(stream, (0, symbol, launch_site()), in_graph=True)
        elif not call.returned:
            self._thread.live = None
            if symbol and not streams.captures:  # a probe's own calls would spoil a capture
                record = LaunchRecord(self.launches + 1, _text(symbol), launch_site())
                self._thread.live = self._begin(record, self._thread.launch, arguments)
        elif call.status[0]:
            self._note_rejection(call, arguments)
        else:
            self.launches = next(self._numbers)
            self._wait_for(LaunchRecord(self.launches, _text(symbol), launch_site()), stream)

    def _on_transfer(self, function: int, call: cupti.CallbackData) -> None:
        stream = streams.TRANSFERS[function].stream(call)
        if call.returned and not self._code and not streams.is_capturing(stream):
            self._wait_for_stream(stream)

    def _wait_for(self, record: LaunchRecord, stream: int) -> None:
        thread, live = threading.get_ident(), self._thread.live
        self._waited_for[thread], self._thread.live = record, None
        journal.write(Began(record.number))
        has_faulted = bool(self._note(self._wait_for_stream(stream)))
        if has_faulted:
            live = live or LiveLaunch(record, 1, None)
            self._waited_for, self._stack = {thread: record}, live.stack
        else:
            del self._waited_for[thread]
        self._finished = record.number
        journal.write(Finished(record.number))
        if live:
            self._end(live, has_faulted)

    def _wait_for_stream(self, stream: int) -> int:
        if stream not in self._streams:
            self._streams.add(stream)
            journal.write(UsedStreams())
        return streams.wait_for(stream)

    def _note_rejection(self, call: cupti.CallbackData, arguments: Any) -> None:
        status = call.status[0]
        if status in KIND_OF_CODE or not arguments.function:  # an earlier fault, or a graph
            return
        record = LaunchRecord(0, _text(call.symbol), launch_site())
        reason = refusal.explain(record.kernel, arguments, status)
        if record.symbol:
            unread = Fault("launch_error", reason, status, record.kernel)
            self._cpp.on_rejection(replace(unread, python_line=locate(record.site)), record.symbol)
        if (record.symbol, record.site) in self._rejected:
            return
        self._rejected.add((record.symbol, record.site))
        fault = Fault("exception", f"the driver refused a launch. {reason}", kernel=record.kernel)
        journal.write(Rejected(replace(fault, python_line=locate(record.site))))

    def _note(self, status: int) -> int:
        if status in KIND_OF_CODE:
            self._code = int(status)
        return self._code


def _text(symbol: bytes | None) -> str | None:
    return None if symbol is None else symbol.decode()
