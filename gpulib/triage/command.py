"""`gpulib triage`: from a failing program to fault.json, repro.ipynb and report.md."""

import os
import re
import signal
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

from gpulib.faults import Fault, GpulibError
from gpulib.notebook import form
from gpulib.runtime.backend import backend_name
from gpulib.runtime.cache import write_whole
from gpulib.triage import capture
from gpulib.triage.investigation import Finding, find, settle
from gpulib.triage.program import Program, read_script, syntax_problem
from gpulib.triage.report import summary as report
from gpulib.triage.report.notebook import repro_notebook
from gpulib.triage.shrink.launch import LaunchShrinker
from gpulib.triage.shrink.program import ProgramShrinker
from gpulib.triage.shrink.trials import OutOfTime, Trials
from gpulib.triage.watch.child import Plan
from gpulib.triage.watch.runs import Runner

OUTPUTS = ("fault.json", "repro.ipynb", "report.md", capture.FILE)
CLEAN, FAULT, INTERRUPTED = 0, 1, 130
_LARGEST = 10 << 20  # bytes of Python


def triage(
    path: Path, args: list[str], out: Path | None, budget: float, timeout: float, guard: str
) -> int:
    """Gives the command's exit status."""
    plan = Plan(read_program(path, args), backend_name(), timeout)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, made = _claim(out)
    work = _Work(folder)
    try:
        with Trials(Runner(), budget, _say) as trials:
            work.do(plan, guard, trials)
    except KeyboardInterrupt:
        _say("interrupted" + "; keeping the best result so far" * bool(work.finding))
        if not work.finding:
            return INTERRUPTED
        work.finding.notes.append("Triage was interrupted, and this is its best result until then.")
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        if work.finding:
            work.save(work.finding)
        else:
            (folder / "report.md").unlink()
            if made and not any(folder.iterdir()):
                folder.rmdir()
    assert work.finding
    fault = report.shareable(work.finding)
    print(f"[{plan.backend}] {report.diagnosis(fault) if fault else 'clean: no fault found'}")
    for note in work.finding.notes + (work.shrinker.reproducer.notes if work.shrinker else []):
        print(note)
    print(f"Wrote {', '.join(name for name in OUTPUTS if (folder / name).exists())} in {folder}.")
    return FAULT if fault else CLEAN


class _Work:
    """The results so far. They are saved after each stage, so that even a kill leaves some."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.finding: Finding | None = None
        self.shrinker: LaunchShrinker | ProgramShrinker | None = None

    def do(self, plan: Plan, guard: str, trials: Trials) -> None:
        _say(f"running it on the {plan.backend} back end")
        self.finding = finding = find(trials.runner, plan, guard, _say)
        if not finding.fault:
            if kinds := " and ".join(finding.run.survived):
                finding.notes.append(
                    f"It did meet {kinds} in isolation, and survived. Triage sees only the "
                    "program's own process: run that code without `isolate` to triage it."
                )
            return
        self.shrinker = ProgramShrinker(finding, finding.fault, trials)
        self.save(finding)
        settle(trials.runner, finding, _say)
        fault, snapshot = finding.fault, finding.run.snapshot
        launch = snapshot and LaunchShrinker(finding, fault, snapshot, trials)
        if launch and launch.verify():
            self.shrinker, finding.fault = launch, _enriched(fault, launch)
        else:
            if launch:
                finding.notes.append("The launch does not fault alone: it needs its program.")
            self.shrinker = program = ProgramShrinker(finding, fault, trials)
            if not program.verify():
                return
        self.save(finding)
        trials.start()
        try:
            self.shrinker.shrink()
        except OutOfTime:
            _say("shrinking is out of time; --budget gives it more")
        self.shrinker.conclude()

    def save(self, finding: Finding) -> None:
        reproducer = self.shrinker.reproducer if self.shrinker else None
        write_whole(self.folder / "fault.json", report.fault_json(finding).encode())
        if reproducer and reproducer.data:
            write_whole(self.folder / capture.FILE, capture.pack_capture(reproducer.data))
        if reproducer and (fault := report.shareable(finding)):
            form.save(repro_notebook(fault, reproducer), self.folder / "repro.ipynb")
        if reproducer and not reproducer.data:
            (self.folder / capture.FILE).unlink(missing_ok=True)
        text = report.report(finding, reproducer)
        write_whole(self.folder / "report.md", text.encode(errors="backslashreplace"))


def _enriched(fault: Fault, launch: LaunchShrinker) -> Fault:
    """What the GPU knows of a fault, with what the emulator's replay adds."""
    if launch.finding.plan.backend == "cpu":
        return fault
    if seen := launch.replayed:
        lines = {"python_line": fault.python_line, "surfaced_at": fault.surfaced_at}
        return replace(seen, code=fault.code, **lines)  # type: ignore[arg-type]
    return replace(fault, source=launch.best.kernel.code)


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
