"""Writing down what a program gives each of a GPU's streams, and what it waits for."""

import ctypes
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver

from gpulib.adapters.hooks import after_import
from gpulib.adapters.ordering.observed import Watched
from gpulib.adapters.ordering.recorded import StreamEvent
from gpulib.adapters.ordering.uses import GpuUse, Layout
from gpulib.capture.memory import GpuMemory, drivers_span, words_of
from gpulib.runtime.backends.marks import LEGACY_STREAM, PER_THREAD_STREAM
from gpulib.runtime.lines import Site
from gpulib.watch import cupti, journal, streams
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LaunchRecord, LiveLaunch, Probe, launch_site

_ATOMIC = re.compile(r"atom|\bred\.|volatile|\.acquire|\.release")  # in CUDA or PTX
_UPLOADS_KEPT, _UPLOAD_BYTES = 8, 1 << 16
_PINNED = driver.CUmemorytype.CU_MEMORYTYPE_HOST


@dataclass(frozen=True)
class OnStream(Entry):
    event: StreamEvent


@dataclass(frozen=True)
class Escaped(Entry):
    """A launch that a thread made on another stream while it captured a graph."""

    record: LaunchRecord
    capture_site: Site | None


class _Thread(threading.local):
    held: list[StreamEvent] | None = None  # while one of PyTorch's operations lasts
    watched: list[Watched] = []  # of the launch under way
    calls_ended = 0  # before that launch


_thread = _Thread()


class StreamEvents(Probe):
    """Leaves out triage's own waits. It compares memory around launches for up to `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls_begun = self._calls_ended = 0
        self._has_atomics: dict[int, bool] = {}  # by function
        self._sent: dict[int, bytes] = {}  # how the pinned sources of the latest copies begin

    def start(self) -> None:
        cupti.listen([*streams.COPIES, *streams.FILLS, *streams.WAITS], self._on_call)
        cupti.listen(cupti.LAUNCHES, self._on_call)
        after_import("torch", self._follow_pytorch)

    def before_launch(self, live: LiveLaunch) -> None:
        began, read = time.monotonic(), GpuMemory.read if self._seconds > 0 else None
        if _thread.held is not None:
            return
        _thread.calls_ended = self._calls_ended
        if arrays := live.users.arrays() if live.users else []:
            is_atomic = self._is_atomic(live)
            _thread.watched = [
                Watched.of_array(array, span, is_atomic, read)
                for array in arrays
                if 0 not in array.shape and (span := drivers_span(array.address))
            ]
        else:
            _thread.watched = [
                Watched.of_pointer(word, span, live.record.kernel, read)
                for word in dict.fromkeys(words_of(live.params or b"").tolist())
                if (span := drivers_span(word))
            ]
        self._seconds -= time.monotonic() - began

    def _is_atomic(self, live: LiveLaunch) -> bool:
        if live.users and live.call.function not in self._has_atomics:
            self._has_atomics[live.call.function] = True
            with suppress(Exception):  # of any library's compiler
                if code := live.users.code():
                    self._has_atomics[live.call.function] = bool(_ATOMIC.search(code.source.code))
        return self._has_atomics[live.call.function]

    def _on_call(self, function: int, call: cupti.CallbackData) -> None:
        """The watcher has waited for a launch or a copy by the time that it returns."""
        self._calls_begun += not call.returned
        self._calls_ended += call.returned
        for address, sent in list(self._sent.items()):
            if _memory_type(address) != _PINNED:  # it has been freed
                self._sent.pop(address, None)
            elif ctypes.string_at(address, len(sent)) != sent:
                self._sent.pop(address, None)
                if not call.returned:  # or else this call has changed it
                    _write("changed", None, handle=address)
        if not call.returned or call.status[0]:  # a query may say "not yet"
            return
        if function in cupti.LAUNCHES:
            self._on_launch(function, call)
        elif function in streams.COPIES:
            self._on_copy(streams.COPIES[function].stream(call), *map(call.argument, range(3)))
        elif function in streams.FILLS:
            uses = _uses_of(call.argument(0), call.argument(2), writes=True)
            _write("step", streams.FILLS[function].stream(call), name="memset", uses=uses)
        else:
            action, stream, event = streams.WAITS[function]
            handle = None if event is None else call.argument(event)
            _write(action, stream and stream.stream(call), handle=handle)

    def _on_launch(self, function: int, call: cupti.CallbackData) -> None:
        layout, default_stream = cupti.LAUNCHES[function]
        began, watched, _thread.watched = time.monotonic(), _thread.watched, []
        was_alone = self._calls_begun == _thread.calls_ended + 1  # no other thread has had a call
        uses = tuple(use for each in watched for use in each.uses(was_alone))
        symbol = None if layout is cupti.GraphLaunch else call.symbol.decode()
        stream = cupti.view(layout, call.arguments).stream or default_stream
        name = LaunchRecord(0, symbol, None).kernel.partition("<")[0].rpartition("::")[2]
        _write("step", stream, name=name, uses=uses)
        self._seconds -= time.monotonic() - began

    def _on_copy(self, stream: int, to: int, source: int, nbytes: int) -> None:
        action = "download" if _memory_type(to) == _PINNED else "step"
        if _memory_type(source) == _PINNED:
            action = "upload"
            self._sent.pop(source, None)
            self._sent[source] = ctypes.string_at(source, min(nbytes, _UPLOAD_BYTES))
            self._sent = dict(list(self._sent.items())[-_UPLOADS_KEPT:])
        uses = _uses_of(source, nbytes, writes=False) + _uses_of(to, nbytes, writes=True)
        _write(action, stream, handle=source, name="memcpy", uses=uses)
        if not _memory_type(to):  # a copy to ordinary host memory returns only when it has ended
            _write("host", stream)

    def _follow_pytorch(self, torch: Any) -> None:
        from gpulib.adapters.torch.uses import follow_operations

        follow_operations(_operation)


def _operation(name: str) -> Any:
    """Called before one of PyTorch's operations, and what it returns after, with its uses."""
    held: list[StreamEvent] = []
    _thread.held = held

    def afterwards(uses: list[GpuUse]) -> None:
        _thread.held = None
        spans = [(use, drivers_span(use.place.address)) for use in uses]
        known = tuple(use._replace(allocation=span.start) for use, span in spans if span)
        for event in held:
            if event.action == "step" and not event.uses:  # the first launch stands for them all
                event, known = event._replace(uses=known), ()
            journal.write(OnStream(event._replace(name=name)))

    return afterwards


