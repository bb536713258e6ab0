"""IPython's syntax inside an isolated cell: `%time`, other magics, `!command` and a last `;`."""

import ast
import io
import sys
import time
import tokenize
from typing import Any

from gpulib.isolation.display import display

_HERE = f"__import__('importlib').import_module({__name__!r})"
_NOT_CODE = {tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.DEDENT, tokenize.ENDMARKER}


def to_python(source: str, shell: Any) -> str:
    """The cell with each magic as a call, such as `get_ipython().run_line_magic("time", "f()")`."""
    try:
        ast.parse(source)
    except SyntaxError:
        return shell.input_transformer_manager.transform_cell(source)
    return source


def parse(python: str, file: str) -> ast.Module:
    """The tree of what `to_python` gave, with the code behind each `%time` in its place.

    So the names that it reads and binds are seen, and a fault in it has the cell's line.
    """
    return ast.fix_missing_locations(_InlineTime().visit(ast.parse(python, file)))


def ends_quietly(python: str) -> bool:
    """Whether the cell ends in a semicolon, which hides its last value."""
    tokens = tokenize.generate_tokens(io.StringIO(python).readline)
    code = [token.string for token in tokens if token.type not in _NOT_CODE]
    return code[-1:] == [";"]


def magic_arguments(tree: ast.AST) -> list[str]:
    """The text behind each magic and each `!`. Any word in it may be one of the cell's names."""
    calls = [node for node in ast.walk(tree) if _shell_call(node)]
    return [str(ast.literal_eval(call.args[-1])) for call in calls]  # type: ignore[attr-defined]


def _shell_call(node: ast.AST) -> list[Any] | None:
    """For `get_ipython().METHOD(CONSTANTS)`, the method's name and the constants."""
    match node:
        case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), [_, *_] as args):
            if all(isinstance(arg, ast.Constant) for arg in args):
                return [method, *map(ast.literal_eval, args)]
    return None


class _InlineTime(ast.NodeTransformer):
    """`%time y = f(x)` becomes `start(); y = f(x); stop()`."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        match _shell_call(node.value):
            case ["run_line_magic", "matplotlib", _]:  # a worker's figures are always inline
                return ast.copy_location(ast.Pass(), node)
            case ["run_line_magic", "time", code]:
                statements = ast.parse(code.strip()).body
                if not statements or not isinstance(statements[-1], ast.Expr):
                    return _at(node, f"{_HERE}.start()", code.strip(), f"{_HERE}.stop()")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        match _shell_call(node):
            case ["run_line_magic", "time", code]:
                *first, last = ast.parse(code.strip()).body
                if not first:
                    timed = f"{_HERE}.stop({_HERE}.start(), ({ast.unparse(last)}))"
                    return _at(node, timed)[0].value
        return self.generic_visit(node)


def _at(place: ast.AST, *lines: str) -> list[Any]:
    """Statements that all carry the line number of `place`."""
    tree = ast.parse("\n".join(lines))
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree.body


_started: list[tuple[float, float]] = []


def start() -> None:
    _started.append((time.process_time(), time.perf_counter()))


def stop(started: None = None, value: Any = None) -> Any:
    """Print the times since `start`, and pass on the timed expression's value."""
    cpu, wall = _started.pop()
    print(f"CPU times: total: {_duration(time.process_time() - cpu)}")
    print(f"Wall time: {_duration(time.perf_counter() - wall)}")
    return value


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def make_shell(namespace: dict[str, Any]) -> Any:
    """An IPython shell over the cell's names, for the other magics. The worker is spent by it."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    main, names = sys.modules["__main__"], dict(namespace)
    shell = InteractiveShell(user_ns=namespace, config=Config(HistoryManager={"enabled": False}))
    sys.modules["__main__"] = main
    namespace.clear()  # of `In`, `Out` and the like, which must not go back to the notebook
    namespace.update(names)
    vars(sys.modules["builtins"]).update(display=display, get_ipython=lambda: shell)
    return shell
