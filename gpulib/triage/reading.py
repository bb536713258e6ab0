"""Reads what was typed after `gpulib run` or `triage` into a UserProgram, or says why it cannot."""

import os
import re
import shutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from gpulib.emulator.gpus import VARIABLE
from gpulib.faults import GpulibError
from gpulib.watch.program import UserProgram, read_script, syntax_problem

_LARGEST = 10 << 20  # bytes of Python
# Commands that only start a module. Their scripts lie among the installed programs.
_MODULE_OF_COMMAND = {"pytest": "pytest", "torchrun": "torch.distributed.run"}
# As repro.py has it. The emulator is set up before a script starts, and would not see it.
_CHOICE_OF_GPU = re.compile(rf'^os\.environ\.setdefault\("{VARIABLE}", "(\w+)"\)', re.MULTILINE)


def read_program(name: str, args: list[str], is_module: bool = False) -> UserProgram:
    path = Path(name)
    if is_module:
        return _module(name, args)
    is_command = name == shutil.which(path.name) or (name == path.name and not path.exists())
    if is_command and path.name in _MODULE_OF_COMMAND:
        return _module(_MODULE_OF_COMMAND[path.name], args)
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise GpulibError(f"{path} {problem}. Name a script, a notebook, a .cu file or -m MODULE.")
    whole = Path(os.path.abspath(path))
    if path.suffix == ".cu":
        program = _cuda_program(whole, args)
    elif path.suffix.lower() == ".ipynb":
        program = _notebook(path, args)
    elif path.stat().st_size > _LARGEST:
        raise GpulibError(f"{path} is over {_LARGEST >> 20} MiB, the most that a script may be.")
    else:
        cells = {str(whole): read_script(path)}
        program = UserProgram(whole, cells, tuple(args), Path.cwd(), typed=name)
        if choice := _CHOICE_OF_GPU.search(cells[str(whole)]):
            os.environ.setdefault(VARIABLE, choice[1])
    return program


def check_syntax(program: UserProgram) -> None:
    for file, text in program.cells.items():
        if mistake := syntax_problem(text, file):
            raise GpulibError(f"{program.name[0]} is not valid Python: {mistake}.")


def _module(name: str, args: list[str]) -> UserProgram:
    """The program is a launcher, so that it can be copied and cut down as any script can."""
    _check_module(name)
    path = Path.cwd() / f"run_{name.replace('.', '_')}.py"
    launcher = f'import runpy\n\nrunpy.run_module("{name}", run_name="__main__", alter_sys=True)\n'
    return UserProgram(path, {str(path): launcher}, tuple(args), Path.cwd(), module=name)


def _cuda_program(source: Path, args: list[str]) -> UserProgram:
    """This program is a launcher too."""
    path = source.with_name(f"{source.name}.py")
    launcher = (
        "import os\nimport sys\n\nimport gpulib\n\n"
        f"source = os.path.join(os.path.dirname(__file__), {source.name!r})\n"
        "sys.exit(gpulib.run_main(source, sys.argv[1:]))\n"
    )
    return UserProgram(path, {str(path): launcher}, tuple(args), Path.cwd(), is_cuda=True)


def _check_module(name: str) -> None:
    """Look for the module without importing the packages around it, which would run their code."""
    top, *parts = name.split(".")
    if not all(re.fullmatch(r"[\w-]+", part) for part in (top, *parts)) or parts[-1:] == ["py"]:
        raise GpulibError(f"-m takes a module's name, such as package.train, and not {name!r}.")
    spec = PathFinder.find_spec(top, [os.getcwd()])
    for finder in sys.meta_path:
        spec = spec or finder.find_spec(top, None)
    for part in parts:
        folders = list(spec.submodule_search_locations or []) if spec else []
        spec = PathFinder.find_spec(part, folders) if folders else None
    if spec is None:
        raise GpulibError(f"there is no module named {name}, in this folder or installed.")
    folders = list(spec.submodule_search_locations or [])
    if folders and not PathFinder.find_spec("__main__", folders):
        raise GpulibError(f"{name} is a package with no __main__.py. Name one of its modules.")


def _notebook(path: Path, args: list[str]) -> UserProgram:
    """Its cells are numbered as a fresh run of it would number them."""
    from gpulib.notebook import form

    try:
        notebook = form.load(path)
    except form.NotebookError as error:
        raise GpulibError(f"{path}: {error}") from None
    sources = [c.source for c in notebook.cells if c.cell_type == "code" and c.source.strip()]
    cells, isolated = {}, {}
    for number, source in enumerate(sources, 1):
        cells[f"cell {number}"] = _as_python(source)
        bare, found = re.subn(r"\A(\s*)%%isolate\b.*", r"\1", source)
        if found and not syntax_problem(text := _as_python(bare), f"cell {number}"):
            isolated[f"cell {number}"] = text
    whole = Path(os.path.abspath(path))
    return UserProgram(whole, cells, tuple(args), whole.parent, isolated_cells=isolated)


def _as_python(source: str) -> str:
    """A cell's code, line for line."""
    from IPython.core.inputtransformer2 import TransformerManager

    # These magics would hide their code's lines.
    source = re.sub(r"\A(\s*)%%(time|capture)\b.*", r"\1", source)
    source = re.sub(r"^( *)%time +", r"\1", source, flags=re.MULTILINE)
    blank = source[: len(source) - len(source.lstrip())].count("\n")
    return "\n" * blank + TransformerManager().transform_cell(source)
