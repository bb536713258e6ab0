"""`gpulib triage`: from a failing program to fault.json, repro.ipynb and report.md."""

import os
import re
import signal
import sys
from itertools import count
from pathlib import Path

from gpulib.faults import GpulibError
from gpulib.notebook import form
from gpulib.runtime.backend import backend_name
from gpulib.triage.investigation import Finding, find, settle
from gpulib.triage.program import Program, read_script, syntax_problem
from gpulib.triage.report.outputs import OUTPUTS, printed, save
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.shrink.reduction import Reduction
from gpulib.triage.watch.run import RunOptions
from gpulib.triage.watch.runner import Runner

CLEAN, FAULT, INTERRUPTED = 0, 1, 130
_LARGEST = 10 << 20  # bytes of Python


def triage(
    path: Path, args: list[str], out: Path | None, budget: float, timeout: float, guard: str
) -> int:
    """Gives the command's exit status."""
    options = RunOptions(read_program(path, args), backend_name(), timeout)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, made = _claim(out)
    work = _Work(folder)
    try:
        work.do(options, guard, budget)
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
    return FAULT if work.finding.fault else CLEAN


class _Work:
    """The results so far. They are saved after each stage, so that even a kill leaves some."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.finding: Finding | None = None
        self.reduction: Reduction | None = None

    @property
    def reproducer(self) -> Reproducer | None:
        return self.reduction.reproducer if self.reduction else None

    def do(self, options: RunOptions, guard: str, budget: float) -> None:
        _say(f"running it on the {options.backend} back end")
        with Runner() as runner:
            self.finding = finding = find(runner, options, guard, _say)
            if not finding.fault:
                if kinds := " and ".join(finding.run.survived):
                    finding.notes.append(
                        f"It did meet {kinds} in isolation, and survived. Triage sees only the "
                        "program's own process: run that code without `isolate` to triage it."
                    )
                return
            with Reduction(finding, budget, _say) as self.reduction:
                self.save()
            settle(runner, finding, _say)
        with Reduction(finding, budget, _say) as self.reduction:
            self.reduction.run(on_progress=self.save)

    def save(self) -> None:
        assert self.finding
        save(self.folder, self.finding, self.reproducer)


def read_program(path: Path, args: list[str]) -> Program:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise GpulibError(f"{path} {problem}. Name a Python script or a notebook.")
    whole = Path(os.path.abspath(path))
    if path.suffix.lower() == ".ipynb":
        program = Program(whole, _cells(path), tuple(args), whole.parent)
    elif path.stat().st_size > _LARGEST:
        raise GpulibError(f"{path} is over {_LARGEST >> 20} MiB, the most that a script may be.")
    else:
        program = Program(whole, {str(whole): read_script(path)}, tuple(args), Path.cwd())
    for file, text in program.cells.items():
        if mistake := syntax_problem(text, file):
            raise GpulibError(f"{path} is not valid Python: {mistake}.")
    return program


def _cells(path: Path) -> dict[str, str]:
    """A notebook's code as Python, line for line, numbered as a fresh run of it would be."""
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        notebook = form.load(path)
    except form.NotebookError as error:
        raise GpulibError(f"{path}: {error}") from None
    sources = [c.source for c in notebook.cells if c.cell_type == "code" and c.source.strip()]
    cells = {}
    for number, source in enumerate(sources, 1):
        # These magics would hide their code's lines.
        source = re.sub(r"\A(\s*)%%(time|capture)\b.*", r"\1", source)
        source = re.sub(r"^( *)%time +", r"\1", source, flags=re.MULTILINE)
        blank = source[: len(source) - len(source.lstrip())].count("\n")
        cells[f"cell {number}"] = "\n" * blank + TransformerManager().transform_cell(source)
    return cells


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
