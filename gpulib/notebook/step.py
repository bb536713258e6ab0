"""The `%%step` cell magic, which lets a parameter pick one step of a story.

It is a magic, and not a cell's tag, because a kernel never sees tags: this way plain papermill,
nbval and JupyterLab all skip the same cells.
"""

import ast
from typing import Any

from gpulib.isolation.magics import ends_quietly
from gpulib.notebook.magic import cache_cell
from gpulib.notebook.parameters import Allowed, ParameterError, suggestion

WHOLE_STORY = "all"


def register(shell: Any, allowed: dict[str, Allowed]) -> None:
    """Give a shell the magic. The steps are the values of any parameter whose list has "all"."""
    parameter_of = {
        value: parameter
        for parameter, rule in allowed.items()
        if isinstance(rule, list | tuple) and WHOLE_STORY in rule
        for value in rule
        if isinstance(value, str)
    }

    def step(line: str, cell: str) -> Any:
        """Run this cell only if the parameter that lists NAME is set to NAME, or to "all".

        %%step NAME
        """
        name = line.partition("#")[0].strip()
        if name not in parameter_of:
            raise ParameterError(
                f'%%step {name}: no parameter lists both "all" and {name!r} in gpulib.parameters.'
                + suggestion(name, list(parameter_of))
            )
        if shell.user_ns[parameter_of[name]] not in (WHOLE_STORY, name):
            return None
        # A line goes in for the magic's own, so that lines count as they do in the editor.
        if cell.startswith("%%"):  # another magic, which must stay first
            return _run(shell, shell.transform_cell(cell.replace("\n", "\n\n", 1)))
        return _run(shell, shell.transform_cell(f"# %%step {name}\n{cell}"))

    shell.register_magic_function(step, "cell")


def _run(shell: Any, source: str) -> Any:
    """Run code as an ordinary cell would run, and give the value of its last expression."""
    file = cache_cell(shell, source)
    tree = ast.parse(source, file)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, file, "exec"), shell.user_ns)
    if not isinstance(last, ast.Expr):
        return None
    value = eval(compile(ast.Expression(last.value), file, "eval"), shell.user_ns)
    return None if ends_quietly(source) else value
