"""What triage has found out about a program."""

from dataclasses import dataclass, field

from gpulib.faults import DIAGNOSES, Fault
from gpulib.watch.launches import LaunchRecord
from gpulib.watch.options import RunOptions


@dataclass
class Finding:
    """`options` is how to make the fault happen."""

    options: RunOptions
    fault: Fault | None
    notes: list[str] = field(default_factory=list)  # on the cause
    suspect: LaunchRecord | None = None  # the launch at fault
    symptom: Fault | None = None  # how the program itself fails, if `fault` is a cause of that
    is_silent: bool = False  # a GPU raises no error for `fault`
    may_be_harmless: bool = False  # `fault` is a NaN, and `symptom` may have another cause
    is_whole_program: bool = False  # a cut could leave out what the cure needs, such as a wait
    leads: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)  # each can follow "Not looked at:"
    verdict: str = ""  # what to say when there is no fault

    @property
    def is_settled(self) -> bool:
        """Whether the cause is named, so that the report needs no leads."""
        is_named = self.fault and (self.fault.kernel or self.fault.kind in DIAGNOSES)
        return bool(is_named) and not self.may_be_harmless

    @property
    def told(self) -> list[str]:
        """All that stands under the fault: the cause first, then leads, then what was not seen."""
        unseen = [f"Not looked at: {'; '.join(dict.fromkeys(self.unseen))}."] if self.unseen else []
        home = f" {self.options.program.path.parent}/"
        return [line.replace(home, " ") for line in (*self.notes, *self.leads, *unseen)]