def _write(action: str, on: int | None, **fields: Any) -> None:
    if on and streams.is_capturing(on):
        return
    stream = {PER_THREAD_STREAM: threading.get_ident(), LEGACY_STREAM: streams.LEGACY}.get(on, on)  # type: ignore[arg-type]
    is_blocking = not (on and driver.cuStreamGetFlags(on)[1])
    event = StreamEvent(action, launch_site(), stream, is_blocking, **fields)
    if _thread.held is None:
        journal.write(OnStream(event))
    else:
        _thread.held.append(event)


def _uses_of(address: int, nbytes: int, writes: bool) -> tuple[GpuUse, ...]:
    span = drivers_span(address) if nbytes else None
    return (GpuUse(span.start, Layout.of_bytes(address, nbytes), writes),) if span else ()


def _memory_type(address: int) -> int:
    """0 for what is no address that CUDA knows, as ordinary host memory is not."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    status, kind = driver.cuPointerGetAttribute(attribute, address)
    return 0 if status else int(kind)


class Escapes(Probe):
    def start(self) -> None:
        cupti.listen(cupti.LAUNCHES, self._on_launch)

    def _on_launch(self, function: int, call: cupti.CallbackData) -> None:
        layout, default_stream = cupti.LAUNCHES[function]
        if not (streams.captures and call.returned) or layout is cupti.GraphLaunch:
            return
        if streams.is_capturing(layout.from_address(call.arguments).stream or default_stream):
            return
        for capture in list(streams.captures.values()):
            if capture.thread == threading.get_ident():
                record = LaunchRecord(0, call.symbol.decode(), launch_site())
                journal.write(Escaped(record, capture.site))
