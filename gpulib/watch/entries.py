"""The entries that every run writes, and `Run`, which reads from them how it went."""

from dataclasses import dataclass, replace
from functools import cached_property

from gpulib.capture.replay import Sample
from gpulib.faults import KINDS, BackendError, EmulatorRefusal, Fault, GpulibError, Line
from gpulib.isolation.postmortem import with_assertion
from gpulib.runtime.lines import Site
from gpulib.watch.journal import Entry, Journal
from gpulib.watch.launches import LaunchRecord


@dataclass(frozen=True)
class Joined(Entry):
    """A process has started. `arguments` is its command line, after the interpreter."""

    is_main: bool
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class Began(Entry):
    """A launch. Unless each is waited for, only the 1st, 2nd, 4th, 8th and so on are written."""

    number: int


@dataclass(frozen=True)
class Finished(Entry):
    """The process's launches up to this one have ended, or one of them has faulted."""

    number: int


@dataclass(frozen=True)
class Interrupted(Entry):
    """Ctrl-C has ended a launch on the emulator. It does not count as checked."""

    kernel: str


@dataclass(frozen=True)
class Checking(Entry):
    """The kinds of fault that the emulator has looked for in all of the process's launches."""

    kinds: tuple[str, ...]


@dataclass(frozen=True)
class LeftOut(Entry):
    """So many more of an autotuner's configurations were not run, as `autotune` asked."""

    configs: int


@dataclass(frozen=True)
class UsedStreams(Entry):
    """Some work went to another stream than the default one."""


@dataclass(frozen=True)
class Faulted(Entry):
    """A kernel's fault, or a timeout."""

    fault: Fault
    suspects: tuple[LaunchRecord, ...]  # the launches that were under way
    stack: tuple[Site, ...]  # the calls that were


@dataclass(frozen=True)
class Noticed(Entry):
    """The line at which the process's fault has reached the program."""

    line: Line


@dataclass(frozen=True)
class Raised(Entry):
    """An exception has ended the process, or one of its tests."""

    fault: Fault
    stack: tuple[Site, ...]
    classes: tuple[str, ...]  # its own, and those that it derives from


@dataclass(frozen=True)
class Warned(Entry):
    fault: Fault


@dataclass(frozen=True)
class Unserved(Entry):
    """The emulator has refused something. The program may have caught that, and gone on."""

    message: str


@dataclass(frozen=True)
class Rejected(Entry):
    """A GPU's driver would not start a launch. The fault says why."""

    fault: Fault


@dataclass(frozen=True)
class Isolated(Entry):
    """A call of `isolate` or `trace`, which gave its fault, if any, to the program."""

    launches: int
    fault: Fault | None
    site: Site | None


@dataclass(frozen=True)
class Captured(Entry):
    record: LaunchRecord
    sample: Sample
    is_written_out: bool = False  # the user wrote its kernel as CUDA or PTX
    is_traced: bool = False  # its regions tell which launch wrote each word


@dataclass(frozen=True)
class Ended(Entry):
    """The process has come to its end. The libraries are those that are slow to import."""

    is_failure: bool
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Exited(Entry):
    """The runner's last word. `fault` tells of a status other than 0, or of a timeout."""

    status: int
    fault: Fault | None
    seconds: float
    stderr: str  # its end
    left_running: tuple[str, ...]  # the names of the processes that outlive the run


