"""The notes under a verdict: what ran, what was looked at, and what was not."""

import shlex
from math import prod

from gpulib.faults import Fault, short_name
from gpulib.runtime.lines import Site, locate
from gpulib.triage.capture import LIMIT
from gpulib.triage.finding import Finding
from gpulib.triage.watch.arguments import ArgumentCheck
from gpulib.triage.watch.first_nan import NanSearch
from gpulib.triage.watch.leftovers import reused_files
from gpulib.triage.watch.ordering import Escapes, StreamOrder, StreamWork
from gpulib.triage.watch.replay import Replays
from gpulib.triage.watch.run import IsolatedFault, Run
from gpulib.triage.watch.sampling import Sample, Sampler
from gpulib.triage.watch.stdin import InputRecorder
from gpulib.triage.watch.tally import KernelUse, Tally

_LISTED = 8  # kernels, warnings or commands

NO_RULE_BROKEN = (
    "No rule of the GPU was seen to be broken, and it fails in the same way when every launch and "
    "copy waits. So the cause is likely in the program's logic, or in what was not looked at."
)
SEE_WARNINGS = "The cause is most likely what a warning below names."
DEPENDS_ON_STREAMS = (
    "It passes when every launch and copy waits, and fails again when they do not. So the outcome "
    "depends on the order of streams: some work starts before the work that it needs has ended."
)
DEPENDS_ON_MEMORY = (
    "It passes when each array has new memory to itself, and fails with the usual memory even if "
    "every launch waits. So it depends on what an earlier array left in memory, or on where arrays "
    "lie: look for a read of an `empty` array, or for a pointer that outlives its array."
)
SHOWS_GUARDED = (
    "A plain run does not raise this fault. It showed with guarded memory, where each array lies "
    "against unmapped memory and holds junk until it is written."
)
SHOWS_WAITING = "A plain run does not raise this fault. It showed when every launch waited."
SHOWS_UNMARKED = (
    "It passed triage's first run, and failed in one without the marks that triage puts after each "
    "launch. Those can make one stream wait for another."
)
MAY_BE_HARMLESS = (
    "That failure does not speak of NaN, so it may have another cause. If this NaN is meant, run "
    "triage again with --allow nan."
)
TOO_LARGE = f"its arrays hold more than a capture's {LIMIT >> 20} MiB"


def count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def ordinal(number: int) -> str:
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{'th' if number % 100 in (11, 12, 13) else ending}"


def on_symptom(failure: Fault) -> str:
    if failure.kind == "device_assert":
        kernel = f" in `{short_name(failure.kernel)}`" if failure.kernel else ""
        where = f", at {failure.cuda_line}" if failure.cuda_line else ""
        return (
            "As it is, the program runs past this, and stops at what most likely follows from it: "
            f"a device_assert{kernel}{where}: {_first_line(failure)}"
        )
    where = f" at {failure.python_line}" if failure.python_line else ""
    return f"The program itself fails{where}: {_first_line(failure)}"


def on_symptom_alone(failure: Fault, cause: Fault) -> str:
    return (
        f"The reproducer stops where the program does, with `{_first_line(failure)}`. It does not "
        f"report the `{cause.kind}` that comes before, which only triage's closer look finds."
    )


def on_replayed_fault(sample: Sample) -> str:
    return (
        f"The GPU raises no error for this. The emulator found it in the {ordinal(sample.step)} "
        f"launch of `{short_name(sample.name)}` from {_at(sample.record.site)}, replayed with the "
        "data that it had on the GPU."
    )


def on_missing_line(replays: Replays, sample: Sample) -> str:
    blocks = f"{replays.blocks.get(sample, 0):,} of its {prod(sample.grid):,} blocks"
    reason = replays.skipped.get(sample.name, f"the emulator ran {blocks} without that fault")
    if replays.fault:
        reason = (
            f"the emulator stops earlier, with {replays.fault.kind} at {replays.fault.cuda_line}"
        )
    return f"The line within `{short_name(sample.name)}` is not known: {reason}."


def on_another_outcome(second: Fault | None, recorder: InputRecorder) -> str:
    if second and second.kind == "timeout":
        return "A second run, which waited for each launch, was too slow to end within --timeout."
    result = f"gave another fault ({second.kind})" if second else "was clean"
    if second and second.kind == "exception":
        result = f"raised {_first_line(second)}"
    if recorder.too_large:
        return f"A second run {result}, but it did not get the same standard input as the first."
    text = (
        f"A second run, which waited for each launch, {result}. So the outcome depends on timing, "
        "on chance, or on something that the first run changed."
    )
    if recorder.is_terminal:
        text += " If you typed input for it, pipe that in: only then can triage repeat it."
    return text


