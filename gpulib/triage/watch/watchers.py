"""Following every launch of a process, on a GPU or on the emulator, to know which one faults."""

import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from typing import Any, Protocol

from cuda.bindings import driver

from gpulib.faults import KIND_OF_CODE, Fault
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.marks import Marks
from gpulib.runtime.launch import Launch, LaunchHook, hooked
from gpulib.runtime.lines import Site, locate, user_site
from gpulib.triage.watch import cupti
from gpulib.triage.watch.run import LaunchRecord


class Listener(Protocol):
    """What a watcher calls in a run that waits for each launch."""

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None: ...
    def after_launch(self, record: LaunchRecord) -> None: ...
    def on_fault(self) -> None: ...


class GpuWatcher(LaunchHook):
    """Receives a CUPTI callback for each launch, whichever library makes it.

    Without a listener it only puts a launch mark after each one. With one it waits for each launch,
    and marks those inside graphs, which cannot be waited for.
    """

    def __init__(self, listener: Listener | None) -> None:
        self.launches = 0
        self._listener = listener
        self._code = 0  # the driver's error, once a kernel has faulted
        self._numbers = count(1)
        self._contexts: set[int] = set()
        self._marks: Marks[LaunchRecord] | None = None
        self._thread = threading.local()  # `launch`: gpulib's, on its way to the driver
        self._waited_for: dict[int, LaunchRecord] = {}  # by thread
        self._subscriptions = ExitStack()
        self._subscriptions.callback(cupti.subscribe(self._on_call))
        if listener:
            self._subscriptions.enter_context(hooked(self))

    def before(self, launch: Launch) -> None:
        self._thread.launch = launch

    def stop(self) -> None:
        self._subscriptions.close()

    def wait(self) -> Fault | None:
        """Wait for all launches, and give a kernel's fault if there was one."""
        for context in list(self._contexts):
            if not self._code and not driver.cuCtxPushCurrent(context)[0]:
                self._note(driver.cuCtxSynchronize()[0])
                driver.cuCtxPopCurrent()
        if not self._code:
            return None
        words = driver.cuGetErrorString(driver.CUresult(self._code))[1].decode()
        return self._blame(Fault(KIND_OF_CODE[self._code], words, self._code))

    def running(self) -> Fault | None:
        """The launch in progress, as a `timeout` fault. Another thread may ask."""
        return self._blame(Fault("timeout", "")) if self.suspects() else None

    def suspects(self) -> list[LaunchRecord]:
        """The launches that may be under way. One in a graph stands in for the graph."""
        marked = self._marks.under_way() if self._marks else []
        return marked or list(self._waited_for.values())

    def _blame(self, fault: Fault) -> Fault:
        suspects = self.suspects()
        if len({suspect.origin for suspect in suspects}) != 1 or not suspects[0].symbol:
            return fault
        return replace(fault, kernel=suspects[0].kernel, python_line=locate(suspects[0].site))

    def _on_call(self, _user: Any, _domain: int, api: int, address: int) -> None:
        call = cupti.Call.from_address(address)
        if self._code or not (call.returned or self._listener):
            return
        layout, default_stream = cupti.LAUNCHES[api]
        arguments = layout.from_address(call.arguments)
        stream = arguments.stream or default_stream
        symbol = None if layout is cupti.GraphLaunch else call.symbol
        if self._marks is None:
            self._marks = Marks()
        self._contexts.add(call.context)
        if stream and driver.cuStreamIsCapturing(stream)[1]:
            if self._listener and call.returned:
                self._marks.end(stream)
            elif self._listener:
                self._marks.begin(stream, LaunchRecord(0, symbol, _site()), in_graph=True)
        elif self._listener and not call.returned:
            launch = vars(self._thread).pop("launch", None)
            if symbol:
                record = LaunchRecord(self.launches + 1, symbol, _site())
                self._listener.before_launch(record, launch, arguments)
        elif not call.status[0]:
            self.launches = next(self._numbers)
            record = LaunchRecord(self.launches, symbol, _site())
            if self._listener:
                self._wait_for(record, stream, self._listener)
            else:
                self._marks.follow(stream, record, call.context)

    def _wait_for(self, record: LaunchRecord, stream: int, listener: Listener) -> None:
        thread = threading.get_ident()
        self._waited_for[thread] = record
        if self._note(driver.cuStreamSynchronize(stream)[0]):
            self._waited_for = {thread: record}
            listener.on_fault()
        else:
            del self._waited_for[thread]
            listener.after_launch(record)

    def _note(self, status: int) -> int:
        if status in KIND_OF_CODE:
            self._code = int(status)
        return self._code


class EmulatorWatcher(LaunchHook):
    """The same for the emulator, which runs one launch at a time and knows which one faults."""

    def __init__(self, listener: Listener | None) -> None:
        self.launches = 0
        self._listener = listener
        self._unfinished: LaunchRecord | None = None
        self._faulted = False
        self._subscriptions = ExitStack()
        self._subscriptions.enter_context(hooked(self))

    def before(self, launch: Launch) -> None:
        if self._faulted:
            return
        self.launches += 1
        self._unfinished = LaunchRecord(self.launches, launch.kernel.name.encode(), user_site())
        if self._listener:
            self._listener.before_launch(self._unfinished, launch, None)

    def after(self, launch: Launch) -> None:
        if self._faulted or self._unfinished is None:
            return
        if self.wait():
            self._faulted = True
            if self._listener:
                self._listener.on_fault()
            return
        record, self._unfinished = self._unfinished, None
        if self._listener:
            self._listener.after_launch(record)

    def stop(self) -> None:
        self._subscriptions.close()

    def wait(self) -> Fault | None:
        return get_backend().fault()

    def running(self) -> Fault | None:
        return get_backend().running()

    def suspects(self) -> list[LaunchRecord]:
        return [self._unfinished] if self._unfinished else []


def _site() -> Site | None:
    """The user's line. PyTorch's backward pass has a thread of its own, which another waits for."""
    if site := user_site():
        return site
    frames = sys._current_frames()
    waiting = [f for f in frames.values() if "/torch/autograd/" in f.f_code.co_filename]
    main = frames.get(threading.main_thread().ident or 0)
    return next(filter(None, map(user_site, [*waiting, main])), None)
