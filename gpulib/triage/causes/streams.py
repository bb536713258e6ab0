"""A failure that comes and goes with the order of a GPU's streams, or with what memory holds.

Each stream keeps a vector clock: for every stream, how many of that one's steps are sure to come
before its own next step. Waiting for an event, or for the host, merges clocks. Take

    main:  fill(a)   record(e)             fill(a)    clock {main: 2}
    side:            wait(e)    copy(a)               clock {main: 1, side: 1}

The copy has seen the first fill. The second fill has not seen the copy, and both touch `a`, so they
are suspects. The driver does not say who reads and who writes, so suspects are not proof.
"""

from collections import defaultdict, deque
from dataclasses import replace
from itertools import groupby

from gpulib.triage import words
from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.probes.streams import StreamEvent, StreamEvents
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Run, UsedStreams
from gpulib.watch.streams import LEGACY

Clock = dict[int, int]
_RECENT = 256  # steps that a new one is compared with
_LISTED = 4  # suspects, the latest

_DEPENDS_ON_STREAMS = (
    "It passes when every launch and copy waits, and fails again when they do not. So the outcome "
    "depends on the order of streams: some work starts before the work that it needs has ended."
)
_DEPENDS_ON_MEMORY = (
    "It passes when each array has new memory to itself, and fails with the usual memory even if "
    "every launch waits. So it depends on what an earlier array left in memory, or on where arrays "
    "lie: look for a read of an `empty` array, or for a pointer that outlives its array."
)
_SHOWS_UNMARKED = (
    "It passed triage's first run, and failed in a copy without the marks that triage puts after "
    "each launch. Those can make one stream wait for another."
)
_ADVICE = (
    "Make the later stream, or the host, wait. If an array was freed in between, its memory was "
    "handed out again too early: keep the array, or in PyTorch call `record_stream` on it."
)


def find(runs: Runs) -> Finding | None:
    first, closer = runs.first, experiments.instrumented(runs)
    if closer is None or closer.fault:
        return None
    finding = Finding(runs.plain, first.fault)
    if first.fault is None:
        # A launch mark holds up the streams that share its queue, which can hide a race.
        purpose = "without marking its launches, since it uses streams"
        unmarked = closer.all(UsedStreams) and runs.copy("unmarked", purpose, marks=False)
        if not (unmarked and unmarked.fault):
            return None
        finding = Finding(replace(runs.plain, marks=False), unmarked.fault, [_SHOWS_UNMARKED])
    waiting = runs.copy("waiting", "with the waits alone", blocking=True, probes=(StreamEvents(),))
    if waiting is None:
        return None
    if waiting.fault:
        if experiments.ends_alike(first, waiting):
            finding.notes.append(_DEPENDS_ON_MEMORY)
        return finding
    again = runs.copy("again", "as it is") if first.fault else None
    if again is None or experiments.ends_alike(first, again):
        finding.notes.append(_DEPENDS_ON_STREAMS)
    if suspects := unordered(waiting):
        finding.leads.append("\n".join(["The suspects:", *suspects[-_LISTED:], _ADVICE]))
    return finding


def unordered(run: Run) -> list[str]:
    """A line for each pair of steps that share memory with nothing to order them, latest last."""
    found: dict[str, None] = {}
    by_process = sorted(run.all(StreamEvent), key=lambda event: event.pid)
    for _, events in groupby(by_process, lambda event: event.pid):
        for line in _Clocks().follow(list(events)):
            found[line] = found.pop(line, None)
    return list(found)


class _Clocks:
    def __init__(self) -> None:
        self._streams: defaultdict[int, Clock] = defaultdict(dict)
        self._events: defaultdict[int | None, Clock] = defaultdict(dict)
        self._host: Clock = {}  # what the host has waited for
        self._blocking: set[int] = set()

    def follow(self, events: list[StreamEvent]) -> list[str]:
        lines = []
        recent: deque[tuple[StreamEvent, int]] = deque(maxlen=_RECENT)  # with each one's tick
        pinned: list[tuple[StreamEvent, int]] = []  # the copies of the line under way
        for event in [*events, StreamEvent("host", ("", 0), event=-1)]:
            for copy, tick in (each for each in pinned if each[0].site != event.site):
                if self._host.get(copy.stream or LEGACY, 0) < tick:
                    lines.append(
                        f"- {_step(copy)} uses pinned host memory, and does not wait for it"
                    )
            pinned = [each for each in pinned if each[0].site == event.site]
            clock = self._advance(event)
            if event.action != "work":
                continue
            for earlier, tick in recent:
                if clock.get(earlier.stream or LEGACY, 0) < tick and _overlap(earlier, event):
                    lines.append(
                        f"- {_step(earlier)} and {_step(event)} use the same memory on different "
                        "streams, and nothing makes the second wait for the first"
                    )
            recent.append((event, clock[event.stream or LEGACY]))
            if event.uses_pinned_memory:
                pinned.append(recent[-1])
        return lines

    def _advance(self, event: StreamEvent) -> Clock:
        """Take an event into account, and give the clock of its stream."""
        if event.stream is None:
            waited_for = [self._events[event.event]] if event.event else self._streams.values()
            _merge(self._host, *waited_for)
            return self._host
        clock = self._streams[event.stream]
        _merge(clock, self._host)
        if event.is_blocking:
            self._blocking.add(event.stream)
            _merge(clock, self._streams[LEGACY])
        elif event.stream == LEGACY:
            _merge(clock, *(self._streams[other] for other in self._blocking))
        if event.action == "work":
            clock[event.stream] = clock.get(event.stream, 0) + 1
        elif event.action == "record":
            self._events[event.event] = dict(clock)
        elif event.action == "wait":
            _merge(clock, self._events[event.event])
        else:
            _merge(self._host, clock)
        return clock


def _merge(clock: Clock, *others: Clock) -> None:
    for other in others:
        for stream, tick in other.items():
            clock[stream] = max(tick, clock.get(stream, 0))


def _overlap(first: StreamEvent, second: StreamEvent) -> bool:
    return any(a.start < b.end and b.start < a.end for a in first.spans for b in second.spans)


def _step(event: StreamEvent) -> str:
    return f"{event.what} at {words.at(event.site)}"
