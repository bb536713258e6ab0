"""What `gpulib run` and `pytest --gpulib` say of a run on the emulator."""

import os
from dataclasses import dataclass

from gpulib.emulator.gpus import chosen_gpu
from gpulib.faults import CheckOptions, Fault, describe_left_out
from gpulib.runtime.compilers.ptxas import UNCHECKED, find_ptxas
from gpulib.watch.emulator import with_nan_as_warning
from gpulib.watch.entries import Faulted, Interrupted, Isolated, Run
from gpulib.watch.journal import Entry

_FOLDER = os.getcwd()  # the program may leave it, or remove it


@dataclass(frozen=True)
class Judged(Entry):
    """`pytest --gpulib` has failed a test for this fault."""

    fault: Fault


def checks_to_run(asked: CheckOptions) -> CheckOptions:
    """Unless a NaN is to be a fault, it is still looked for, to explain a failure."""
    return asked if asked.nan else with_nan_as_warning(asked)


def faults(run: Run) -> list[Fault]:
    """Those that no test has been failed for."""
    judged = [str(each.fault) for each in run.all(Judged)]
    return [each.fault for each in run.all(Faulted) if str(each.fault) not in judged]


def warnings(run: Run, asked: CheckOptions) -> list[str]:
    shown = [each for each in run.warnings if asked.nan or each.kind != "nan"]
    lines = [f"warning: {each}" for each in shown] + [f"refused: {each}" for each in run.refusals]
    return list(dict.fromkeys(map(shortened, lines)))


def explanation(run: Run, asked: CheckOptions) -> str | None:
    """For a run that has failed. Later NaNs tend to come of the first, so only it is shown."""
    first = next((each for each in run.warnings if each.kind == "nan" and not asked.nan), None)
    return f"A kernel made a NaN, which may be why:\n{shortened(first)}" if first else None


def handled(run: Run) -> int:
    """The faults that `isolate` or `trace` gave to the program."""
    return sum(bool(each.fault and each.fault.kernel) for each in run.all(Isolated))


def coverage(run: Run, asked: CheckOptions) -> list[str]:
    """Sentences that say what was looked at, and what was not."""
    launches = run.launches + sum(each.launches for each in run.all(Isolated))
    if launches:
        count = "1 launch was" if launches == 1 else f"{launches:,} launches were"
        kinds = ", ".join(kind for kind in run.checks if asked.nan or kind != "nan")
        sentences = [f"{count} checked on the emulator{f', for {kinds}' if kinds else ''}."]
    elif run.all(Interrupted):
        sentences = ["No launch ran to its end."]
    else:
        sentences = ["No kernel was launched, so nothing was checked."] if run.is_whole else []
    if faulted := handled(run):
        sentences.append(
            f"{faulted:,} faulted inside isolate() or trace(), which told the program."
        )
    sentences.append("The libraries' own operations ran on the CPU, and were not checked.")
    if launches:
        unchecked = "" if find_ptxas() else f" Not checked: {UNCHECKED}."
        sentences.append(f"The limits were those of {chosen_gpu().title}.{unchecked}")
    if run.configs_left_out:
        sentences.append(describe_left_out(run.configs_left_out))
    return sentences + [f"Not looked at: {gap}." for gap in run.gaps]


def shortened(finding: object) -> str:
    """A finding's text, with its paths relative to the folder that the run began in."""
    return str(finding) if os.sep == _FOLDER else str(finding).replace(_FOLDER + os.sep, "")
