"""The runs that find a program's fault and settle who caused it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gpulib.faults import Fault
from gpulib.runtime.lines import locate
from gpulib.triage.watch.run import Run, RunOptions
from gpulib.triage.watch.runner import Runner

Say = Callable[[str], None]


@dataclass
class Finding:
    """`options` is how to make the fault happen, and `run` is the run that saw most of it."""

    options: RunOptions
    run: Run
    fault: Fault | None
    notes: list[str] = field(default_factory=list)

    @property
    def plan(self) -> RunOptions:
        return self.options


def find(runner: Runner, options: RunOptions, guard: str, say: Say) -> Finding:
    """Run the program as it is, and if that is clean on a GPU, with guarded memory."""
    run = runner.run(replace(options, echo=True))
    if run.problem:
        raise run.problem
    if not run.fault and not run.ended:
        say("it left without waiting for its kernels; running it again, a launch at a time")
        run = runner.run(replace(options, blocking=True))
    if run.fault or options.backend != "cuda":
        return Finding(options, run, _with_suspects(run))
    if run.ended and not run.launches:
        return Finding(options, run, None, ["It launched no kernel in its own process."])
    say("no fault; running it again with guarded memory")
    options = replace(options, guard=guard, preload=run.libraries, blocking=not run.ended)
    second = runner.run(options)
    if second.fault and second.fault.code:
        note = "It ends cleanly as it is, and faults once each array lies against unmapped memory."
        return Finding(options, second, _with_suspects(second), [note])
    if second.fault:
        note = f"A second run, with guarded memory, did not finish ({second.fault.kind})."
    else:
        note = f"A second run, with unmapped memory at the {guard} of each array, was clean too."
    return Finding(options, run, None, [note])


def settle(runner: Runner, finding: Finding, say: Say) -> None:
    """Run again, waiting for each launch: that leaves one suspect, and captures it."""
    first, fault = finding.run, finding.fault
    if fault is None or (fault.kind == "timeout" and not first.suspects):
        return
    say(f"{fault.kind}; running it again, a launch at a time")
    options = replace(finding.options, blocking=True)
    again = runner.run(replace(options, capture=first.suspects, note_files=True))
    if not first.suspects and again.suspects and not again.snapshot:
        again = runner.run(replace(options, capture=again.suspects, note_files=True))
    second = again.fault
    unsettled = not fault.kernel and (first.suspects or fault.code or fault.kind == "crash")
    if second and second.kernel and unsettled:
        finding.fault = replace(second, surfaced_at=fault.surfaced_at)
    elif not second or _identity(second) != _identity(fault):
        result = f"gave another fault ({second.kind})" if second else "was clean"
        finding.notes.append(
            f"A second run, which waited for each launch, {result}. So the fault depends on "
            "timing, on chance, or on something that the first run changed."
        )
        finding.run = replace(first, files=again.files)
        return
    finding.options, finding.run = options, replace(again, modules=again.modules | first.modules)


def _identity(fault: Fault) -> tuple[object, ...]:
    return fault.kind, fault.kernel, fault.python_line


def _with_suspects(run: Run) -> Fault | None:
    """The run's fault. If it has no known cause, its message names the candidates."""
    if not run.fault or run.fault.kernel or not run.suspects:
        return run.fault
    lines = [
        f"suspect: `{suspect.kernel}`, at {locate(suspect.site)}" for suspect in run.suspects[:8]
    ]
    words = [run.fault.message, "The cause is not settled.", *lines]
    return replace(run.fault, message="\n".join(words))
