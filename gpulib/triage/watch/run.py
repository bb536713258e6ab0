"""What triage asks of one run of a program, and what comes back."""

import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from gpulib.faults import CheckOptions, Fault, GpulibError, Line
from gpulib.isolation.coredump.dump import kernel_name
from gpulib.runtime.lines import Site, stack_of, user_calls
from gpulib.triage.program import UserProgram
from gpulib.triage.watch.probe import Probe

SomeProbe = TypeVar("SomeProbe", bound=Probe)


class LaunchRecord(NamedTuple):
    """A launch. Each process numbers its own from 1. A whole graph's `symbol` is None."""

    number: int
    symbol: bytes | None
    site: Site | None

    @property
    def kernel(self) -> str:
        return kernel_name(self.symbol.decode()) if self.symbol else "a CUDA graph"

    @property
    def origin(self) -> tuple[bytes | None, Site | None]:
        """What the launches of one kernel from one line have in common."""
        return self.symbol, self.site


class IsolatedFault(NamedTuple):
    """A fault that the program met inside `isolate` or `%%isolate`, and where it called that."""

    fault: Fault
    site: Site | None


class Exit(NamedTuple):
    """How a run ended, as the program itself saw it: the exception, if any, and its line."""

    exception: str | None = None
    site: Site | None = None


@dataclass(frozen=True)
class RunOptions:
    program: UserProgram
    backend: str
    timeout: float | None
    guard: str | None = None
    blocking: bool = False  # wait for each launch and copy, which leaves one suspect
    marks: bool = True  # without them or `blocking` there is no suspect, but no stream is held up
    cupti: bool = True  # without it no launch is seen, but the driver can write a core dump
    keep_arguments: bool = False  # without waiting, keep what a fault's launch can be replayed from
    checks: CheckOptions = field(default_factory=CheckOptions)
    probes: tuple[Probe, ...] = ()  # each process gets a copy
    probe_until: LaunchRecord | None = None  # probes see this launch begin, as if it then faulted
    preload: tuple[str, ...] = ()
    scratch: bool = False  # the program is a copy in a folder of its own, and stops at a fault
    confined: bool = False  # that copy can change nothing outside its folder
    echo: bool = False  # show its output, and let it read this process's standard input


@dataclass
class Run:
    """What one process reports. The runner merges those of a program's processes into one."""

    fault: Fault | None = None
    may_be_numeric: bool = True  # False for an exception such as OSError, which no NaN explains
    suspects: tuple[LaunchRecord, ...] = ()
    kept_launch: Any = None  # a CapturedLaunch of the one suspect, from `keep_arguments`
    problem: GpulibError | None = None  # why this machine cannot run the program
    ended: bool = True  # False if a process with launches left, or lives on, without a word
    exit: Exit | None = None  # None if the main process was killed
    launches: int = 0
    processes: int = 0  # that made those launches
    has_side_streams: bool = False  # a `blocking` run saw work off the default stream
    checks: tuple[str, ...] = ()  # the kinds of fault that the emulator looked for in all of them
    warnings: tuple[Fault, ...] = ()
    refused: tuple[Fault, ...] = ()  # launches that the driver would not start, and why
    isolated: tuple[IsolatedFault, ...] = ()
    isolated_launches: int = 0
    child_failures: tuple[Fault, ...] = ()  # the exceptions that ended child processes
    commands: set[tuple[str, ...]] = field(default_factory=set)  # started, and not watched
    probes: tuple[Probe, ...] = ()  # the faulting process's first, then the main one's
    libraries: tuple[str, ...] = ()
    modules: set[str] = field(default_factory=set)  # the files of the user's own
    environment: dict[str, str] = field(default_factory=dict)  # as the program left it
    stack: set[Site] = field(default_factory=set)  # the calls under way at the fault
    seconds: float = 0.0

    def probes_of(self, kind: type[SomeProbe]) -> list[SomeProbe]:
        return [probe for probe in self.probes if isinstance(probe, kind)]


def users_stack() -> tuple[Line, ...] | None:
    """The lines of this thread's calls under way."""
    return stack_of(user_calls(sys._getframe()))


def is_kernels(fault: Fault | None) -> bool:
    """Whether a kernel had this fault, and not the Python around it."""
    return fault is not None and fault.kind != "exception" and bool(fault.kernel or fault.code)
