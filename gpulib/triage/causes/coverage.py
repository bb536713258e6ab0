"""What a triage looked at, and what it did not. "Clean" needs something to have been seen."""

from math import prod

from gpulib.capture.stored import LIMIT
from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import short_name
from gpulib.runtime.compilers.ptxas import UNCHECKED, find_ptxas
from gpulib.triage import words
from gpulib.triage.causes import experiments, leads
from gpulib.triage.finding import Finding
from gpulib.triage.probes.capturing import NotCaptured
from gpulib.triage.probes.files import Started
from gpulib.triage.probes.tally import uses_in
from gpulib.triage.runs import Runs
from gpulib.watch import confinement
from gpulib.watch.entries import Isolated, Joined, Run
from gpulib.watch.first_nan import NanTrail
from gpulib.watch.launches import LaunchRecord


def add(runs: Runs, finding: Finding) -> None:
    first, fault = runs.first, finding.fault
    if fault and finding.is_settled:
        if fault.code and not finding.symptom:
            finding.unseen += _of_copies(runs)
        return
    missed = _of_copies(runs) + _of_the_program(runs, has_failed=fault is not None)
    finding.unseen += missed
    launches = first.launches + sum(each.launches for each in first.all(Isolated))
    if first.launches or {"cupy", "torch"} & set(first.libraries):
        (_add_for_gpu if runs.on_gpu else _add_for_emulator)(runs, finding)
    if not launches:
        finding.verdict = "nothing was checked: it launched no kernel that triage could see"
    elif missed or first.child_failures:
        finding.verdict = "no fault found in the part that triage watched"
    elif leads.warnings(runs):
        finding.verdict = "no fault found, but see the warnings"
    else:
        finding.verdict = "clean: no fault found"


def _add_for_emulator(runs: Runs, finding: Finding) -> None:
    first, follows_nan = runs.first, experiments.follows_nan(runs)
    kinds = ", ".join(kind for kind in first.checks if follows_nan or kind != "nan")
    checked = f", checked for {kinds}" if kinds else ""
    finding.leads.append(f"{_launches(first)} ran on the emulator{checked}.")
    finding.leads.append(
        f"The limits were those of {chosen_gpu().title}. Streams were checked for missing waits."
    )
    if not find_ptxas():
        finding.unseen.append(UNCHECKED)
    if first.configs_left_out:
        finding.unseen.append(f"{first.configs_left_out:,} of the autotuners' configurations")
    if not follows_nan and not finding.fault:
        finding.unseen.append("NaN (see --nan)")
    if {"cupy", "torch"} & set(first.libraries):
        finding.unseen.append("the inside of CuPy's and PyTorch's own operations")


def _add_for_gpu(runs: Runs, finding: Finding) -> None:
    run, replays = experiments.fullest(runs), runs.replays
    told = f"{_launches(runs.first)} ran."
    guarded = runs.copies.get("guarded")
    if guarded and experiments.ends_alike(runs.first, guarded):
        told += (
            f" A copy ended in the same way with unmapped memory at the {runs.guard} of each array."
        )
    elif guarded and guarded.fault and experiments.ends_alike(runs.first, run):
        finding.unseen.append(
            f"guarded memory, which a copy failed with: {words.first_line(guarded.fault)}"
        )
    uses = uses_in(run)
    if own := sum(use.count for use in uses if use.is_users):
        blocks = sum(prod(sample.launch.grid) for sample in replays.blocks)
        told += (
            f" Of {words.count(own, 'launch', 'launches')} of your kernels, "
            f"{len(replays.blocks):,} had no fault when replayed as {chosen_gpu().title}, "
            f"on {sum(replays.blocks.values()):,} of their {blocks:,} blocks."
        )
    finding.leads.append(told)
    skipped = {each.kernel: each.reason for each in run.all(NotCaptured)} | replays.skipped
    for name, reason in skipped.items():
        finding.unseen.append(
            f"the inside of `{short_name(name)}`, since {reason.removesuffix('.')}"
        )
    # Nothing tells a library's kernel from that of the user's own extension.
    if others := [LaunchRecord(0, use.name, None).kernel for use in uses[::-1] if not use.is_users]:
        bare = (name.partition("<")[0].rpartition("::")[2] for name in others)
        finding.unseen.append(
            f"the inside of kernels whose source is not known: {words.names(bare)}"
        )


