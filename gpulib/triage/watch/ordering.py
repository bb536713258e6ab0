"""Work on different streams that nothing puts in order, and launches that escape a graph.

Each stream keeps a vector clock: for every stream, how many of that one's steps are sure to come
before its own next step. Waiting for an event, or for the host, merges clocks. Take

    main:  fill(a)   record(e)             fill(a)    clock {main: 2}
    side:            wait(e)    copy(a)               clock {main: 1, side: 1}

The copy has seen the first fill. The second fill has not seen the copy, and both touch `a`, so they
are suspects. The driver does not say who reads and who writes, so suspects are not proof.
"""

import threading
from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from gpulib.runtime.backends.marks import LEGACY_STREAM, PER_THREAD_STREAM
from gpulib.runtime.lines import Site
from gpulib.triage.watch import cupti, regions, streams
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.run import LaunchRecord
from gpulib.triage.watch.watchers import launch_site

Clock = dict[int, int]
_RECENT = 256  # steps that a new one is compared with
_KEPT = 4  # suspects of each sort, the latest


class StreamWork(NamedTuple):
    """A launch, a copy or a fill."""

    what: str
    site: Site | None
    stream: int
    tick: int  # its place in its stream
    spans: tuple[regions.Span, ...]  # a launch's pointers count as one byte each


