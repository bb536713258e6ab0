"""A comparison that fails because a kernel's line loses precision, on the emulator.

Nearly every kernel rounds. So a line is the verdict only by experiment: when it is exact, the
failure goes, or the difference that it reports all but vanishes. No wrong formula does that.
"""

import re
from dataclasses import replace

from gpulib.faults import Fault
from gpulib.triage import words
from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.probes.losses import Losses, Lost, Place
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Run

_MOST_LINES = 3  # that are tried
_SHRINKS = 100  # times, at least
_UNRELATED = 1000  # a difference that is so many times an ordinary error is not made of it
# In PyTorch's and in NumPy's words.
_DIFFERENCE = re.compile(r"absolute difference(?: among violations)?: (\d[\d.e+-]*)", re.IGNORECASE)


def find(runs: Runs) -> Finding | None:
    first = runs.first
    if runs.on_gpu or not (first.fault and first.launches and experiments.fails_on_numbers(first)):
        return None
    watched = _copy(runs, "shadowed", "with a wider shadow for each float", frozenset())
    if not (watched and experiments.ends_alike(first, watched)):
        return None
    suspects = _suspects(runs, watched)
    kernels = frozenset(place for lost in suspects for place in _kernels_of(lost))
    for lost in suspects:
        for exact in (frozenset([lost.place]), _kernels_of(lost)):
            if runs.budget.left <= 0:
                return None
            # A second run, since chance must not be what made the difference.
            if (cure := _cure(runs, watched, exact)) and _cure(runs, watched, exact, again=True):
                note = f"When {_subject(exact)} exact, {cure}."
                return experiments.behind_failure(runs, lost.fault, runs.plain, note)
            if not _cure(runs, watched, kernels):  # as for a wrong formula
                return None
    return None


def approximated(runs: Runs, emulated: Runs) -> Finding | None:
    """For a program that fails on a GPU, and passes on the emulator.

    There, every approximate function is exact. So that was the experiment, if hardware's error
    in one of them is large, and can be as large as the difference.
    """
    checks, probes = replace(emulated.plain.checks, precision=True), (Losses(frozenset(), True),)
    purpose = "with the error that hardware may make in approximate functions"
    watched = emulated.copy("bounded", purpose, checks=checks, probes=probes)
    difference = _difference(runs.first.fault) or 0
    for lost in _suspects(runs, watched) if watched and not watched.fault else ():
        if lost.is_bound and lost.excess > 1 and _SHRINKS * lost.difference > difference:
            note = "On the emulator, where this function is exact, the program passes."
            return experiments.behind_failure(runs, lost.fault, runs.plain, note)
    return None


def leads(runs: Runs) -> list[str]:
    """Where no experiment has made the loss a verdict, but `--precision` would report it."""
    watched = runs.copies.get("shadowed")
    return [
        f"The line at {lost.fault.cuda_line} loses precision, which was not seen to be the cause. "
        "Run triage with --precision for the values."
        for lost in (_suspects(runs, watched)[:1] if watched else ())
        if lost.excess > 1 and lost.fault.cuda_line
    ]


def _suspects(runs: Runs, watched: Run) -> list[Lost]:
    """The worst loss of each line, the worst first."""
    by_place = {lost.place: lost for lost in sorted(watched.all(Lost), key=lambda one: one.excess)}
    difference, suspects = _difference(watched.fault) or 0, []
    for lost in by_place.values():
        lines = filter(None, [lost.fault.cuda_line, lost.fault.other_line])
        is_allowed = runs.plain.checks.allows("precision", lost.fault.kernel or "", lines)
        if not is_allowed and (lost.excess > 1 or _UNRELATED * lost.difference > difference):
            suspects.append(lost)
    return sorted(suspects, key=lambda one: -one.excess)[:_MOST_LINES]


def _subject(exact: frozenset[Place]) -> str:
    if any(number for _, number in exact):
        return "this line is"
    return "this line's kernel is" if len(exact) == 1 else "both kernels are"


def _kernels_of(lost: Lost) -> frozenset[Place]:
    """A cancellation only brings out what other lines have lost, and a sum may take several."""
    return frozenset((symbol, None) for symbol in (lost.place[0], lost.origin))


def _cure(runs: Runs, watched: Run, exact: frozenset[Place], again: bool = False) -> str | None:
    """How the program fares with these places exact, if it fares much better."""
    is_line = any(number for _, number in exact)
    what = "one line" if is_line else words.count(len(exact), "kernel", "kernels")
    purpose = "the same again, to rule out chance" if again else f"with {what} exact"
    run = _copy(runs, f"exact {sorted(map(str, exact))} {again}", purpose, exact)
    if run is None or run.problem or run.gaps:
        return None
    if run.fault is None:
        return "the program passes"
    before, after = _difference(watched.fault), _difference(run.fault)
    if experiments.ends_alike(watched, run) and before and after and after * _SHRINKS <= before:
        return f"the greatest difference shrinks from {before:.2g} to {after:.2g}"
    return None


def _copy(runs: Runs, name: str, purpose: str, exact: frozenset[Place]) -> Run | None:
    checks = replace(runs.plain.checks, precision=True)
    return runs.copy(name, purpose, checks=checks, probes=(Losses(exact),))


def _difference(failure: Fault | None) -> float | None:
    found = failure and _DIFFERENCE.search(failure.message)
    return float(found[1].rstrip(".")) if found else None
