"""A fault that the first run itself had in a kernel. The emulator tells all of one.

A GPU tells little: launch marks leave a suspect on each stream, and no line. A copy that waits for
each launch leaves one suspect. A replay of that launch gives the line, or else a core dump does.
"""

from dataclasses import replace
from math import prod

from gpulib.capture.replay import Replays, Sample, replay_samples
from gpulib.faults import ALLOWABLE, Fault, short_name
from gpulib.isolation.coredump.dump import dumps_wanted
from gpulib.triage import words
from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.probes.dump import Dumped, Dumper
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Run, is_kernel_fault

# PyTorch's and CuPy's own kernels. No line of theirs would tell the user anything.
_WITHOUT_LINES = ("at::", "cupy_")


def find(runs: Runs) -> Finding | None:
    first, fault = runs.first, runs.first.fault
    if fault is None or not (is_kernel_fault(fault) or first.suspects or fault.kind == "crash"):
        return None
    finding = Finding(runs.plain, fault, suspect=next(iter(first.suspects), None))
    if not runs.on_gpu:
        return finding if is_kernel_fault(fault) else None
    again = experiments.instrumented(runs)
    second = again and again.fault
    if again and second and second.kernel and not fault.kernel:  # unsettled, or the process died
        finding.fault = replace(second, surfaced_at=fault.surfaced_at)
    elif again and second and experiments.ends_alike(first, again):
        finding.fault = replace(fault, python_stack=second.python_stack)
    else:
        again = None
    if again:
        finding.options = replace(runs.plain, blocking=True)
    if not (finding.fault and finding.fault.kernel) and first.suspects:
        suspects = [f"`{short_name(e.kernel)}` at {words.at(e.site)}" for e in first.suspects[:8]]
        finding.notes.append(f"The cause is not settled. Under way were {', '.join(suspects)}.")
    add_line(runs, finding, again or first)
    return finding


def add_line(runs: Runs, finding: Finding, run: Run) -> None:
    """Give the finding what a replay or a dump tells of the fault that a GPU raised in `run`."""
    fault = finding.fault
    finding.suspect = suspect = run.suspects[0] if len(run.suspects) == 1 else None
    if not (fault and fault.code and fault.kernel and suspect):
        return
    is_repeatable = run is not runs.first
    captures = [captured for _, captured in experiments.captures_of(runs, suspect, finding.options)]
    replays = Replays()
    if captures:
        runs.say(f"replaying `{short_name(fault.kernel)}` on the emulator, for the line at fault")
        hard_faults = replace(runs.plain.checks, nan=False, allow=frozenset(ALLOWABLE))
        seconds = runs.budget.share()
        replays = replay_samples([captures[0].sample], hard_faults, seconds, finished_on_gpu=False)
        # Such as a race that made the address.
        finding.leads += [f"warning: {warning!r}" for warning in replays.warnings]
    if replays.fault and replays.fault.kind == fault.kind:
        finding.fault = replace(replays.fault, code=fault.code, surfaced_at=fault.surfaced_at)
    elif not fault.cuda_line:
        if is_repeatable and not fault.kernel.startswith(_WITHOUT_LINES):
            finding.fault = _with_line_from_dump(runs, fault, finding.options.guard)
        if captures and finding.fault is fault:
            finding.unseen.append(missing_line(replays, captures[0].sample))


def missing_line(replays: Replays, sample: Sample) -> str:
    blocks = f"{replays.blocks.get(sample, 0):,} of its {prod(sample.launch.grid):,} blocks"
    reason = replays.skipped.get(sample.code.name, f"the emulator ran {blocks} without that fault")
    if fault := replays.fault:
        reason = f"the emulator stops earlier, with {fault.kind} at {fault.cuda_line}"
    return f"the line within `{short_name(sample.code.name)}`, since {reason.removesuffix('.')}"


def _with_line_from_dump(runs: Runs, fault: Fault, guard: str | None) -> Fault:
    if not dumps_wanted():
        return fault
    purpose = "for the driver's core dump, which has the line at fault"
    limit = 3 * runs.first.exit.seconds + 30  # to compile with lines, and to dump a full GPU
    run = runs.copy("dump", purpose, guard=guard, cupti=False, timeout=limit, probes=(Dumper(),))
    for dumped in (each.fault for each in (run.all(Dumped) if run else ())):
        # A Numba kernel's full name holds its plain one.
        if (
            dumped.cuda_line
            and dumped.kind == fault.kind
            and str(dumped.kernel) in str(fault.kernel)
        ):
            known = "kernel", "cuda_line", "cuda_stack", "block", "thread", "source"
            return replace(fault, **{name: getattr(dumped, name) for name in known})
    return fault
