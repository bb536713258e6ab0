"""A user's script, module or notebook, and running it as `python` or Jupyter would."""

import ast
import asyncio
import linecache
import os
import runpy
import sys
import tokenize
import warnings
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from gpulib.faults import GpulibError
from gpulib.runtime.lines import cell_names, count_as_generated, current_shell


@dataclass(frozen=True)
class UserProgram:
    """`cells` is the Python text by file name: a script's own path, or "cell 1", "cell 2"..."""

    path: Path
    cells: dict[str, str]
    args: tuple[str, ...]
    folder: Path  # the working folder
    module: str | None = None  # for `-m`. Then `path` is made up, and `cells` holds a launcher.
    stdin: bytes = b""  # what it read from a pipe or a file in its first run
    typed: str | None = None  # its path as the user gave it
    isolated_cells: dict[str, str] = field(default_factory=dict)  # each without its `%%isolate`
    is_cuda: bool = False  # then `cells` holds a launcher too, and `path` is the file's, with ".py"

    @property
    def name(self) -> list[str]:
        """The words that name it on a command line, in its working folder."""
        if self.module:
            return ["-m", self.module]
        return [
            os.path.relpath(self.path.with_suffix("") if self.is_cuda else self.path, self.folder)
        ]

    def remember_lines(self) -> None:
        """Let faults and tracebacks quote the program."""
        for file, text in self.cells.items():
            linecache.cache[file] = (len(text), None, [f"{s}\n" for s in text.split("\n")], file)
            if file != str(self.path):
                cell_names[file] = file
            elif self.is_cuda:  # the user has no such file
                count_as_generated(file)

    def execute(self) -> None:
        """Run it in this process's `__main__`, which must be empty."""
        main, is_notebook = sys.modules["__main__"], self.path.suffix.lower() == ".ipynb"
        sys.argv[:] = [self.typed or str(self.path), *self.args]
        sys.path.insert(0, str(self.path.resolve().parent))
        if self.module:
            return runpy._run_module_as_main(self.module)  # type: ignore[attr-defined]  # as -m does
        if not is_notebook:  # multiprocessing would run the notebook as a script
            vars(main).update(__file__=str(self.path), __cached__=None)
            main.__loader__ = SourceFileLoader("__main__", str(self.path))
        text = "".join(self.cells.values())
        if "get_ipython()." in text or ("display(" in text and is_notebook):
            _start_ipython(main)
        for number, (file, text) in enumerate(self.cells.items(), 1):
            if shell := current_shell():
                shell.execution_count = number  # `%%isolate` names its cell by this
            code = compile_text(text, file, may_await=not self.typed)
            if awaited := eval(code, vars(main)):
                asyncio.run(awaited)


def read_script(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (SyntaxError, UnicodeError) as error:
        raise GpulibError(f"{path} is neither a Python script nor a notebook: {error}") from None


def compile_text(text: str, file: str, may_await: bool = True) -> CodeType:
    """A notebook may `await` outside a function, and so may the copy that is made of one."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if may_await else 0
    return compile(text, file, "exec", flags, dont_inherit=True)


def syntax_problem(text: str, file: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile_text(text, file)
    except (SyntaxError, ValueError, RecursionError) as error:
        return str(error)
    return None


def _start_ipython(main: ModuleType) -> None:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        def enable_gui(self, gui: object = None) -> None:
            """There is no window for `%matplotlib` to open."""

    config = Config({"HistoryManager": {"enabled": False}})
    Shell.instance(config=config, user_module=main).run_line_magic("load_ext", "gpulib")