def _of_copies(runs: Runs) -> list[str]:
    """If a copy did not go as the first run did, the verdict rests on the first."""
    first = runs.first
    if runs.was_denied_a_copy:
        return [
            f"all that takes a second run, since this system lacks {confinement.gap()} to confine "
            "a copy (see --rerun-in-place)"
        ]
    copy = runs.copies.get("again") or runs.copies.get("waiting") or experiments.fullest(runs)
    # An autotuner launches as often as time allows, so a count alone says nothing.
    may_have_skipped = runs.files.used_up or runs.files.taken_over(copy) or runs.input.too_large
    is_shorter = copy.launches < first.launches and (may_have_skipped or not copy.launches)
    if copy is first or (experiments.ends_alike(first, copy) and not (is_shorter or copy.gaps)):
        return []
    if copy.fault and copy.fault.kernel and not (first.fault and first.fault.kernel):
        return []  # that has settled the cause
    failure = None if experiments.ends_alike(first, copy) else copy.fault
    if failure:
        went = f"failed in another way, at {failure.python_line}: {words.first_line(failure)}"
    elif first.fault and not copy.fault:
        went = "did not fail"
    else:
        went = f"was seen to make {copy.launches:,} of the {first.launches:,} launches"
    if runs.files.used_up:
        why = f"The first run changed {words.names(runs.files.used_up)}"
    elif runs.input.too_large:
        why = f"It got only the first {LIMIT >> 20} MiB of the standard input"
    elif failure:
        why = "If it must write outside its folder, see --rerun-in-place"
    else:
        why = "The outcome may depend on timing or on chance"
        why += ", or on what you typed" if runs.input.is_terminal else ""
    return [f"what only a second run shows, since a copy {went}. {why}"]


def _of_the_program(runs: Runs, has_failed: bool) -> list[str]:
    """The parts of the program that ran unwatched."""
    first, closer = runs.first, experiments.fullest(runs)
    # A copy that waits for each launch has seen those that the first run's processes left.
    is_made_up_for = closer is not first and first.is_whole and not first.exit.left_running
    found = [] if is_made_up_for else first.gaps
    found += [f"work that the emulator refused ({each})" for each in first.refusals]
    warnings = {
        each.message for run in (first, closer) for each in run.warnings if each.kind == "unchecked"
    }
    found += [f"part of a check ({message.removesuffix('.')})" for message in sorted(warnings)]
    watched = {each.arguments for each in first.all(Joined)}
    # A script with a `#!` line is itself the first argument of its interpreter.
    commands = [each.command for each in first.all(Started) if each.command]
    if unwatched := [each[0] for each in commands if watched.isdisjoint([each, each[1:]])]:
        found.append(
            f"{words.names(unwatched)}, which triage did not watch: it follows only this Python"
        )
    for trail in closer.latest(NanTrail).values():
        if trail.gave_up_after and experiments.follows_nan(runs):
            found.append(f"NaN after the first {trail.gave_up_after:,} steps (see --budget)")
    isolated = first.all(Isolated)
    if launches := sum(each.launches for each in isolated if runs.on_gpu):
        found.append(f"{words.count(launches, 'launch', 'launches')} in isolation")
    if kinds := sorted({each.fault.kind for each in isolated if each.fault and not has_failed}):
        found.append(
            f"the {' and '.join(kinds)} in isolation that it survived. To triage that code, run it "
            "without `isolate`"
        )
    return found


def _launches(run: Run) -> str:
    text = words.count(run.launches, "launch", "launches")
    return f"{text} in {run.processes} processes" if run.processes > 1 else text