def on_input(recorder: InputRecorder) -> list[str]:
    if recorder.too_large:
        return [f"Its later runs got only the first {LIMIT >> 20} MiB of its standard input."]
    return []


def on_isolated(met: IsolatedFault, failure: Fault | None) -> list[str]:
    text = f"The fault happened in isolation, at {_at(met.site)}, and the program went on."
    return [text, on_symptom(failure)] if failure else [text]


def has_lead(run: Run) -> bool:
    """Whether a rule was broken that is only a warning, such as unwritten memory on the host."""
    return any(warning.kind != "unchecked" for warning in run.warnings)


def on_emulator_run(run: Run, failure: Fault | None, followed_nan: bool) -> list[str]:
    uses_library = bool({"cupy", "torch"} & set(run.libraries))
    if not (run.launches or uses_library):
        return []
    kinds = ", ".join(run.checks)
    found = [
        f"{_launches(run)} ran on the emulator" + (f", checked for {kinds}." if kinds else ".")
    ]
    if failure and has_lead(run):
        found.insert(0, SEE_WARNINGS)
    elif failure and run.launches:
        found.insert(
            0, "No rule of the GPU was broken, so the cause is likely in the program's logic."
        )
    missed = ["the order of streams, since the emulator runs one launch at a time"]
    if not followed_nan:
        missed.append("NaN (see --nan)")
    if uses_library:
        missed.append("the inside of CuPy's and PyTorch's own operations, which ran on the CPU")
    return [*found, f"Not looked at: {'; '.join(missed)}."]


def on_gpu_run(
    run: Run, guarded: Run, guard: str, failure: Fault | None, replays: Replays
) -> list[str]:
    """`run` is the one that was inspected. It is `guarded`, unless that could not finish."""
    if run is guarded:
        same = "It ended in the same way" if bool(run.fault) == bool(failure) else "It ran"
        found = [f"{_launches(run)} ran. {same} with unmapped memory at the {guard} of each array."]
    else:
        ending = _first_line(guarded.fault) if guarded.fault else ""
        found = [f"{_launches(run)} ran. A run with guarded memory did not finish: {ending}"]
    total = sum(use.count for use in _uses(run))
    if not total:
        return [*found, "None was of a kernel of your own, so none was replayed on the emulator."]
    if checked := sum(probe.checked for probe in run.probes_of(ArgumentCheck)):
        found.append(
            f"The arguments of {count(checked, 'RawKernel launch', 'RawKernel launches')} fit."
        )
    blocks = sum(prod(sample.grid) for sample in replays.blocks)
    found.append(
        f"Of {count(total, 'launch', 'launches')} of your own kernels, {len(replays.blocks):,} "
        f"ran again on the emulator without a fault, on {sum(replays.blocks.values()):,} of their "
        f"{blocks:,} blocks. The libraries' own kernels did not."
    )
    skipped = {name: why for each in run.probes_of(Sampler) for name, why in each.skipped.items()}
    for name, reason in (skipped | replays.skipped).items():
        found.append(f"`{short_name(name)}` was not replayed in full: {reason.removesuffix('.')}.")
    return found


def on_kernels(run: Run) -> list[str]:
    uses = sorted(_uses(run), key=lambda use: use.last_at)[-_LISTED:]
    if not uses:
        return []
    lines = ["Your kernels that ran last, the latest at the end:", *map(_use, uses)]
    own = sum(use.count for use in _uses(run))
    if unlisted := own - sum(use.count for use in uses):
        lines.append(f"- before those, {count(unlisted, 'more launch', 'more launches')} of yours")
    found = ["\n".join(lines)]
    if run.launches > own:
        others = count(run.launches - own, "other launch was", "other launches were")
        text = f"{others} of the libraries' own kernels, such as those that fill or copy an array"
        if len(run.probes_of(Tally)) > 1:  # a pool ends its workers with a signal
            text += ", or came too late in a child process to be listed"
        found.append(f"{text}.")
    return found


def on_nan(run: Run) -> list[str]:
    found = []
    origin = "It came from the host, or was filled in."
    if any(warning.kind == "uninitialized_read" for warning in run.warnings):
        origin = "It may be memory that nothing wrote."
    for probe in run.probes_of(NanSearch):
        if fault := probe.fault:
            fate = "A later step masked it." if probe.is_masked else "It was allowed."
            found.append(
                f"`{short_name(fault.kernel or '')}` made a NaN, at {fault.python_line}. {fate}"
            )
        elif (step := probe.came_in_at) and not probe.is_masked:
            found.append(
                f"No step made a NaN, but `{short_name(step.kernel or '')}` was given "
                f"one, at {step.python_line}. {origin}"
            )
        if probe.out_of_time:
            found.append(
                f"NaN was looked for only in the first {probe.steps:,} steps; see --budget."
            )
    return list(dict.fromkeys(found))


