"""The first NaN that no later step masked."""

import re
from dataclasses import replace

from gpulib.faults import Fault
from gpulib.triage.causes import experiments
from gpulib.triage.causes.kernel_fault import missing_line
from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Captured
from gpulib.watch.first_nan import NanTrail
from gpulib.watch.launches import LaunchRecord

_NAN_MISMATCHES = ("nan location mismatch", "difference: nan")  # NumPy's and PyTorch's words
_MAY_BE_HARMLESS = (
    "That failure does not speak of NaN, so it may have another cause. If this NaN is meant, run "
    "triage again with --allow nan."
)


def find(runs: Runs) -> Finding | None:
    if not experiments.follows_nan(runs) or "nan" in runs.plain.checks.allow:
        return None
    run = experiments.fullest(runs)
    trails = [trail for trail in run.latest(NanTrail).values() if not trail.is_masked]
    checks = replace(runs.plain.checks, nan=True)
    if made := [trail for trail in trails if trail.fault]:
        trail = min(made, key=lambda trail: trail.found_at)
        assert trail.fault
        if not (runs.on_gpu and trail.record):
            return _finding(runs, trail.fault, trail.record)
        captures = [c for _, c in experiments.captures_of(runs, trail.record, runs.plain)[:1]]
        replays = experiments.replay(runs, captures, checks)
        finding = _finding(runs, replays.fault or trail.fault, trail.record)
        if captures and not replays.fault:
            finding.unseen.append(missing_line(replays, captures[0].sample))
        return finding
    if runs.on_gpu and any(trail.came_in_at for trail in trails):
        # If an output starts as NaN, only a look inside the kernel shows it making more.
        captures = experiments.by_urgency(run.all(Captured))
        replays = experiments.replay(runs, captures, checks)
        for captured in captures:
            if replays.fault and captured.sample is replays.sample:
                return _finding(runs, replays.fault, captured.record)
    return None


def _finding(runs: Runs, cause: Fault, launch: LaunchRecord | None) -> Finding:
    options = runs.plain
    if launch:
        options = replace(options, blocking=True, checks=replace(options.checks, nan=True))
    finding = experiments.behind_failure(runs, cause, options)
    finding.suspect = launch
    if finding.symptom and not runs.plain.checks.nan and not _is_about_nan(finding.symptom):
        finding.may_be_harmless = True
        finding.notes.append(_MAY_BE_HARMLESS)
    return finding


def _is_about_nan(failure: Fault) -> bool:
    """Whether the program itself complains of NaN. An array that it merely prints may hold some."""
    summary = _without_brackets(failure.message.strip().partition("\n")[0])
    line = _without_brackets(failure.python_line.text if failure.python_line else "")
    if re.search(r"\bnans?\b", summary.lower()) or re.search(r"isfinite|not .*isnan", line):
        return True
    return any(phrase in failure.message for phrase in _NAN_MISMATCHES)


def _without_brackets(text: str) -> str:
    """Inside them, as in `y[isfinite(y)]` or `[1, nan]`, NaN is expected."""
    return re.sub(r"\[.*\]", "", text)