class Run(Journal):
    """A journal, and what follows from it."""

    @property
    def exit(self) -> Exited:
        return self.all(Exited)[-1]

    @cached_property
    def culprit(self) -> Faulted | Raised | None:
        """A kernel's fault, in any process, comes first: an exception is most likely its echo."""
        main = self.main
        for faulted in self.all(Faulted):
            if is_kernel_fault(faulted.fault) or faulted.pid == main:
                return faulted
        raised = [each for each in self.all(Raised) if not _is_problem(each)]
        own = [each for each in raised if each.pid == main]
        ended = self.latest(Ended).get(main)
        if ended and not ended.is_failure:  # a test may have passed when it was tried again
            return None
        # The parent most likely passes on what its child raised.
        return next(iter([each for each in raised if each.pid != main] + own)) if own else None

    @cached_property
    def fault(self) -> Fault | None:
        culprit, exited = self.culprit, self.exit
        if culprit is None:
            return None if self.problem else exited.fault
        fault = culprit.fault
        if not fault.surfaced_at and (noticed := self.latest(Noticed).get(culprit.pid)):
            fault = replace(fault, surfaced_at=noticed.line)
        if fault.kind == "device_assert" and not fault.cuda_line:
            return with_assertion(fault, exited.stderr)
        return fault

    @property
    def suspects(self) -> tuple[LaunchRecord, ...]:
        return self.culprit.suspects if isinstance(self.culprit, Faulted) else ()

    @property
    def stack(self) -> set[Site]:
        """The calls under way at the fault: in its process, and in the main one."""
        in_main = [each for each in self.all(Raised) if each.pid == self.main][:1]
        return {site for each in (self.culprit, *in_main) if each for site in each.stack}

    @property
    def problem(self) -> GpulibError | None:
        """Why this machine cannot run the program."""
        for raised in filter(_is_problem, self.all(Raised)):
            kind = EmulatorRefusal if "EmulatorRefusal" in raised.classes else BackendError
            return kind(raised.fault.message.partition(": ")[2])
        return None

    @property
    def child_failures(self) -> list[Fault]:
        return [each.fault for each in self.all(Raised) if each.pid != self.main]

    @property
    def launches(self) -> int:
        return sum(self._launches_by_process.values())

    @property
    def processes(self) -> int:
        """How many made those launches."""
        return len(self._launches_by_process)

    @property
    def checks(self) -> tuple[str, ...]:
        """The kinds of fault that the emulator looked for in every launch."""
        each = [set(checking.kinds) for checking in self.all(Checking)]
        return tuple(kind for kind in KINDS if each and all(kind in kinds for kinds in each))

    @property
    def configs_left_out(self) -> int:
        return sum(each.configs for each in self.all(LeftOut))

    @property
    def warnings(self) -> list[Fault]:
        return [warned.fault for warned in self.all(Warned)]

    @property
    def refusals(self) -> list[str]:
        """One may come twice: with its line as it is made, and bare as it ends a process."""
        found: list[str] = []
        for unserved in self.all(Unserved):
            if not any(known.endswith(unserved.message) for known in found):
                found.append(unserved.message)
        return found

    @property
    def libraries(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.all(Ended) for name in each.libraries))

    @property
    def gaps(self) -> list[str]:
        """What the journal cannot vouch for. A run with any is never clean."""
        if not self.is_whole:
            return ["part of the run, whose journal could not be written to the temporary folder"]
        # A timeout names the kernel itself.
        has_timed_out = any(each.fault.kind == "timeout" for each in self.all(Faulted))
        interrupted = [] if has_timed_out else sorted({one.kernel for one in self.all(Interrupted)})
        found = [f"the rest of a launch of `{name}`, which was interrupted" for name in interrupted]
        finished = self.latest(Finished)
        is_under_way = any(
            pid not in finished or finished[pid].number < began.number
            for pid, began in self.latest(Began).items()
        )
        left_running = [name for each in self.all(Exited) for name in each.left_running]
        if left_running:
            names = ", ".join(f"`{name}`" for name in left_running)
            found.append(f"what the program has left running: {names}")
        elif is_under_way:
            found.append("the last launches of a process that did not wait for them")
        elif self.all(Exited) and self.main not in self.latest(Ended) and not self.fault:
            found.append("the end of the program, which left without a word")
        return found

    @cached_property
    def main(self) -> int:
        """The pid of the program's first process."""
        return next((each.pid for each in self.all(Joined) if each.is_main), 0)

    @cached_property
    def _launches_by_process(self) -> dict[int, int]:
        latest: list[Began | Finished] = [
            *self.latest(Began).values(),
            *self.latest(Finished).values(),
        ]
        return {each.pid: each.number for each in sorted(latest, key=lambda each: each.number)}


def is_kernel_fault(fault: Fault | None) -> bool:
    """Whether a kernel had this fault, and not the Python around it."""
    return fault is not None and fault.kind != "exception" and bool(fault.kernel or fault.code)


def _is_problem(raised: Raised) -> bool:
    return "EmulatorRefusal" in raised.classes or "BackendError" in raised.classes
