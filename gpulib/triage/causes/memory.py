"""Memory that ran out on the emulator, which knows the line that made each array."""

from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Raised, Warned


def find(runs: Runs) -> Finding | None:
    culprit = runs.first.culprit
    if not (isinstance(culprit, Raised) and "OutOfMemoryError" in culprit.classes):
        return None
    for warned in runs.first.all(Warned):
        if warned.fault.kind == "out_of_memory" and warned.pid == culprit.pid:
            finding = experiments.behind_failure(runs, warned.fault, runs.plain)
            finding.is_whole_program = True  # a cut could take away what frees the memory
            return finding
    return None
