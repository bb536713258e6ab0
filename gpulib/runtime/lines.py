"""Finding the user's own Python line, and naming it as they know it."""

import linecache
import sys
import sysconfig
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from traceback import walk_tb
from types import CodeType, FrameType, ModuleType
from typing import Any

from gpulib.faults import Line

Site = tuple[str, int]  # a code object's file name, and a line in it

# A code object, and the offset of an instruction in it. Working out the line is left for later,
# as it takes longer than all else that is noted of a launch.
Call = tuple[CodeType, int]

_LIBRARIES = (
    str(Path(__file__).parent.parent) + "/",
    *(sysconfig.get_path(name) + "/" for name in ("stdlib", "purelib", "platlib", "scripts")),
    "<frozen ",
    "<string>",
)

# A notebook's cells, by the file name that their code carries: "cell 5".
cell_names: dict[str, str] = {}

# The files of the tools that call the user's code. Nothing further out on the stack is the user's.
runner_files: set[str] = set()

_adopted: list[str] = []
_generated: set[str] = set()


def count_as_users(folder: str) -> None:
    """Take the code in `folder` for the user's, although it lies in an installed package."""
    _adopted.append(folder.rstrip("/") + "/")
    is_users.cache_clear()


def count_as_generated(start: str) -> None:
    """Take the files whose paths start so for a library's, which has written them."""
    _generated.add(start)
    is_users.cache_clear()


@cache
def is_users(file: str) -> bool:
    """Whether code from `file` is the user's, and not gpulib's or an installed package's."""
    if file.startswith(tuple(_adopted)):
        return True
    installed = "/site-packages/" in file or "/dist-packages/" in file
    return not (installed or file.startswith((*_LIBRARIES, *_generated)) or file.endswith(".pyx"))


def users_modules() -> list[str]:
    """The files of the user's own modules. A plain `getattr` would load a lazy one, as CuPy has."""
    modules = [m for m in list(sys.modules.values()) if issubclass(type(m), ModuleType)]
    files = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    return [file for file in files if isinstance(file, str) and is_users(file)]


def user_site(frame: FrameType | None = None) -> Site | None:
    """The innermost line of the user's code, from `frame` or the caller outwards."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        if is_users(file := frame.f_code.co_filename):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def user_calls(frame: FrameType | None, only_innermost: bool = False) -> list[Call]:
    """The user's calls under way, from `frame` outwards."""
    calls = []
    while frame is not None:
        code = frame.f_code
        file = code.co_filename
        if is_users(file):
            calls.append((code, frame.f_lasti))
            if only_innermost:
                break
        elif file in runner_files:
            break
        frame = frame.f_back
    return calls


def site_of(call: Call) -> Site:
    code, offset = call
    numbers = (number for start, end, number in code.co_lines() if start <= offset < end)
    return code.co_filename, next(numbers, None) or code.co_firstlineno


def stack_of(calls: Sequence[Call]) -> tuple[Line, ...] | None:
    """The lines of `user_calls`, outermost first, as `Fault.python_stack` has them."""
    return tuple(filter(None, (locate(site_of(call)) for call in reversed(calls)))) or None


def warn_user(message: str, category: type[Warning]) -> None:
    """`warnings.warn`, at the innermost line of the user's code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and not is_users(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def raising_site(error: BaseException) -> Site | None:
    """The innermost line of the user's code that `error` passed through."""
    sites = [(frame.f_code.co_filename, number) for frame, number in walk_tb(error.__traceback__)]
    return next((site for site in reversed(sites) if is_users(site[0])), None)


def locate(site: Site | None) -> Line | None:
    if site is None:
        return None
    file, number = site
    return Line(cell_name(file) or file, number, linecache.getline(file, number).strip())


def current_shell() -> Any:
    """The IPython shell that is running, if any. This does not import IPython."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def cell_name(file: str) -> str | None:
    """A name like "cell 5", if IPython gave the file name `file` to a cell's code."""
    shell = current_shell()
    number = _cell_number(shell, file) if shell else None
    return cell_names.get(file) if number is None else f"cell {number}"


def _cell_number(shell: Any, file: str) -> int | None:
    if hasattr(shell.compile, "format_code_name"):
        label = shell.compile.format_code_name(file)  # ("Cell", "In[5]")
        return int(label[1].removeprefix("In[").removesuffix("]")) if label else None
    # IPython 7 keeps no table of its cells' file names, but it can work each one out again.
    history = shell.history_manager
    cells = list(enumerate(zip(history.input_hist_raw, history.input_hist_parsed, strict=False)))
    for number, (raw, code) in reversed(cells):
        if file in _file_names(shell.compile, raw, code, number):
            return number
    return None


@cache
def _file_names(compiler: Any, raw: str, code: str, number: int) -> set[str]:
    """The history drops the newlines that a cell ends with, so there are a few candidates."""
    endings = ["\n" * count for count in range(4)]
    return {compiler.get_code_name(raw + end, code + (end or "\n"), number) for end in endings}


def cell_file(name: str) -> str | None:
    """The file name that the code of a cell carries, given a name like "cell 5"."""
    return next((file for file in list(linecache.cache) if cell_name(file) == name), None)
