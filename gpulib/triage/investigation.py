"""The runs that find a program's fault and settle who caused it.

The first run is a plain one. If a kernel faults, a second run waits for each launch, which leaves
one suspect. If the program only raises an exception, or ends well, `looking.py` looks closer.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpulib.faults import ALLOWABLE, CheckOptions, Fault
from gpulib.runtime.lines import locate
from gpulib.triage import notes
from gpulib.triage.budget import Budget
from gpulib.triage.dump_run import add_line_from_dump
from gpulib.triage.finding import Finding, Say
from gpulib.triage.looking import Look
from gpulib.triage.program import UserProgram
from gpulib.triage.reruns import Reruns
from gpulib.triage.watch.leftovers import FirstReads
from gpulib.triage.watch.replay import Replays, replay_samples
from gpulib.triage.watch.run import IsolatedFault, Run, RunOptions, is_kernels
from gpulib.triage.watch.sampling import Sample, Sampler, save
from gpulib.triage.watch.snapshot import Capturer, evidence_probes
from gpulib.triage.watch.tally import Tally

# PyTorch's and CuPy's own kernels. No line of theirs would tell the user anything.
_WITHOUT_LINES = ("at::", "cupy_")


class Investigation:
    """`finding` is the best so far, so that an interrupt loses nothing."""

    def __init__(self, options: RunOptions, guard: str, budget: float, say: Say) -> None:
        self.finding: Finding | None = None
        self.budget = Budget(budget)
        self._options, self._guard, self._say = options, guard, say
        self._reruns: Reruns
        self._samples: Path

    def run(self, on_progress: Callable[[], None]) -> Finding:
        self._say(f"running it on the {self._options.backend} back end")
        with (
            Reruns(self._options, self.budget, self._say) as self._reruns,
            tempfile.TemporaryDirectory(prefix="gpulib-") as samples,
        ):
            self._samples = Path(samples)
            probes = (Tally(),) if self._options.backend == "cpu" else ()
            first = self._reruns.first(keep_arguments=True, probes=(FirstReads(), *probes))
            first_reads = first.probes_of(FirstReads)
            finding = Finding(self._reruns.plain, first, _fault_of(first))
            if finding.fault:  # "no fault" is no result until it has been looked into
                self.finding = finding
                on_progress()
            self._investigate(finding)
            if not finding.run.probes_of(FirstReads):  # a copy must start as the first run did
                finding.run.probes += tuple(first_reads)
            finding.fault = finding.fault and _without_launcher(
                finding.fault, self._options.program
            )
            self.finding = finding
            finding.notes += notes.on_input(self._reruns.input)
            finding.notes += notes.on_what_was_not_seen(finding)
            home = f"{finding.options.program.path.parent}/"
            finding.notes[:] = [note.replace(f" {home}", " ") for note in finding.notes]
            self._reruns.restore()
        return finding

    def _investigate(self, finding: Finding) -> None:
        if self._follow_isolated(finding):
            return
        if not finding.fault and not finding.run.ended and finding.options.backend == "cuda":
            self._say("it did not wait for its kernels; running it again, a launch at a time")
            finding.run = self._reruns.again(replace(finding.options, blocking=True))
            finding.fault = _fault_of(finding.run)
        fault = finding.fault
        look = Look(finding, self._reruns, self._samples)
        if fault is None or (fault.kind == "exception" and not fault.kernel):
            look.run(self._guard)
        elif not (_may_be_a_bad_call(finding) and look.at_arguments()):
            self._settle(finding)
            if _may_follow_another_fault(finding):
                look = Look(finding, self._reruns, self._samples)
                look.behind_assertion(self._guard)
        if look.found_gpu_fault:
            self._settle(finding)
        elif look.passed_with_streams:
            self._try_without_marks(finding)

    def _try_without_marks(self, finding: Finding) -> None:
        """A launch mark holds up the streams that share its queue, which can hide a race."""
        self._say("it uses streams; running it again as it is, without marking its launches")
        run = self._reruns.without_marks()
        if run.fault:
            finding.options, finding.run, finding.fault = self._reruns.plain, run, _fault_of(run)
            finding.notes = [notes.SHOWS_UNMARKED]
            self.finding = finding
            self._investigate(finding)

    def _follow_isolated(self, finding: Finding) -> bool:
        """Look into a fault that the program met in isolation. Says if that is the verdict."""
        failure, program = finding.fault, finding.options.program
        if not finding.run.isolated or is_kernels(failure):
            return False
        met = finding.run.isolated[-1 if failure else 0]
        cell = met.site[0] if met.site else ""
        if cell in program.isolated_cells and met.fault.kind != "timeout":
            if self._run_without_isolation(finding, cell, met):
                return False
        elif cell not in program.isolated_cells and not (failure and is_kernels(met.fault)):
            return False
        finding.fault, finding.symptom = met.fault, failure
        finding.notes += notes.on_isolated(met, failure)
        return True

    def _run_without_isolation(self, finding: Finding, cell: str, met: IsolatedFault) -> bool:
        """Make the notebook up to `cell`, without that one's `%%isolate`, the program to triage."""
        self._say(f"{met.fault.kind} under %%isolate in {cell}; running that cell without it")
        program, checks = finding.options.program, finding.options.checks
        earlier = list(program.cells)[: list(program.cells).index(cell)]
        cells = {name: program.cells[name] for name in earlier}
        cells[cell] = program.isolated_cells[cell]
        options = replace(
            finding.options,
            program=replace(program, cells=cells),
            checks=replace(checks, nan=checks.nan or met.fault.kind == "nan"),
        )
        run = self._reruns.again(options, probes=(Tally(),) if options.backend == "cpu" else ())
        if run.problem:
            raise run.problem
        if not run.fault or run.fault.kind != met.fault.kind:
            return False
        finding.notes += notes.on_isolated(met, finding.fault)
        finding.options, finding.run, finding.fault = options, run, _fault_of(run)
        return True

    def _settle(self, finding: Finding) -> None:
        """Run again, waiting for each launch: that leaves one suspect, and captures it."""
        first, fault = finding.run, finding.fault
        if fault is None or (fault.kind == "timeout" and not first.suspects):
            return
        self._say(f"{fault.kind}; running it again, a launch at a time")
        options = replace(finding.options, blocking=True)
        again = self._capture(options, first)
        if options.backend == "cuda" and len(first.suspects) != 1 and len(again.suspects) == 1:
            again = self._capture(options, again)  # now that it is known which launch to capture
        second = _fault_of(again)
        is_unsettled = not fault.kernel and (first.suspects or fault.code or fault.kind == "crash")
        if second and second.kernel and is_unsettled:
            finding.fault = replace(second, surfaced_at=fault.surfaced_at)
        elif not second or _identity(second) != _identity(fault):
            finding.notes.append(notes.on_another_outcome(second, self._reruns.input))
            finding.run = replace(first, probes=again.probes)
            if first.kept_launch:
                kept = save(self._samples, first.kept_launch, first.suspects[0])
                self._add_line(finding, [kept], is_repeatable=False)
            return
        else:
            finding.fault = replace(fault, python_stack=second.python_stack)
        finding.options = options
        finding.run = replace(again, modules=again.modules | first.modules)
        self._add_line(finding, _samples(again), is_repeatable=True)

    def _capture(self, options: RunOptions, earlier: Run) -> Run:
        probes = evidence_probes(earlier.suspects)
        if options.backend == "cuda" and len(earlier.suspects) == 1:
            probes += (Sampler(self._samples, self.budget.share(), only=earlier.suspects[0]),)
        return self._reruns.again(options, probes=probes)

    def _add_line(self, finding: Finding, samples: list[Sample], is_repeatable: bool) -> None:
        """A GPU knows no line of a kernel, except an assertion's. A replay or a core dump does."""
        fault = finding.fault
        if finding.options.backend != "cuda" or not (fault and fault.code and fault.kernel):
            return
        replays = Replays()
        if samples:
            self._say(f"replaying `{samples[0].name}` on the emulator, for the line at fault")
            hard_faults = CheckOptions(allow=frozenset(ALLOWABLE))
            seconds = self.budget.share()
            replays = replay_samples(samples, hard_faults, seconds, finished_on_gpu=False)
            finding.run.warnings += tuple(replays.warnings)  # such as a race that made the address
        if replays.fault and replays.fault.kind == fault.kind:
            finding.fault = replace(replays.fault, code=fault.code, surfaced_at=fault.surfaced_at)
        elif not fault.cuda_line:
            may_dump = is_repeatable and not fault.kernel.startswith(_WITHOUT_LINES)
            if not (may_dump and add_line_from_dump(finding, self._say)) and samples:
                finding.notes.append(notes.on_missing_line(replays, samples[0]))


