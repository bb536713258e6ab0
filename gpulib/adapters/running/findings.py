"""What a run found, in all of its processes, and how that is summed up."""

import json
import os
import pickle
import tempfile
from dataclasses import dataclass, field

from gpulib.adapters import startup
from gpulib.faults import KINDS, CheckOptions, Fault

SETTINGS = "_GPULIB_ADAPTERS"  # the environment variable that tells a process of its run


@dataclass
class Findings:
    launches: int = 0
    checks: tuple[str, ...] = KINDS  # the kinds of fault that were looked for in every launch
    faults: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    hints: list[Fault] = field(default_factory=list)  # shown only if something fails
    made_streams: bool = False
    handled: int = 0  # launches whose fault `isolate` or `trace` gave to the program

    def add(self, other: "Findings") -> None:
        self.launches += other.launches
        self.checks = tuple(kind for kind in self.checks if kind in other.checks)
        self.faults += other.faults
        self.warnings += other.warnings
        self.refusals += [text for text in other.refusals if not self._has_refusal(text)]
        self.hints += other.hints
        self.handled += other.handled
        self.made_streams |= other.made_streams

    def _has_refusal(self, text: str) -> bool:
        """One refusal may come twice: with its line as it is made, and bare as it ends the run."""
        return any(known.endswith(text) for known in self.refusals)

    def coverage(self) -> list[str]:
        """Sentences that say what was looked at, and what was not."""
        if self.launches:
            count = "1 launch was" if self.launches == 1 else f"{self.launches:,} launches were"
            checked = f"{count} checked on the emulator, for {', '.join(self.checks)}."
        else:
            checked = "No kernel was launched, so nothing was checked."
        sentences = [checked]
        if self.handled > 0:
            sentences.append(
                f"{self.handled:,} faulted inside isolate() or trace(), which told the program."
            )
        sentences.append("The libraries' own operations ran on the CPU, and were not checked.")
        if self.made_streams:
            sentences.append("All streams ran as one, so a missing wait between two was not seen.")
        return sentences


def explanation(hints: list[Fault]) -> str:
    """Later NaNs tend to come of the first, so only that one is shown."""
    return f"A kernel made a NaN, which may be why:\n{shortened(hints[0])}"


def shortened(finding: object) -> str:
    """A finding's text, with its paths relative to the working folder."""
    folder = os.getcwd()
    return str(finding) if folder == os.sep else str(finding).replace(folder + os.sep, "")


class Collector:
    """Owns the file that the run's processes append their findings to."""

    def __init__(self, options: CheckOptions) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="gpulib-", buffering=0)  # noqa: SIM115
        self._options = options

    def environment(self) -> dict[str, str]:
        """The variables that make a new Python process take part."""
        settings = {
            "file": self._file.name,
            "nan": self._options.nan,
            "allow": sorted(self._options.allow),
        }
        joining = startup.environment("gpulib.adapters.running.reporter:join_from_startup")
        return joining | {SETTINGS: json.dumps(settings), "GPULIB_BACKEND": "cpu"}

    def take(self) -> Findings:
        """All that has been found since the last call."""
        findings = Findings()
        while True:
            position = self._file.tell()
            try:
                findings.add(pickle.load(self._file))
            except (EOFError, pickle.UnpicklingError):  # the end, or a record that is under way
                self._file.seek(position)
                return findings

    def close(self) -> None:
        self._file.close()
