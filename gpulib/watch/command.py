"""`gpulib run`: a program on the emulator, and the verdict on it."""

import signal
import sys

from gpulib.faults import CheckOptions
from gpulib.watch import summary
from gpulib.watch.entries import Run
from gpulib.watch.options import RunOptions
from gpulib.watch.program import UserProgram
from gpulib.watch.runner import Runner

FAULT, NOT_CHECKED = 1, 2


def run(program: UserProgram, checks: CheckOptions) -> int:
    """Print the verdict, and give the exit status."""
    to_run = summary.checks_to_run(checks)
    options = RunOptions(program, "cpu", checks=to_run, echo=True, keeps_stderr=False)
    with Runner("cpu", attached=True) as runner:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: runner.signal(number))  # it decides
        journal = runner.run(options)
    ending, status = _ending(journal)
    faults = summary.faults(journal)
    lines = [*summary.warnings(journal, checks), *map(summary.shortened, faults)]
    if status and not (faults or journal.refusals):
        lines += filter(None, [summary.explanation(journal, checks)])
    lines += [f"gpulib: {ending}.", *(f"  {each}" for each in summary.coverage(journal, checks))]
    print(*dict.fromkeys(lines), sep="\n", file=sys.stderr)
    return status


def _ending(journal: Run) -> tuple[str, int]:
    status = journal.exit.status
    if faults := summary.faults(journal):
        if faults[0].kind == "launch_error":
            return "a launch failed", FAULT
        return "a kernel faulted" if faults[0].kernel else "a copy or a free was wrong", FAULT
    if journal.refusals:
        return "the program needs something that is not served", NOT_CHECKED
    if journal.problem:
        return "the program cannot be run", NOT_CHECKED
    if status < 0:  # a shell reports a signal so
        return f"the program was ended by {signal.Signals(-status).name}", 128 - status
    if status:
        return f"the program failed, with status {status}", status
    if not journal.is_whole:
        return "there is no verdict, since a fault may have gone unrecorded", NOT_CHECKED
    if journal.gaps:
        return "no kernel faulted in the part that was watched", 0
    if summary.handled(journal):
        return "no kernel faulted outside isolate() and trace()", 0
    return "no kernel faulted", 0
