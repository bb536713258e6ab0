"""From a finding to a reproducer: the one launch if that holds the bug, and else the program."""

from collections.abc import Callable
from contextlib import suppress

from gpulib.faults import GpulibError
from gpulib.triage.finding import Finding, Say
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.shrink.launch import LaunchShrinker
from gpulib.triage.shrink.program import ProgramShrinker
from gpulib.triage.shrink.trials import OutOfTime, Trials
from gpulib.triage.watch import confinement
from gpulib.triage.watch.run import is_kernels
from gpulib.triage.watch.snapshot import Capturer

_OLD_DRIVER = (
    "The reproducer holds the program, and not just the launch. To capture a launch of CuPy's, "
    "triage must ask the driver for the sizes of its parameters, which needs version 550 or later."
)
_VARIABLES = (
    "The reproducer holds the program, and not just the launch, since the kernel uses "
    "`__constant__` or `__device__` variables that the program may set."
)


class Reduction:
    """`reproducer` is the best so far, from the start, so that an interrupt loses nothing."""

    def __init__(self, finding: Finding, budget: float, say: Say) -> None:
        assert finding.fault
        self._finding, self._fault = finding, finding.fault
        self._trials = Trials(budget, say)
        self._program = ProgramShrinker(finding, self._fault, self._trials)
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
            if warning := confinement.gap():
                trials.say(warning)
            if self._program.verify():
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
            self._shrinker.shrink()
        except OutOfTime:
            trials.say("shrinking is out of time; --budget gives it more")
        self._shrinker.conclude()

    def _replayed_launch(self) -> LaunchShrinker | None:
        """The launch at fault, if it was captured, and faults without its program."""
        finding = self._finding
        capturer = next(iter(finding.run.probes_of(Capturer)), None)
        if not capturer or not is_kernels(self._fault):
            return None
        if not capturer.snapshot:
            if capturer.unreadable:
                finding.notes.append(_OLD_DRIVER)
            return None
        library = "gpulib" if self._program.uses_gpulib else "cupy"
        with suppress(GpulibError):  # the kernel needs more than its source in order to compile
            launch = LaunchShrinker(finding, self._fault, capturer, self._trials, library)
            if launch.uses_variables:
                finding.notes.append(_VARIABLES)
                return None
            if launch.verify():
                return launch
        finding.notes.append("The launch does not fault alone: it needs its program.")
        return None

    def __enter__(self) -> "Reduction":
        return self

    def __exit__(self, *_: object) -> None:
        self._trials.close()
