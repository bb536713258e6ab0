"""What a program needs of its surroundings in order to run somewhere else."""

import os
from pathlib import Path

from gpulib.faults import Fault
from gpulib.runtime.lines import is_users
from gpulib.triage.capture import LIMIT
from gpulib.triage.program import Program, read_script, syntax_problem
from gpulib.triage.shrink.statements import Texts, marked
from gpulib.triage.watch.child import Run


def gather(
    program: Program, run: Run, fault: Fault
) -> tuple[Texts, dict[str, bytes], tuple[str, ...]]:
    """Its Python with the fault marked, the data that it read nearby, and its arguments."""
    home = program.path.resolve().parent
    at = (fault.python_line.file, fault.python_line.number) if fault.python_line else ("", 0)
    script, lines = "", []
    for file, text in program.cells.items():
        lines += [script.count("\n") + at[1]] * (file == at[0])
        script += text + "\n"
    name = program.path.with_suffix(".py").name
    texts = {name: marked(script, lines)}
    # A module whose import failed has been opened, but is no longer among the modules.
    sources = run.modules | {file for file in (*run.files, at[0]) if file.endswith(".py")}
    for path in map(Path, sorted(sources - set(program.cells))):
        own = path.is_relative_to(home) and path.is_file() and is_users(str(path))
        if own and not syntax_problem(text := read_script(path), path.name):
            lines = [at[1]] * (str(path) == at[0])
            texts.setdefault(str(path.relative_to(home)), marked(text, lines))
    data, args, room = {}, program.args, LIMIT
    for path in map(Path, sorted(run.files - sources)):
        if not path.is_file() or path.suffix == ".pyc" or not is_users(str(path)):
            continue
        given = [a for a in args if os.path.abspath(program.folder / _value(a)) == str(path)]
        near = next((f for f in (program.folder, home) if path.is_relative_to(f)), None)
        name = str(path.relative_to(near)) if near else path.name
        cached = any(part.startswith(".") for part in Path(name).parts)
        if (given or near and not cached) and path.stat().st_size <= room and name not in texts:
            data[name] = path.read_bytes()
            room -= len(data[name])
            args = tuple(a.removesuffix(_value(a)) + name if a in given else a for a in args)
    return texts, data, args


def _value(argument: str) -> str:
    return argument.partition("=")[2] if argument.startswith("-") else argument
