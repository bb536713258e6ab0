"""`gpulib triage`: from a failing program to fault.json, repro.ipynb and report.md."""

import os
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from gpulib.faults import GpulibError
from gpulib.triage.causes import explain
from gpulib.triage.finding import Finding
from gpulib.triage.reading import check_syntax
from gpulib.triage.report.outputs import OUTPUTS, printed, save
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.runs import Runs
from gpulib.triage.shrink.reduction import Reduction
from gpulib.watch.options import RunOptions

NO_FAULT, FAULT, INTERRUPTED = 0, 1, 130
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def triage(
    options: RunOptions, out: Path | None, budget: float, guard: str, rerun_in_place: bool
) -> int:
    """Gives the command's exit status."""
    for number in _INTERRUPTS:
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, signal.default_int_handler)
    check_syntax(options.program)
    folder, made = _claim(out)
    with Runs(options, guard, budget, _say, rerun_in_place) as runs:
        work = _Work(folder, runs)
        try:
            work.do()
        except KeyboardInterrupt:
            if not work.finding:
                _say("interrupted")
                return INTERRUPTED
            _say("interrupted; keeping the best result so far")
            work.finding.unseen.append("what was still to come when triage was interrupted")
        finally:
            for number in _INTERRUPTS:
                signal.signal(number, signal.SIG_IGN)
            if work.finding:
                work.save()
            else:
                (folder / "report.md").unlink(missing_ok=True)
                if made and not any(folder.iterdir()):
                    folder.rmdir()
    assert work.finding
    print(printed(work.finding, runs, work.reproducer))
    print(f"Wrote {', '.join(name for name in OUTPUTS if (folder / name).exists())} in {folder}.")
    return FAULT if work.finding.fault else NO_FAULT


class _Work:
    """The results so far. They are saved after each stage, so that even a kill leaves some."""

    def __init__(self, folder: Path, runs: Runs) -> None:
        self._folder, self._runs = folder, runs
        self.finding: Finding | None = None
        self._reduction: Reduction | None = None

    @property
    def reproducer(self) -> Reproducer | None:
        return self._reduction.reproducer if self._reduction else None

    def do(self) -> None:
        runs = self._runs
        runs.start()
        if (
            runs.first.fault and runs.on_gpu
        ):  # "no fault" is no result until it has been looked into
            self._take(Finding(runs.plain, runs.first.fault))
        self._take(explain(runs))
        if self._reduction:
            self._reduction.run(on_progress=self.save)

    def _take(self, finding: Finding) -> None:
        reduction = Reduction(self._runs, finding) if finding.fault else None
        self.finding, self._reduction = finding, reduction
        self.save()

    def save(self) -> None:
        assert self.finding
        self._folder.mkdir(parents=True, exist_ok=True)  # the program may have removed it
        save(self._folder, self.finding, self._runs, self.reproducer)


def _claim(out: Path | None) -> tuple[Path, bool]:
    """The folder to write in, and whether it is new. Its report.md keeps other runs out."""
    names = (Path("triage" if number == 1 else f"triage-{number}") for number in count(1))
    folder = out or next(name for name in names if not os.path.lexists(name))
    if found := [name for name in OUTPUTS if os.path.lexists(folder / name)]:
        raise GpulibError(
            f"{folder} already holds {', '.join(found)}, and was left as it is. "
            "Give --out another folder, or move them away."
        )
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "report.md").open("x", encoding="utf-8") as file:
        file.write("Triage has not finished.\n")
    return folder, made


def _say(text: str) -> None:
    with suppress(OSError):  # after a hang-up there is no terminal, and the results still count
        print(f"triage: {text}", file=sys.stderr, flush=True)