def _may_be_a_bad_call(finding: Finding) -> bool:
    """With an argument too few, the driver refuses a launch, or the process crashes in it."""
    fault = finding.fault
    is_hosts = fault is not None and fault.kind in ("crash", "exception") and not fault.code
    return is_hosts and finding.options.backend == "cuda"


def _may_follow_another_fault(finding: Finding) -> bool:
    """A GPU runs past most overruns and races. An assertion then fails on what they made."""
    is_assertion = finding.fault is not None and finding.fault.kind == "device_assert"
    has_own_kernels = any(each.saw_users_kernel for each in finding.run.probes_of(Capturer))
    return is_assertion and has_own_kernels and finding.options.backend == "cuda"


def _without_launcher(fault: Fault, program: UserProgram) -> Fault:
    """The script that starts a module is triage's own, and no call of the user's."""
    stack = fault.python_stack
    if program.module and stack and len(stack) > 1 and stack[0].file == str(program.path):
        return replace(fault, python_stack=stack[1:])
    return fault


def _samples(run: Run) -> list[Sample]:
    """The capture of the launch that faulted, if there is one."""
    taken = [sample for sampler in run.probes_of(Sampler)[:1] for sample in sampler.samples]
    return [sample for sample in taken if sample.record in run.suspects]


def _identity(fault: Fault) -> tuple[object, ...]:
    return fault.kind, fault.kernel, fault.python_line


def _fault_of(run: Run) -> Fault | None:
    """The run's fault. If it has no known cause, its message names the candidates."""
    fault = run.fault
    if fault and fault.kind == "exception" and run.refused:
        refused = run.refused[-1]
        if refused.python_line == fault.python_line:
            return replace(
                fault, kernel=refused.kernel, message=f"{fault.message}\n{refused.message}"
            )
    if not fault or fault.kernel or not run.suspects:
        return fault
    lines = [f"suspect: `{each.kernel}`, at {locate(each.site)}" for each in run.suspects[:8]]
    return replace(fault, message="\n".join([fault.message, "The cause is not settled.", *lines]))
