"""A fault that a GPU runs past, such as a race or a small overrun.

Guarded memory makes the GPU itself raise some. The emulator finds the rest, in replays.
"""

from dataclasses import replace

from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import short_name
from gpulib.triage import words
from gpulib.triage.causes import experiments
from gpulib.triage.causes.kernel_fault import add_line
from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Captured

_SHOWS_GUARDED = (
    "A plain run does not raise this fault. It showed with guarded memory, where each array lies "
    "against unmapped memory and holds junk until it is written."
)
_SHOWS_WAITING = "A plain run does not raise this fault. It showed when every launch waited."


def find(runs: Runs) -> Finding | None:
    failure = runs.first.fault
    if not experiments.may_hide_a_cause(failure) or not (run := experiments.instrumented(runs)):
        return None
    raised = run.fault if run.fault and run.fault.code else None
    # A replay stops at its first fault, so the launch that the GPU itself stopped at goes last.
    captures = experiments.by_urgency(run.all(Captured))
    captures.sort(key=lambda each: each.record in run.suspects)
    replays = runs.replays = experiments.replay(
        runs, captures, replace(runs.plain.checks, nan=False)
    )
    waiting = replace(runs.plain, blocking=True)
    for captured in (each for each in captures if each.sample is replays.sample):
        assert replays.fault
        if raised and raised.kind == replays.fault.kind and captured.record in run.suspects:
            break
        step, name = words.ordinal(captured.sample.step), short_name(captured.sample.code.name)
        note = (
            f"The GPU raises no error for this. The emulator found it in the {step} launch of "
            f"`{name}` from {words.at(captured.record.site)}, replayed as {chosen_gpu().title}."
        )
        finding = experiments.behind_failure(runs, replays.fault, waiting, note)
        finding.suspect = captured.record
        finding.is_silent |= runs.plain.program.is_cuda  # no guard reaches `cudaMalloc`
        return finding
    if raised is None or (failure and failure.kind == raised.kind):
        return None
    is_guarded = run is runs.copies.get("guarded")
    options = replace(waiting, guard=runs.guard if is_guarded else None)
    note = _SHOWS_GUARDED if is_guarded else _SHOWS_WAITING
    notes = [] if runs.first.gaps else [note]  # the first run may have had it, and not waited
    finding = experiments.behind_failure(runs, raised, options, *notes)
    add_line(runs, finding, run)
    return finding
