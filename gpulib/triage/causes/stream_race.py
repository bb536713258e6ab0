"""A race between streams that the emulator's run has reported."""

from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs

_WHOLE = "The reproducer is the whole program: without any one wait it would race for ever."


def find(runs: Runs) -> Finding | None:
    fault = runs.first.fault
    if fault is None or not fault.is_stream_race:
        return None
    return Finding(runs.plain, fault, [_WHOLE], is_silent=True, is_whole_program=True)
