"""Writing down what a program gives each of a GPU's streams, and what it waits for."""

import threading
from dataclasses import dataclass

from cuda.bindings import driver

from gpulib.capture.memory import Span, words_of
from gpulib.runtime.backends.marks import LEGACY_STREAM, PER_THREAD_STREAM
from gpulib.runtime.lines import Site
from gpulib.watch import cupti, journal, streams
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LaunchRecord, Probe, launch_site, packed_parameters


@dataclass(frozen=True)
class StreamEvent(Entry):
    """`action` is one of:

    work     a launch, a copy or a fill, as `what` says
    record   the stream records `event`
    wait     the stream waits for `event`
    host     the host has waited for the stream, or for `event`, or with neither for all
    """

    action: str
    site: Site | None
    stream: int | None = None
    is_blocking: bool = False  # it waits for the legacy stream, and that one for it
    event: int | None = None
    what: str = ""
    spans: tuple[Span, ...] = ()  # a launch's pointers count as one byte each
    uses_pinned_memory: bool = False


@dataclass(frozen=True)
class Escaped(Entry):
    """A launch that a thread made on another stream while it captured a graph."""

    record: LaunchRecord
    capture_site: Site | None


class StreamEvents(Probe):
    """Triage's own waits are left out, so it tells how the program orders its work."""

    def start(self) -> None:
        cupti.listen(cupti.LAUNCHES, _on_launch)
        cupti.listen(streams.COPIES | streams.FILLS, _on_transfer)
        waits = streams.STREAM_WAITS | streams.EVENT_RECORDS | streams.STREAM_WAITS_FOR_EVENT
        cupti.listen([*waits, *streams.EVENT_WAITS, *streams.CONTEXT_WAITS], _on_wait)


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


def _on_launch(function: int, call: cupti.CallbackData) -> None:
    layout, default_stream = cupti.LAUNCHES[function]
    if not call.returned or call.status[0] or layout is cupti.GraphLaunch:
        return
    arguments = layout.from_address(call.arguments)
    words = set(words_of(packed_parameters(arguments) or b"").tolist())
    spans = tuple(Span(word, word + 1) for word in words if _memory_type(word))
    name = LaunchRecord(0, call.symbol.decode(), None).kernel
    _write("work", arguments.stream or default_stream, what=f"`{name}`", spans=spans)


def _on_transfer(function: int, call: cupti.CallbackData) -> None:
    if not call.returned or call.status[0]:
        return
    is_copy = function in streams.COPIES
    ends = [call.argument(0), call.argument(1)] if is_copy else [call.argument(0)]
    _write(
        "work",
        streams.TRANSFERS[function].stream(call),
        what="a copy" if is_copy else "a fill",
        spans=tuple(Span(end, end + call.argument(2)) for end in ends if _memory_type(end)),
        uses_pinned_memory=driver.CUmemorytype.CU_MEMORYTYPE_HOST in map(_memory_type, ends),
    )


def _on_wait(function: int, call: cupti.CallbackData) -> None:
    if not call.returned or call.status[0]:  # a query may say "not yet"
        return
    if function in streams.EVENT_RECORDS:
        _write("record", streams.EVENT_RECORDS[function].stream(call), event=call.argument(0))
    elif function in streams.STREAM_WAITS_FOR_EVENT:
        stream = streams.STREAM_WAITS_FOR_EVENT[function].stream(call)
        _write("wait", stream, event=call.argument(1))
    elif function in streams.STREAM_WAITS:
        _write("host", streams.STREAM_WAITS[function].stream(call))
    else:
        event = call.argument(0) if function in streams.EVENT_WAITS else None
        journal.write(StreamEvent("host", launch_site(), event=event))


def _write(action: str, handle: int, **fields: object) -> None:
    if streams.is_capturing(handle):
        return
    stream = {PER_THREAD_STREAM: threading.get_ident(), LEGACY_STREAM: streams.LEGACY}.get(
        handle, handle
    )
    is_blocking = stream != streams.LEGACY and not driver.cuStreamGetFlags(handle)[1]
    journal.write(StreamEvent(action, launch_site(), stream, is_blocking, **fields))  # type: ignore[arg-type]


def _memory_type(address: int) -> int:
    """0 for what is no address that CUDA knows, as ordinary host memory is not."""
    if address < 1 << 32:
        return 0
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    status, kind = driver.cuPointerGetAttribute(attribute, address)
    return 0 if status else int(kind)
