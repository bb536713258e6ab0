"""`gpulib triage`: from a failing program to fault.json, repro.ipynb and report.md."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

from gpulib.faults import CheckOptions, GpulibError
from gpulib.runtime.backend import backend_name
from gpulib.triage.finding import Finding
from gpulib.triage.investigation import Investigation
from gpulib.triage.program import UserProgram
from gpulib.triage.report.outputs import OUTPUTS, printed, save
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.shrink.reduction import Reduction
from gpulib.triage.watch.run import RunOptions

NO_FAULT, FAULT, INTERRUPTED = 0, 1, 130


def triage(
    program: UserProgram,
    out: Path | None,
    budget: float,
    timeout: float,
    guard: str,
    checks: CheckOptions,
) -> int:
    """Gives the command's exit status."""
    options = RunOptions(program, backend_name(), timeout, checks=checks)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, made = _claim(out)
    work = _Work(folder, Investigation(options, guard, budget, _say))
    try:
        work.do()
    except KeyboardInterrupt:
        if not work.finding:
            _say("interrupted")
            return INTERRUPTED
        _say("interrupted; keeping the best result so far")
        work.finding.notes.append("Triage was interrupted, and this is its best result until then.")
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        if work.finding:
            work.save()
        else:
            (folder / "report.md").unlink()
            if made and not any(folder.iterdir()):
                folder.rmdir()
    assert work.finding
    print(printed(work.finding, work.reproducer))
    print(f"Wrote {', '.join(name for name in OUTPUTS if (folder / name).exists())} in {folder}.")
    return FAULT if work.finding.fault else NO_FAULT


class _Work:
    """The results so far. They are saved after each stage, so that even a kill leaves some."""

    def __init__(self, folder: Path, investigation: Investigation) -> None:
        self._folder, self._investigation = folder, investigation
        self._reduction: Reduction | None = None

    @property
    def finding(self) -> Finding | None:
        return self._investigation.finding

    @property
    def reproducer(self) -> Reproducer | None:
        if self._reduction:
            return self._reduction.reproducer
        if self.finding and self.finding.fault:
            with Reduction(self.finding, 0, _say) as whole_program:
                return whole_program.reproducer
        return None

    def do(self) -> None:
        finding = self._investigation.run(on_progress=self.save)
        if finding.fault:
            with Reduction(finding, self._investigation.budget.left, _say) as self._reduction:
                self._reduction.run(on_progress=self.save)

    def save(self) -> None:
        assert self.finding
        save(self._folder, self.finding, self.reproducer)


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
    with (folder / "report.md").open("x") as file:
        file.write("Triage has not finished.\n")
    return folder, made


def _say(text: str) -> None:
    print(f"triage: {text}", file=sys.stderr, flush=True)
