"""Leads: what was seen that may bear on a failure, and is not proof."""

import shlex
from dataclasses import replace

from gpulib.faults import Fault, short_name
from gpulib.triage import words
from gpulib.triage.causes import precision, streams
from gpulib.triage.causes.experiments import follows_nan, fullest
from gpulib.triage.finding import Finding
from gpulib.triage.probes.orders import OrderMatters
from gpulib.triage.probes.streams import Escaped
from gpulib.triage.probes.tally import KernelUse, uses_in
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Rejected, Run
from gpulib.watch.first_nan import NanTrail

_LISTED = 4  # of each sort


def add(runs: Runs, finding: Finding) -> None:
    run, fault = fullest(runs), finding.fault
    rejected = [each.fault for each in runs.first.all(Rejected)]
    for refusal in reversed(rejected):
        if fault and fault.kind == "exception" and refusal.python_line == fault.python_line:
            message = f"{fault.message}\n{refusal.message}"
            fault = finding.fault = replace(fault, kernel=refusal.kernel, message=message)
            break
    told = fault and (fault.kind, fault.cuda_line)
    shown = [each for each in warnings(runs) if (each.kind, each.cuda_line) != told]
    finding.leads += [f"warning: {warning!r}" for warning in shown[:_LISTED]]
    if fault and finding.is_settled:
        finding.leads += orders(runs, fault) if fault.kind == "nondeterminism" else []
        return
    finding.leads += orders(runs, fault) + precision.leads(runs)
    finding.leads += [f"At {each.python_line}, {each.message}" for each in rejected[:_LISTED]]
    finding.leads += _escapes(run) + streams.leads(runs)
    if (follows_nan(runs) or (fault and not runs.on_gpu)) and not finding.may_be_harmless:
        finding.leads += _nans(run, "nan" in runs.plain.checks.allow)
    if fault and fault.kind == "crash" and runs.plain.program.is_cuda and "SEGV" in fault.message:
        finding.leads.append("The host crashes so if it reads through a pointer from `cudaMalloc`.")
    uses = [use for use in uses_in(run) if use.is_users]
    if uses and fault:
        finding.leads += [lead for use in uses for lead in _oddities(use)][-_LISTED:]
        last = (
            f"`{short_name(use.name)}`, {words.count(use.count, 'time', 'times')}, "
            f"from {words.at(use.site)}"
            for use in uses[-_LISTED:]
        )
        finding.leads.append(
            f"Your kernels that ran last, the latest at the end: {'; '.join(last)}."
        )
    if not fault:
        finding.leads += _advice(runs)


def warnings(runs: Runs) -> list[Fault]:
    """The rules that were broken and stopped nothing. A NaN is the NaN search's to tell."""
    guarded = runs.copies.get("guarded")
    found = [*runs.first.warnings, *(guarded.warnings if guarded else ()), *runs.replays.warnings]
    return [warning for warning in found if warning.kind not in ("nan", "unchecked")]


def orders(runs: Runs, told: Fault | None) -> list[str]:
    faults = (each.fault for each in runs.first.all(OrderMatters))
    found = {each.cuda_line: each for each in faults if each.cuda_line}
    return [
        f"The result of `{short_name(each.kernel or '')}` changes with the order of its threads, "
        f"through the atomic at {line}."
        for line, each in found.items()
        if not (told and told.cuda_line == line)
    ][:_LISTED]


def _escapes(run: Run) -> list[str]:
    latest = {each.record.origin: each for each in run.all(Escaped)}
    return [
        f"`{short_name(escape.record.kernel)}`, launched at {words.at(escape.record.site)}, "
        f"escaped the graph whose capture began at {words.at(escape.capture_site)}. It went to "
        "another stream, so it ran once, there and then, and no replay of the graph runs it. "
        "Launch it on the capturing stream."
        for escape in list(latest.values())[-_LISTED:]
    ]


def _nans(run: Run, is_allowed: bool) -> list[str]:
    found = []
    for trail in run.latest(NanTrail).values():
        if made := trail.fault:
            fate = (
                " A later step masked it." if trail.is_masked else " It was allowed." * is_allowed
            )
            kernel = short_name(made.kernel or "")
            found.append(f"`{kernel}` made a NaN, at {made.python_line}.{fate}")
        elif (step := trail.came_in_at) and not trail.is_masked:
            found.append(
                f"`{short_name(step.kernel or '')}` was given a NaN, at {step.python_line}. No "
                "step that triage could look into made it."
            )
    return list(dict.fromkeys(found))


def _oddities(use: KernelUse) -> list[str]:
    kernel = f"`{short_name(use.name)}` from {words.at(use.site)}"
    found = [
        f"For {kernel}, `{name}` was not contiguous ({layout})."
        for name, layout in use.not_contiguous.items()
    ]
    if use.autotuner and not use.autotuner.resets:
        found.append(
            f"Triton's autotuner, at {words.at(use.autotuner.site)}, launched {kernel} "
            f"{words.count(use.autotuned, 'time', 'times')} on the same arguments. It has no "
            "`reset_to_zero` or `restore_value`, so what the kernel adds to or changes in place is "
            "changed each time."
        )
    return found


def _advice(runs: Runs) -> list[str]:
    """For a program that did not fail."""
    found, name = [], runs.plain.program.path.name
    if not runs.first.launches and (name.startswith("test_") or name.endswith("_test.py")):
        found.append(f"To run the tests in it: gpulib triage -m pytest -- {shlex.quote(name)}")
    for fault in runs.first.child_failures[:1]:
        found.append(
            f"A child process raised {words.first_line(fault)}, at {fault.python_line}, and the "
            "program went on. To triage that, have the program fail when its child does."
        )
    return found
