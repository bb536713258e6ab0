"""From a finding to the smallest reproducer that time allows."""

from collections.abc import Callable
from dataclasses import replace

from gpulib.faults import Fault
from gpulib.triage.investigation import Finding, Say
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.shrink.launch import LaunchShrinker
from gpulib.triage.shrink.program import ProgramShrinker
from gpulib.triage.shrink.trials import OutOfTime, Trials
from gpulib.triage.watch.runs import Runner


class Reduction:
    """`reproducer` is the best so far, from the start, so that an interrupt loses nothing."""

    def __init__(self, finding: Finding, budget: float, say: Say) -> None:
        assert finding.fault
        self._finding, self._fault = finding, finding.fault
        self._trials = Trials(Runner(), budget, say)
        self._shrinker: LaunchShrinker | ProgramShrinker
        self._shrinker = ProgramShrinker(finding, self._fault, self._trials)

    @property
    def reproducer(self) -> Reproducer:
        return self._shrinker.reproducer

    def run(self, on_progress: Callable[[], None]) -> None:
        """`on_progress` is called when there is a reproducer that has been seen to fail."""
        finding, fault, trials = self._finding, self._fault, self._trials
        snapshot = finding.run.snapshot
        launch = snapshot and LaunchShrinker(finding, fault, snapshot, trials)
        if launch and launch.verify():
            self._shrinker, finding.fault = launch, _enriched(fault, launch)
        else:
            if launch:
                finding.notes.append("The launch does not fault alone: it needs its program.")
            if not self._shrinker.verify():
                return
        on_progress()
        trials.start()
        try:
            self._shrinker.shrink()
        except OutOfTime:
            trials.say("shrinking is out of time; --budget gives it more")
        self._shrinker.conclude()

    def __enter__(self) -> "Reduction":
        return self

    def __exit__(self, *_: object) -> None:
        self._trials.__exit__()


def _enriched(fault: Fault, launch: LaunchShrinker) -> Fault:
    """What the GPU knows of a fault, with what the emulator's replay adds."""
    if launch.finding.plan.backend == "cpu":
        return fault
    if seen := launch.replayed:
        lines = {"python_line": fault.python_line, "surfaced_at": fault.surfaced_at}
        return replace(seen, code=fault.code, **lines)  # type: ignore[arg-type]
    return replace(fault, source=launch.best.kernel.code)
