"""From a finding to a reproducer: the one launch if that holds the bug, and else the program."""

from collections.abc import Callable
from contextlib import chdir

from gpulib.faults import GpulibError
from gpulib.triage.causes.experiments import captures_of
from gpulib.triage.finding import Finding
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.runs import Runs
from gpulib.triage.shrink.decoding import NeedsProgram, editable
from gpulib.triage.shrink.launch import LaunchShrinker
from gpulib.triage.shrink.program import ProgramShrinker
from gpulib.triage.shrink.trials import OutOfTime, Trials
from gpulib.watch.entries import is_kernel_fault


class Reduction:
    """`reproducer` is the best so far, from the start, so that an interrupt loses nothing."""

    def __init__(self, runs: Runs, finding: Finding) -> None:
        self._runs, self._finding, self._trials = runs, finding, Trials(runs)
        self._program = ProgramShrinker(finding, runs, self._trials)
        self._shrinker: LaunchShrinker | ProgramShrinker = self._program

    @property
    def reproducer(self) -> Reproducer:
        return self._shrinker.reproducer

    def run(self, on_progress: Callable[[], None]) -> None:
        """`on_progress` is called when there is a reproducer that has been seen to fail."""
        finding, launch = self._finding, self._replayed_launch()
        reason = launch and launch.why_not_alone()
        self._shrinker = launch or self._program
        if (reason or not launch) and self._runs.may_copy() and self._program.verify():
            self._shrinker = self._program
            if reason:
                finding.notes.append(f"The reproducer holds more than the launch, since {reason}.")
        elif not launch:
            return
        elif reason:
            finding.notes.append(f"The bug may lie outside the reproducer's one launch: {reason}.")
        on_progress()
        try:
            if launch and self._shrinker is not launch:
                launch.find_bad_elements()
            if not finding.is_whole_program:
                self._shrinker.shrink()
        except OutOfTime:
            self._trials.say("shrinking is out of time; --budget gives it more")
        if not launch:  # whose bad element says more
            finding.leads[:0] = self._program.leads
        self._shrinker.conclude()

    def _replayed_launch(self) -> LaunchShrinker | None:
        """The launch at fault, if it was captured, and faults without its program."""
        finding, reason = self._finding, ""
        if not (finding.suspect and is_kernel_fault(finding.fault)):
            return None
        library = "gpulib" if self._program.original.uses_gpulib else "cupy"
        for run, captured in captures_of(self._runs, finding.suspect, finding.options, traced=True):
            with chdir(finding.options.program.folder):  # where a relative `-I` starts
                kernel = editable(captured.sample.code) if captured.is_written_out else None
            if kernel is None:
                return None
            reason = "the launch does not fault alone"
            try:
                launch = LaunchShrinker(finding, kernel, run, captured, self._trials, library)
                if launch.verify():
                    return launch
            except NeedsProgram as error:
                reason = str(error)
            except GpulibError:
                reason = "the kernel does not compile alone"
        if reason:
            finding.notes.append(f"The reproducer holds the program, since {reason}.")
        return None
