"""A failure that comes and goes with the order of a GPU's streams, or with what memory holds.

The clocks that find races on the emulator also read a GPU's journal. The driver does not say who
reads and who writes, so there a pair of steps that nothing orders is a suspect, and not proof.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from gpulib.runtime.clocks import LEGACY, Clock, Clocks
from gpulib.triage import words
from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.probes.streams import StreamEvent, StreamEvents
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Run, UsedStreams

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
        for line in _suspects(list(events)):
            found[line] = found.pop(line, None)
    return list(found)


def _suspects(events: list[StreamEvent]) -> Iterator[str]:
    clocks, recorded = Clocks(), dict[int | None, Clock]()
    recent: deque[tuple[StreamEvent, int]] = deque(maxlen=_RECENT)  # with each one's tick
    pinned: list[tuple[StreamEvent, int]] = []  # the copies of the line under way
    for event in [*events, StreamEvent("host", ("", 0), event=-1)]:
        for copy, tick in (each for each in pinned if each[0].site != event.site):
            if not clocks.is_done(copy.stream or LEGACY, tick):
                yield f"- {_step(copy)} uses pinned host memory, and does not wait for it"
        pinned = [each for each in pinned if each[0].site == event.site]
        stream = event.stream or LEGACY
        if event.is_blocking:  # the driver may use a handle again
            clocks.non_blocking.discard(stream)
        elif stream != LEGACY:
            clocks.non_blocking.add(stream)
        if event.action != "work":
            _follow_wait(event, clocks, recorded)
            continue
        step = event, clocks.step(stream)
        for earlier, tick in recent:
            is_ordered = clocks.comes_before(earlier.stream or LEGACY, tick, stream)
            if not is_ordered and _overlap(earlier, event):
                yield (
                    f"- {_step(earlier)} and {_step(event)} use the same memory on different "
                    "streams, and nothing makes the second wait for the first"
                )
        recent.append(step)
        if event.uses_pinned_memory:
            pinned.append(step)


def _follow_wait(event: StreamEvent, clocks: Clocks, recorded: dict[int | None, Clock]) -> None:
    if event.stream is None and event.event:
        clocks.host_waits(recorded.get(event.event, {}))
    elif event.stream is None:
        clocks.host_waits_for_all()
    elif event.action == "record":
        recorded[event.event] = clocks.record(event.stream)
    elif event.action == "wait":
        clocks.stream_waits(event.stream, recorded.get(event.event, {}))
    else:
        clocks.host_waits_for_stream(event.stream)


def _overlap(first: StreamEvent, second: StreamEvent) -> bool:
    return any(a.start < b.end and b.start < a.end for a in first.spans for b in second.spans)


def _step(event: StreamEvent) -> str:
    return f"{event.what} at {words.at(event.site)}"