class StreamOrder(Probe):
    """For a run that waits for each launch, since only the program's own waits are counted."""

    def __init__(self) -> None:
        self.pairs: dict[object, tuple[StreamWork, StreamWork]] = {}  # earlier, later
        self.host_copies: dict[object, StreamWork] = {}  # which their line did not wait for
        self._clocks: defaultdict[int, Clock] = defaultdict(dict)
        self._host: Clock = {}  # what the host has waited for
        self._events: dict[int, Clock] = {}
        self._recent: deque[StreamWork] = deque(maxlen=_RECENT)
        self._blocking: set[int] = set()
        self._pending_copy: StreamWork | None = None

    def start(self) -> None:
        cupti.listen(cupti.LAUNCHES, self._on_launch)
        cupti.listen(streams.COPIES | streams.FILLS, self._on_transfer)
        waits = streams.STREAM_WAITS | streams.EVENT_RECORDS | streams.STREAM_WAITS_FOR_EVENT
        cupti.listen([*waits, *streams.EVENT_WAITS, *streams.CONTEXT_WAITS], self._on_wait)

    def finish(self) -> None:
        self._settle_copy(None)

    def _on_launch(self, function: int, call: cupti.CallbackData) -> None:
        layout, default_stream = cupti.LAUNCHES[function]
        if not call.returned or call.status[0] or layout is cupti.GraphLaunch:
            return
        arguments = layout.from_address(call.arguments)
        params = regions.packed_parameters(arguments) or b""
        words = set(np.frombuffer(params, "u8", len(params) // 8).tolist())
        spans = [regions.Span(word, word + 1) for word in words if _memory_type(word)]
        name = LaunchRecord(0, call.symbol, None).kernel
        self._step(name, arguments.stream or default_stream, spans)

    def _on_transfer(self, function: int, call: cupti.CallbackData) -> None:
        if not call.returned or call.status[0]:
            return
        stream, size = streams.TRANSFERS[function].stream(call), call.argument(2)
        is_copy = function in streams.COPIES
        ends = [call.argument(0), call.argument(1)] if is_copy else [call.argument(0)]
        spans = [regions.Span(end, end + size) for end in ends if _memory_type(end)]
        step = self._step("a copy" if is_copy else "a fill", stream, spans)
        if driver.CUmemorytype.CU_MEMORYTYPE_HOST in map(_memory_type, ends):
            self._pending_copy = step

    def _on_wait(self, function: int, call: cupti.CallbackData) -> None:
        if not call.returned or call.status[0]:
            return
        if function in streams.EVENT_RECORDS:
            clock = self._clock(streams.EVENT_RECORDS[function].stream(call))
            self._events[call.argument(0)] = dict(clock)
        elif function in streams.STREAM_WAITS_FOR_EVENT:
            clock = self._clock(streams.STREAM_WAITS_FOR_EVENT[function].stream(call))
            _merge(clock, self._events.get(call.argument(1), {}))
        elif function in streams.STREAM_WAITS:
            _merge(self._host, self._clock(streams.STREAM_WAITS[function].stream(call)))
        elif function in streams.EVENT_WAITS:
            _merge(self._host, self._events.get(call.argument(0), {}))
        else:
            for clock in self._clocks.values():
                _merge(self._host, clock)
        self._settle_copy(launch_site())

    def _settle_copy(self, waiting_at: Site | None) -> None:
        """A copy of pinned memory is a suspect unless its own line waits for it."""
        copy, self._pending_copy = self._pending_copy, None
        if copy and not (waiting_at == copy.site and self._host.get(copy.stream, 0) >= copy.tick):
            _keep_latest(self.host_copies, copy.site, copy)

    def _step(self, what: str, handle: int, spans: list[regions.Span]) -> StreamWork | None:
        if streams.is_capturing(handle):
            return None
        self._settle_copy(None)
        stream, clock = _identity(handle), self._clock(handle)
        clock[stream] = clock.get(stream, 0) + 1
        step = StreamWork(what, launch_site(), stream, clock[stream], tuple(spans))
        for earlier in self._recent:
            if clock.get(earlier.stream, 0) < earlier.tick and _overlap(earlier, step):
                _keep_latest(self.pairs, (earlier.site, step.site), (earlier, step))
        self._recent.append(step)
        return step

    def _clock(self, handle: int) -> Clock:
        """The clock of a stream that is about to be given something."""
        stream = _identity(handle)
        if stream != streams.LEGACY and not driver.cuStreamGetFlags(handle)[1]:
            self._blocking.add(stream)
        clock = self._clocks[stream]
        _merge(clock, self._host)
        if stream in self._blocking:
            _merge(clock, self._clocks[streams.LEGACY])
        elif stream == streams.LEGACY:
            for other in self._blocking:
                _merge(clock, self._clocks[other])
        return clock

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_events": {}, "_recent": deque(maxlen=_RECENT)}


class Escape(NamedTuple):
    kernel: str
    site: Site | None
    capture_site: Site | None


class Escapes(Probe):
    """Notes launches that a thread makes on another stream while it captures a graph.

    They run once, there and then, and no replay of the graph runs them.
    """

    def __init__(self) -> None:
        self.found: dict[object, Escape] = {}

    def start(self) -> None:
        cupti.listen(cupti.LAUNCHES, self._on_launch)

    def _on_launch(self, function: int, call: cupti.CallbackData) -> None:
        layout, default_stream = cupti.LAUNCHES[function]
        if not (streams.captures and call.returned) or layout is cupti.GraphLaunch:
            return
        if streams.is_capturing(layout.from_address(call.arguments).stream or default_stream):
            return
        record = LaunchRecord(0, call.symbol, launch_site())
        for capture in list(streams.captures.values()):
            if capture.thread == threading.get_ident():
                escape = Escape(record.kernel, record.site, capture.site)
                _keep_latest(self.found, record.origin, escape)


def _identity(handle: int) -> int:
    if handle == PER_THREAD_STREAM:
        return threading.get_ident()
    return streams.LEGACY if handle == LEGACY_STREAM else handle


def _memory_type(address: int) -> int:
    """0 for what is no address that CUDA knows, as ordinary host memory is not."""
    if address < 1 << 32:
        return 0
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    status, kind = driver.cuPointerGetAttribute(attribute, address)
    return 0 if status else int(kind)


def _merge(clock: Clock, other: Clock) -> None:
    for stream, tick in other.items():
        clock[stream] = max(tick, clock.get(stream, 0))


def _overlap(first: StreamWork, second: StreamWork) -> bool:
    return any(a.start < b.end and b.start < a.end for a in first.spans for b in second.spans)


def _keep_latest(found: dict[object, Any], key: object, value: object) -> None:
    found.pop(key, None)
    found[key] = value
    if len(found) > _KEPT:
        del found[next(iter(found))]
