"""From a finding to a reproducer: the one launch if that holds the bug, and else the program."""

from collections.abc import Callable
from contextlib import chdir, suppress

from gpulib.faults import GpulibError
from gpulib.triage.causes.experiments import captures_of
from gpulib.triage.finding import Finding
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.runs import Runs
from gpulib.triage.shrink.decoding import editable
from gpulib.triage.shrink.launch import LaunchShrinker
from gpulib.triage.shrink.program import ProgramShrinker
from gpulib.triage.shrink.trials import OutOfTime, Trials
from gpulib.watch.entries import is_kernel_fault

_VARIABLES = (
    "The reproducer holds the program, and not just the launch, since the kernel uses "
    "`__constant__` or `__device__` variables that the program may set."
)


class Reduction:
    """`reproducer` is the best so far, from the start, so that an interrupt loses nothing."""

    def __init__(self, runs: Runs, finding: Finding) -> None:
        assert finding.fault
        self._runs, self._finding, self._trials = runs, finding, Trials(runs)
        self._program = ProgramShrinker(finding, finding.fault, runs, self._trials)
        self._shrinker: LaunchShrinker | ProgramShrinker = self._program

    @property
    def reproducer(self) -> Reproducer:
        return self._shrinker.reproducer

    def run(self, on_progress: Callable[[], None]) -> None:
        """`on_progress` is called when there is a reproducer that has been seen to fail."""
        finding, trials = self._finding, self._trials
        launch = self._replayed_launch()
        reason = launch and launch.why_not_alone()
        if launch:
            self._shrinker = launch
        if reason or not launch:
            self._program.names_bad_index = not launch
            if self._runs.may_copy() and self._program.verify():
                self._shrinker = self._program
            elif not launch:
                return
        if reason and self._shrinker is launch:
            finding.notes.append(f"The bug may lie outside the reproducer's one launch: {reason}.")
        elif reason:
            finding.notes.append(f"The reproducer holds more than the launch, since {reason}.")
        on_progress()
        try:
            if launch and self._shrinker is not launch:
                launch.find_bad_elements()
            if not finding.is_whole_program:
                self._shrinker.shrink()
        except OutOfTime:
            trials.say("shrinking is out of time; --budget gives it more")
        self._shrinker.conclude()

    def _replayed_launch(self) -> LaunchShrinker | None:
        """The launch at fault, if it was captured, and faults without its program."""
        finding, runs, suspect = self._finding, self._runs, self._finding.suspect
        if not (suspect and is_kernel_fault(finding.fault)):
            return None
        library, was_tried = "gpulib" if self._program.uses_gpulib else "cupy", False
        for run, captured in captures_of(runs, suspect, finding.options, traced=True):
            with chdir(finding.options.program.folder):  # where a relative `-I` starts
                kernel = editable(captured.sample.code) if captured.is_written_out else None
            if kernel is None:
                return None
            was_tried = True
            with suppress(GpulibError):  # the kernel needs more than its source in order to compile
                launch = LaunchShrinker(finding, kernel, run, captured, self._trials, library)
                if launch.uses_variables:
                    finding.notes.append(_VARIABLES)
                    return None
                if launch.verify():
                    return launch
        if was_tried:
            finding.notes.append("The launch does not fault alone: it needs its program.")
        return None
