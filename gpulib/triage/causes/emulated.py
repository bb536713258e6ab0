"""Wrong numbers that a GPU gave no cause for, in a program that is small enough for the emulator.

A replay holds one launch. Some causes are shown only by what the whole program does when its
threads run in another order, say. The emulator's causes do that here, as they do without a GPU.
"""

from dataclasses import replace

from gpulib.triage.causes import experiments, leads, order, precision, streams, views
from gpulib.triage.finding import Finding
from gpulib.triage.probes.tally import uses_in
from gpulib.triage.runs import Runs
from gpulib.watch.entries import is_kernel_fault

_CAUSES = (views, order, precision)
_FOUND_THERE = "The GPU's runs gave no cause. This was found in a copy on the emulator."


def find(runs: Runs) -> Finding | None:
    failure = runs.first.fault
    has_kernels = any(use.is_users for use in uses_in(experiments.fullest(runs)))
    is_wanted = has_kernels and experiments.fails_on_numbers(runs.first)
    if not (runs.on_gpu and (is_wanted or streams.has_suspects(runs))):
        return None
    # What one launch was too much for, the whole program would be too.
    if runs.replays.skipped or not (emulated := runs.on_emulator()):
        return None
    run, unexplained = emulated.first, Finding(runs.plain, failure)
    if run.problem or (run.fault and run.fault.kind == "timeout"):
        why = str(run.problem or "it did not end in time (see --budget)").removesuffix(".")
        unexplained.unseen.append(f"what only a run on the emulator shows, since {why}")
        return unexplained
    if run.fault and is_kernel_fault(run.fault):
        found = experiments.behind_failure(runs, run.fault, runs.plain, _FOUND_THERE)
        found.is_whole_program = run.fault.is_stream_race
        return found
    if failure is None:
        return None
    for finding in filter(None, (cause.find(emulated) for cause in _CAUSES)):
        # A copy may fail elsewhere, for a reason that the GPU does not have.
        if finding.symptom and finding.symptom.python_line == failure.python_line:
            finding.options = replace(finding.options, timeout=runs.plain.timeout)
            finding.notes.append(_FOUND_THERE)
            finding.suspect = None  # the GPU numbers its launches otherwise
            return finding
    if not run.fault and (approximated := precision.approximated(runs, emulated)):
        return approximated
    unexplained.leads += leads.orders(emulated, None) + precision.leads(emulated)
    return unexplained