def on_escapes(run: Run) -> list[str]:
    return [
        f"`{short_name(escape.kernel)}`, launched at {_at(escape.site)}, escaped the graph whose "
        f"capture began at {_at(escape.capture_site)}. It went to another stream, so it ran once, "
        "there and then, and no replay of the graph runs it. Launch it on the capturing stream."
        for probe in run.probes_of(Escapes)
        for escape in probe.found.values()
    ]


def on_stream_suspects(run: Run) -> list[str]:
    lines = []
    for probe in run.probes_of(StreamOrder):
        for earlier, later in probe.pairs.values():
            lines.append(
                f"- {_step(earlier)} and {_step(later)} use the same memory on different streams, "
                "and nothing makes the second wait for the first"
            )
        for copy in probe.host_copies.values():
            lines.append(
                f"- {_step(copy)} uses pinned host memory, and its line does not wait for it"
            )
    if not lines:
        return []
    advice = (
        "Make the later stream, or the host, wait. If an array was freed in between, its memory "
        "was handed out again too early: keep the array, or in PyTorch call `record_stream` on it."
    )
    return ["\n".join(["The suspects:", *lines, advice])]


def on_what_was_not_seen(finding: Finding) -> list[str]:
    """The parts of a run that its verdict does not cover."""
    run, found = finding.run, []
    if finding.fault is None and not run.launches + run.isolated_launches:
        program = finding.options.program
        name = program.path.name
        if name.startswith("test_") or name.endswith("_test.py"):
            found.append(f"To run the tests in it: gpulib triage -m pytest -- {shlex.quote(name)}")
    told = finding.fault and (finding.fault.kind, finding.fault.cuda_line)
    found += _warnings([each for each in run.warnings if (each.kind, each.cuda_line) != told])
    if finding.fault and finding.fault.kernel:
        return found
    if reused := reused_files(finding.options.program, run):
        found.append(
            f"A later run read `{reused[0]}`, which the first one wrote. If it so skipped the work "
            "that made that file, the closer look missed that work, and any NaN in it. Have the "
            "program always do it, and run triage again."
        )
    found += [f"At {fault.python_line}, {fault.message}" for fault in run.refused]
    if commands := sorted({command[0] for command in run.commands if command}):
        names = ", ".join(f"`{name}`" for name in commands[:_LISTED])
        found.append(
            f"It started {names}, which triage did not watch: it follows only this Python."
        )
    if not run.ended and not finding.fault:
        found.append("One of its processes was not seen to its end.")
    if not finding.fault:
        for fault in run.child_failures[:1]:
            found.append(
                f"A child process raised {_first_line(fault)}, at {fault.python_line}, and the "
                "program went on. To triage that, have the program fail when its child does."
            )
        if run.isolated_launches:
            launches = count(run.isolated_launches, "launch", "launches")
            found.append(f"{launches} ran in isolation, with that call's own checks alone.")
        if kinds := " and ".join(sorted({met.fault.kind for met in run.isolated})):
            found.append(
                f"It did meet {kinds} in isolation, and survived. To triage that code, run it "
                "without `isolate`."
            )
    return found


def _warnings(warnings: list[Fault]) -> list[str]:
    return [f"warning: {warning!r}" for warning in warnings[:_LISTED]]


def _uses(run: Run) -> list[KernelUse]:
    return [use for tally in run.probes_of(Tally) for use in tally.uses.values()]


def _use(use: KernelUse) -> str:
    text = f"- `{short_name(use.name)}`, {count(use.count, 'time', 'times')}, from {_at(use.site)}"
    if use.autotuner:
        text += (
            f"; Triton's autotuner, at {_at(use.autotuner.site)}, made {use.autotuned:,} of them"
        )
        if not use.autotuner.resets:
            text += (
                ", on the same arguments. It has no `reset_to_zero` or `restore_value`, so what "
                "the kernel adds to or changes in place is changed each time"
            )
    for name, layout in use.not_contiguous.items():
        text += f"; `{name}` was not contiguous ({layout})"
    return text


def _launches(run: Run) -> str:
    text = count(run.launches, "launch", "launches")
    return f"{text} in {run.processes} processes" if run.processes > 1 else text


def _step(step: StreamWork) -> str:
    what = step.what if step.what in ("a copy", "a fill") else f"`{short_name(step.what)}`"
    return f"{what} at {_at(step.site)}"


def _at(site: Site | None) -> str:
    return str(locate(site) or "a line of a library")


def _first_line(fault: Fault) -> str:
    """NumPy's assertions begin with a line break, after the exception's name."""
    return fault.message.strip().replace(": \n", ": ", 1).partition("\n")[0]
