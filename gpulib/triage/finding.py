"""What triage has found out about a program."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gpulib.faults import Fault
from gpulib.triage.watch.leftovers import reused_files
from gpulib.triage.watch.run import Run, RunOptions

Say = Callable[[str], None]  # tells the user what triage is doing


@dataclass
class Finding:
    """`options` is how to make the fault happen, and `run` is the run that saw most of it."""

    options: RunOptions
    run: Run
    fault: Fault | None
    notes: list[str] = field(default_factory=list)
    symptom: Fault | None = None  # how the program itself fails, if `fault` is a cause of that
    may_be_harmless: bool = False  # `fault` is a NaN, and `symptom` may have another cause

    @property
    def verdict(self) -> str:
        """What to say when there is no fault. It is "clean" only if there was something to see."""
        if not self.run.launches + self.run.isolated_launches:
            return "nothing was checked: it launched no kernel that triage could see"
        run = self.run
        is_unchecked = any(warning.kind == "unchecked" for warning in run.warnings)
        is_partial = is_unchecked or not run.ended or reused_files(self.options.program, run)
        if run.isolated or run.child_failures or run.commands or is_partial:
            return "no fault found in the part that triage watched"
        if run.warnings:
            return "no fault found, but see the warnings"
        return "clean: no fault found"
