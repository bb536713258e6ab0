"""An outcome that changes with the order of a launch's blocks and warps, on the emulator.

Most sums by atomics are meant, and harmless. So one is the verdict only by experiment: the program
fails in one order, and passes in another. Another order also makes copies to pinned memory arrive
late, which shows a host that reads one before it has waited.
"""

from dataclasses import replace
from pathlib import Path

from gpulib.faults import CheckOptions, Fault
from gpulib.triage import words
from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.probes.orders import OrderMatters
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Run, is_kernel_fault

_SEEDS = (1, 2, 3)


def find(runs: Runs) -> Finding | None:
    first, asked = runs.first, runs.plain.checks.order
    causes = [each.fault for each in first.all(OrderMatters)]
    if not causes or (first.fault and not experiments.fails_on_numbers(first)):
        return None
    seeds = _SEEDS if any(cause.cuda_line for cause in causes) else _SEEDS[:1]
    for seed in seeds if asked is None else (None, asked + 1):
        checks = replace(runs.plain.checks, order=seed)
        other = runs.copy(f"order-{seed}", "with its threads in another order", checks=checks)
        if other is None or other.problem or other.gaps:
            return None
        if bool(other.fault) != bool(first.fault):
            break
        if runs.budget.left <= 0:
            return None
    else:
        return None
    failing: Run = other if other.fault else first
    assert failing.fault
    if not (is_kernel_fault(failing.fault) or experiments.fails_on_numbers(failing)):
        return None
    if not experiments.repeats(runs):
        return None
    options = replace(runs.plain, checks=checks) if failing is other else runs.plain
    order = options.checks.order
    where = "in the emulator's own order" if order is None else f"with --order {order}"
    if is_kernel_fault(failing.fault):
        note = f"It passes as it is, and has this fault {where}."
        return Finding(options, failing.fault, [note], is_whole_program=True)
    note = (
        f"The program passes in one order of its threads and copies. It fails {where}, at "
        f"{failing.fault.python_line}: {words.first_line(failing.fault)}"
    )
    atomics = (cause for cause in causes if cause.cuda_line)
    if not (cause := _late_copy(runs, options.checks, causes) or next(atomics, None)):
        return None
    cause = replace(cause, surfaced_at=failing.fault.python_line)
    return Finding(options, cause, [note], symptom=failing.fault, is_whole_program=True)


def _late_copy(runs: Runs, checks: CheckOptions, causes: list[Fault]) -> Fault | None:
    """A copy that is allowed to race arrives at once. This is the first that the program needs."""
    for copy in (cause for cause in reversed(causes) if cause.kind == "race"):
        if line := copy.python_line:
            checks = replace(
                checks, allow=checks.allow | {f"race:{Path(line.file).name}:{line.number}"}
            )
            run = runs.copy(f"early-{line}", f"with no delay at {line}", checks=checks)
            if experiments.passes(run):
                return copy
    return None
