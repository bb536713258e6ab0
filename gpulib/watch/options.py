"""What is asked of a run."""

from dataclasses import dataclass, field

from gpulib.faults import CheckOptions
from gpulib.watch.launches import Probe
from gpulib.watch.program import UserProgram


@dataclass(frozen=True)
class RunOptions:
    program: UserProgram
    backend: str
    timeout: float | None = None
    checks: CheckOptions = field(default_factory=CheckOptions)
    probes: tuple[Probe, ...] = ()
    preload: tuple[str, ...] = ()  # modules to import once, for all runs
    environment: dict[str, str] = field(default_factory=dict)  # variables to change
    echo: bool = False  # show its output, and let it read standard input
    keeps_stderr: bool = True  # for a crash's last words. It is then a pipe, and no terminal
    scratch: str | None = None  # the folder that holds it, if it is a copy. That stops at a fault
    confined: bool = False  # the copy can change nothing outside that folder

    # These matter only on a GPU.
    guard: str | None = None
    blocking: bool = False  # wait for each launch and copy, which leaves one suspect
    marks: bool = True  # without them or `blocking` there is no suspect, but no stream is held up
    records: bool = False  # without waiting, keep what a fault's launch can be replayed from
    cupti: bool = True  # without it no launch is seen, but the driver can write a core dump
