"""The copies and the replays that several causes share."""

from collections import Counter
from dataclasses import replace

from gpulib.capture.replay import Replays, replay_samples
from gpulib.capture.stored import LIMIT
from gpulib.faults import CheckOptions, Fault, short_name
from gpulib.triage import words
from gpulib.triage.finding import Finding
from gpulib.triage.probes.arguments import ArgumentCheck
from gpulib.triage.probes.capturing import Capturing, NotCaptured
from gpulib.triage.probes.files import Files
from gpulib.triage.probes.streams import Escapes
from gpulib.triage.probes.tally import Tally, uses_in
from gpulib.triage.probes.unwritten import UnwrittenCopies
from gpulib.triage.runs import Runs
from gpulib.watch.emulator import with_nan_as_warning
from gpulib.watch.entries import Captured, Raised, Run, is_kernel_fault
from gpulib.watch.first_nan import NanSearch
from gpulib.watch.launches import LaunchRecord, Probe
from gpulib.watch.options import RunOptions

# The exceptions that a wrong number does not explain.
_NOT_NUMERIC = {"AttributeError", "ImportError", "KeyError", "MemoryError", "NameError"}
_NOT_NUMERIC |= {"OSError", "OutOfMemoryError", "TypeError"}


def may_hide_a_cause(fault: Fault | None) -> bool:
    """A GPU runs past most overruns and races. An `assert` may then fail on what they made."""
    return fault is None or fault.kind in ("exception", "device_assert")


def follows_nan(runs: Runs) -> bool:
    """A NaN counts if the user says so, or if the program fails in a way that it may explain."""
    checks = runs.plain.checks
    return checks.nan or (fails_on_numbers(runs.first) and "nan" not in checks.allow)


def fails_on_numbers(run: Run) -> bool:
    """Whether it ended in an exception that a wrong number may explain."""
    return isinstance(run.culprit, Raised) and _NOT_NUMERIC.isdisjoint(run.culprit.classes)


def instrumented(runs: Runs) -> Run | None:
    """The one copy that a typical triage on a GPU takes. It waits for each launch and copy."""
    first = runs.first
    has_hung_on_host = first.fault and first.fault.kind == "timeout" and not first.suspects
    if not runs.on_gpu or has_hung_on_host or not (first.fault or first.launches):
        return None
    if not may_hide_a_cause(first.fault):
        few = Files(), ArgumentCheck(), Tally(), Capturing(first.suspects, writers=True)
        return runs.copy("unguarded", "a launch at a time", blocking=True, probes=few)

    def searching() -> tuple[Probe, ...]:
        share = runs.budget.share()
        nan = [NanSearch("cuda", 2 * share, runs.plain.checks)] if follows_nan(runs) else []
        capturing = Capturing(first.suspects, share, writers=True)
        return Files(), ArgumentCheck(), Tally(), Escapes(), *nan, capturing

    purpose, probes = "with guarded memory, a launch at a time", (*searching(), UnwrittenCopies())
    guarded = runs.copy("guarded", purpose, blocking=True, guard=runs.guard, probes=probes)
    if not guarded or not guarded.fault or guarded.fault.code or ends_alike(first, guarded):
        return guarded
    purpose = "without the guard, since that one ended in another way"
    return runs.copy("unguarded", purpose, blocking=True, probes=searching())


def fullest(runs: Runs) -> Run:
    """The run that has seen the most."""
    return runs.copies.get("unguarded") or runs.copies.get("guarded") or runs.first


def ends_alike(first: Run, later: Run) -> bool:
    def ending(fault: Fault | None) -> object:
        return fault and (fault.kind, fault.kernel, fault.python_line)

    return ending(first.fault) == ending(later.fault) and not later.problem


def passes(run: Run | None) -> bool:
    """Whether an experiment's copy was watched to its end, and did not fail."""
    return run is not None and not (run.fault or run.problem or run.gaps)


def repeats(runs: Runs) -> bool:
    """An experiment's control: being a copy, or chance, must not be what changed the ending."""
    again = runs.copy("again", "as it is")
    return again is not None and ends_alike(runs.first, again)


def captures_of(
    runs: Runs, launch: LaunchRecord, options: RunOptions, traced: bool = False
) -> list[tuple[Run, Captured]]:
    """A launch's captures, the latest first, each with its run. If there is none, a copy is run.

    With `traced`, that is also done to learn which launches wrote what an editable kernel got.
    """

    def known() -> list[tuple[Run, Captured]]:
        found = [(run, c) for run in (runs.first, *runs.copies.values()) for c in run.all(Captured)]
        return [pair for pair in reversed(found) if pair[1].record.identity == launch.identity]

    run, have = fullest(runs), [captured for _, captured in known()]
    if have:
        is_needed = traced and have[0].is_written_out and not any(c.is_traced for c in have)
    else:
        names = {use.name for use in uses_in(run) if use.is_users and use.site == launch.site}
        is_in_graph = launch.number == 0
        is_needed = bool(names - {each.kernel for each in run.all(NotCaptured)}) and not is_in_graph
    if is_needed:
        runs.copy(
            f"capture-{launch.number}",
            f"to capture that launch of `{short_name(launch.kernel)}`",
            program=options.program,
            guard=options.guard,
            blocking=True,
            checks=with_nan_as_warning(options.checks),
            probes=(Files(), Capturing((launch,), writers=True)),
        )
    return known()


def replay(runs: Runs, captures: list[Captured], checks: CheckOptions) -> Replays:
    """Zeros in place of a large array could raise a false alarm, so such a launch is left out."""
    samples = [each.sample for each in captures if each.sample.launch.is_whole]
    if samples:
        runs.say(f"replaying {words.count(len(samples), 'launch', 'launches')} on the emulator")
    replays = replay_samples(samples, checks, runs.budget.share())
    for sample in (each.sample for each in captures if not each.sample.launch.is_whole):
        reason = f"its arrays hold more than a capture's {LIMIT >> 20} MiB"
        replays.skipped.setdefault(sample.code.name, reason)
    return replays


def by_urgency(captures: list[Captured]) -> list[Captured]:
    """Each line's first launch, then each line's second, and so on."""
    seen: Counter[object] = Counter()
    ranks = []
    for each in captures:
        ranks.append(seen[each.pid, each.record.origin])
        seen[each.pid, each.record.origin] += 1
    return [each for _, each in sorted(zip(ranks, captures, strict=True), key=lambda pair: pair[0])]


def behind_failure(runs: Runs, cause: Fault, options: RunOptions, *notes: str) -> Finding:
    """A finding whose fault came before the program's own failure, if it had one."""
    failure = runs.first.fault
    if failure is None:
        return Finding(options, cause, list(notes), is_silent=not cause.code)
    if is_kernel_fault(failure):
        kernel = f" in `{short_name(failure.kernel)}`" if failure.kernel else ""
        where = f", at {failure.cuda_line}" if failure.cuda_line else ""
        told = (
            "As it is, the program runs past this, and stops at what most likely follows from it: "
            f"a {failure.kind}{kernel}{where}: {words.first_line(failure)}"
        )
    else:
        where = f" at {failure.python_line}" if failure.python_line else ""
        told = f"The program itself fails{where}: {words.first_line(failure)}"
    cause = replace(cause, surfaced_at=failure.surfaced_at or failure.python_line)
    return Finding(options, cause, [told, *notes], symptom=failure, is_silent=not cause.code)
