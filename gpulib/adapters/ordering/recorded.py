"""Finding the races in what a process gave a GPU's streams, as its journal tells it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpulib.adapters.ordering import words
from gpulib.adapters.ordering.uses import GpuUse, History, Step, is_sure
from gpulib.faults import Fault
from gpulib.runtime.clocks import LEGACY, Clock, Clocks
from gpulib.runtime.lines import Site


class StreamEvent(NamedTuple):
    """`action` is one of:

    step       a launch, a copy, a fill or an operation
    upload     a step that reads pinned memory at `handle`
    download   a step that writes pinned memory
    changed    the host has changed the pinned memory at `handle`
    record     the stream records the event `handle`
    wait       the stream waits for that event
    host       the host has waited for the stream, or for the event, or with neither for all
    """

    action: str
    site: Site | None = None
    stream: int | None = None
    is_blocking: bool = False  # it waits for the legacy stream, and that one for it
    handle: int | None = None
    name: str = ""
    uses: tuple[GpuUse, ...] = ()


class Race(NamedTuple):
    fault: Fault
    is_sure: bool  # or else it is not known whether the two use the same bytes


def races_in(events: Iterable[StreamEvent]) -> Iterator[Race]:
    reader = _Reader()
    for event in events:
        yield from reader.read(event)
    yield from reader.unawaited_downloads(None)


class _Reader:
    def __init__(self) -> None:
        self._clocks = Clocks()
        self._histories: defaultdict[int, History] = defaultdict(History)
        self._events: defaultdict[int | None, Clock] = defaultdict(dict)
        self._uploads: dict[int | None, Step] = {}  # the latest from each address
        self._downloads: list[Step] = []  # of the line under way
        self._numbers = {LEGACY: LEGACY}  # a handle would tell the user nothing

    def read(self, event: StreamEvent) -> Iterator[Race]:
        clocks, stream = self._clocks, self._stream(event)
        if event.action == "changed":
            copy = self._uploads.get(event.handle)
            if copy and not clocks.is_done(copy.stream, copy.tick):
                yield Race(words.changed_on_host(copy), True)
            return
        yield from self.unawaited_downloads(event.site)
        if stream is None and event.handle:
            clocks.host_waits(self._events[event.handle])
        elif stream is None:
            clocks.host_waits_for_all()
        elif event.action == "host":
            clocks.host_waits_for_stream(stream)
        elif event.action == "record":
            self._events[event.handle] = clocks.record(stream)
        elif event.action == "wait":
            clocks.stream_waits(stream, self._events[event.handle])
        else:
            yield from self._step(Step(event.name, event.site, stream, clocks.step(stream)), event)

    def unawaited_downloads(self, site: Site | None) -> Iterator[Race]:
        """The host's reads are not seen. It may make one once it has left the line of the copy."""
        for copy in self._downloads:
            if copy.site != site and not self._clocks.is_done(copy.stream, copy.tick):
                yield Race(words.read_on_host(copy.name, copy.site), False)
        self._downloads = [copy for copy in self._downloads if copy.site == site]

    def _stream(self, event: StreamEvent) -> int | None:
        if event.stream is None:
            return None
        stream = self._numbers.setdefault(event.stream, len(self._numbers))
        if event.is_blocking:  # the driver may use a handle again
            self._clocks.non_blocking.discard(stream)
        else:
            self._clocks.non_blocking.add(stream)
        return stream

    def _step(self, step: Step, event: StreamEvent) -> Iterator[Race]:
        if event.action == "upload":
            self._uploads[event.handle] = step
        elif event.action == "download":
            self._downloads.append(step)
        for use in event.uses:
            if use.is_atomic:
                # It is known only that the kernel has some atomic. This use may be a plain one.
                history, plain = self._histories[use.allocation], use._replace(is_atomic=False)
                for past in history.racing(step, plain, self._clocks):
                    yield Race(words.unordered(past, step, use, {}), False)
                history.acquire(step, use, self._clocks)
        for use in event.uses:
            history = self._histories[use.allocation]
            for past in history.racing(step, use, self._clocks):
                is_known = not (use.is_guess or past.is_guess) and is_sure(past, use)
                yield Race(words.unordered(past, step, use, {}), is_known)
            history.add(step, use, self._clocks, use.is_guess)
