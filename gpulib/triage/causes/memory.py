"""Memory that ran out. The emulator knows the line that made each array, and a GPU takes a copy."""

from gpulib.adapters import allocations
from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Raised
from gpulib.watch.launches import Probe


class Allocations(Probe):
    def start(self) -> None:
        allocations.follow_on_gpu()


def find(runs: Runs) -> Finding | None:
    run = runs.first
    if not (isinstance(run.culprit, Raised) and "OutOfMemoryError" in run.culprit.classes):
        return None
    if runs.on_gpu:
        run = runs.copy("memory", "to see who allocates", probes=(Allocations(),)) or run
    accounts = [each for each in run.warnings if each.kind == "out_of_memory"]
    if accounts:
        finding = experiments.behind_failure(runs, accounts[0], runs.plain)
    else:  # no other cause may ask for a guarded copy, which would heed no limit on memory
        finding = Finding(runs.plain, runs.first.fault)
        finding.unseen.append("who holds the memory, since no copy ran out of it")
    finding.is_whole_program = True  # a cut could take away what frees the memory
    return finding
