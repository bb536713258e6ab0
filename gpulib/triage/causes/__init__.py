"""The causes. Each is a function from the journals of a triage to a finding, in a file of its own.

A cause reads `runs.first`. Where that cannot settle it, it asks `experiments.py` for a copy's run,
which is made only once. To add a cause, write its `find`, and give it its place in `_CAUSES`.
"""

from gpulib.triage.causes import (
    arguments,
    autograd,
    coverage,
    emulated,
    installation,
    isolated,
    kernel_fault,
    leads,
    memory,
    nan,
    order,
    precision,
    ran_past,
    streams,
    views,
)
from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs

# The first that finds something has the verdict.
_CAUSES = (
    *(isolated, installation, memory, arguments, ran_past, streams, kernel_fault),
    *(nan, views, autograd, order, precision, emulated),
)


def explain(runs: Runs) -> Finding:
    found = (cause.find(runs) for cause in _CAUSES)
    finding = next(filter(None, found), None) or Finding(runs.plain, runs.first.fault)
    leads.add(runs, finding)
    coverage.add(runs, finding)
    return finding
