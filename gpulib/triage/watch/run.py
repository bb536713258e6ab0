"""What triage asks of one run of a program, and what comes back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpulib.faults import CheckOptions, Fault, GpulibError
from gpulib.runtime.lines import Site
from gpulib.triage.program import Program
from gpulib.triage.watch.cupti import demangle
from gpulib.triage.watch.probe import Probe


class LaunchRecord(NamedTuple):
    """A launch. Launches are numbered from 1. A whole graph's `symbol` is None."""

    number: int
    symbol: bytes | None
    site: Site | None

    @property
    def kernel(self) -> str:
        return demangle(self.symbol.decode()) if self.symbol else "a CUDA graph"

    @property
    def origin(self) -> tuple[bytes | None, Site | None]:
        """What the launches of one kernel from one line have in common."""
        return self.symbol, self.site


@dataclass(frozen=True)
class RunOptions:
    program: Program
    backend: str
    timeout: float | None
    guard: str | None = None
    blocking: bool = False  # wait for each launch, which leaves one suspect
    checks: CheckOptions = CheckOptions()
    probes: tuple[Probe, ...] = ()
    preload: tuple[str, ...] = ()
    capture: tuple[LaunchRecord, ...] | None = None  # the suspects; () stands for any launch
    note_files: bool = False
    note_lines: bool = False
    note_values: bool = False
    scratch: bool = False  # the program is a copy, in a folder of its own
    echo: bool = False


@dataclass
class Run:
    fault: Fault | None = None
    suspects: tuple[LaunchRecord, ...] = ()
    snapshot: Any = None
    problem: GpulibError | None = None  # why this machine cannot run the program
    ended: bool = True  # False if the process left without a word
    launches: int = 0
    probes: tuple[Probe, ...] = ()
    survived: tuple[str, ...] = ()  # the kinds of fault in its isolated calls
    libraries: tuple[str, ...] = ()
    modules: set[str] = field(default_factory=set)  # the files of the user's own
    environment: dict[str, str] = field(default_factory=dict)  # as the program left it
    files: set[str] = field(default_factory=set)
    lines: set[Site] = field(default_factory=set)
    values: dict[Any, str] = field(default_factory=dict)
    stack: set[Site] = field(default_factory=set)  # the calls under way at the fault
    seconds: float = 0.0
