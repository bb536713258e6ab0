"""A race between streams, or between a copy and the host.

The emulator reports one itself. On a GPU a copy of the program writes down its steps and waits,
and the same clocks read them. There it is not always known which bytes a kernel used. Such a pair
of steps is a suspect, and becomes the verdict if waiting mends the program.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cache

from gpulib.adapters.ordering.recorded import Race, StreamEvent, races_in
from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.probes.streams import OnStream, StreamEvents
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Run, UsedStreams, is_kernel_fault

_WHOLE = "The reproducer keeps the whole program, since a cut could remove a wait that it needs."
_WAITS_MEND = "It passes when every launch and copy waits, and fails again when they do not."
_MAY_BE_REUSED = (
    "If an array was freed in between, a pool has handed its memory out again too early. Keep it "
    "until the streams have met, or in PyTorch call `record_stream` on it."
)
_DEPENDS_ON_MEMORY = (
    "It passes when each array has new memory to itself, and fails with the usual memory even if "
    "every launch waits. So it depends on what an earlier array left in memory, or on where arrays "
    "lie: look for a read of an `empty` array, or for a pointer that outlives its array."
)


def find(runs: Runs) -> Finding | None:
    fault = runs.first.fault
    if fault and fault.is_stream_race:
        return Finding(runs.plain, fault, [_WHOLE], is_silent=True, is_whole_program=True)
    if not (waiting := _waiting(runs)) or not (races := _races(waiting)):
        return None
    if sure := [race.fault for race in races if race.is_sure]:
        cause, notes = sure[0], []
    elif _waits_mend(runs, waiting):
        # Two steps are likelier than a read by the host, and the latest are nearest the failure.
        suspects = sorted((race.fault for race in races), key=lambda each: bool(each.other_line))
        cause, *others = reversed(suspects)
        notes = [_WAITS_MEND, *(f"It may as well be this: {other!r}" for other in others[:2])]
    else:
        return None
    notes += [_MAY_BE_REUSED] if cause.other_line else []
    finding = experiments.behind_failure(runs, cause, runs.plain, *notes, _WHOLE)
    finding.is_whole_program = True
    return finding


def has_suspects(runs: Runs) -> bool:
    waiting = runs.copies.get("waiting")
    return waiting is not None and any(race.fault.other_line for race in _races(waiting))


def leads(runs: Runs) -> list[str]:
    """For a failure that has no cause, and that the instrumented copy did not have."""
    waiting = runs.copies.get("waiting")
    if not (waiting and runs.first.fault) or experiments.fullest(runs).fault:
        return []
    if experiments.ends_alike(runs.first, waiting):
        return [_DEPENDS_ON_MEMORY]
    return [_WAITS_MEND] if _waits_mend(runs, waiting) else []


def _waiting(runs: Runs) -> Run | None:
    """A copy with the libraries' own pools, which guarded memory would replace."""
    closer = experiments.instrumented(runs)
    if closer is None or is_kernel_fault(closer.fault):
        return None
    has_gone = runs.first.fault and not (closer.fault or is_kernel_fault(runs.first.fault))
    if not (closer.all(UsedStreams) or has_gone):
        return None
    probes = (StreamEvents(runs.budget.share()),)
    return runs.copy("waiting", "to follow its streams", blocking=True, probes=probes)


def _waits_mend(runs: Runs, waiting: Run) -> bool:
    return bool(runs.first.fault) and not waiting.fault and experiments.repeats(runs)


@cache
def _races(run: Run) -> list[Race]:
    """One for each pair of lines, in the order of their first meeting."""
    by_process: defaultdict[int, list[StreamEvent]] = defaultdict(list)
    for entry in run.all(OnStream):
        by_process[entry.pid].append(entry.event)
    found: dict[object, Race] = {}
    for fault, is_sure in (race for events in by_process.values() for race in races_in(events)):
        key = fault.python_line, fault.other_line, is_sure
        found.setdefault(key, Race(replace(fault, python_stack=None), is_sure))
    return list(found.values())
