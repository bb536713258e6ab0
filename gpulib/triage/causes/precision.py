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
        line = frozenset([lost.place])
        for exact in (line, _kernels_of(lost)):
            if runs.budget.left <= 0:
                return None
            # A second run, since chance must not be what made the difference.
            if (cure := _cure(runs, watched, exact)) and _cure(runs, watched, exact, again=True):
                what = (
                    "this line is" if exact is line else "this line and the rest of its kernel are"
                )
                if len(exact) > 1:
                    what = "this line's kernel, and the one that feeds it, are"
                note = f"When {what} exact, {cure}."
                return experiments.behind_failure(runs, lost.fault, runs.plain, note)
            if not _cure(runs, watched, kernels):  # as for a wrong formula
                return None
    return None


def _suspects(runs: Runs, watched: Run) -> list[Lost]:
    """The worst loss of each line, the worst first."""
    by_place = {lost.place: lost for lost in sorted(watched.all(Lost), key=lambda one: one.excess)}
    difference, checks = _difference(watched.fault) or 0, runs.plain.checks
    suspects = [
        lost
        for lost in by_place.values()
        if (lost.excess > 1 or _UNRELATED * lost.difference > difference)
        and not checks.allows(
            "precision", lost.fault.kernel or "", filter(None, [lost.fault.cuda_line])
        )
    ]
    return sorted(suspects, key=lambda one: -one.excess)[:_MOST_LINES]


def _kernels_of(lost: Lost) -> frozenset[Place]:
    """A cancellation only brings out what other lines have lost, and a sum may take several."""
    return frozenset((symbol, None) for symbol in (lost.place[0], lost.origin))


def _cure(runs: Runs, watched: Run, exact: frozenset[Place], again: bool = False) -> str | None:
    """How the program fares with these places exact, if it fares much better."""
    numbers = [number for _, number in exact if number]
    what = f"line {numbers[0]}" if numbers else words.count(len(exact), "kernel", "kernels")
    purpose = "the same again, to rule out chance" if again else f"with {what} exact"
    run = _copy(runs, f"exact {sorted(exact)} {again}", purpose, exact)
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
