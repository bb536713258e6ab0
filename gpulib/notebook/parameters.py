"""What a notebook's parameters may be."""

import ast
import os
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from gpulib.faults import GpulibError

Allowed = Sequence[Any] | type
INJECTED = "# Parameters\n"  # how papermill's cell begins

_cells_seen = 0


class ParameterError(GpulibError, ValueError):
    """A notebook was given a parameter that it lacks, or a value that it does not take."""

    def _render_traceback_(self) -> list[str]:
        return [f"ParameterError: {self}"]


def checked_values(allowed: dict[str, Allowed], namespace: dict[str, Any]) -> dict[str, Any]:
    """The parameters' values in a notebook's namespace. Raises ParameterError for a wrong one."""
    for name in _injected(namespace.get("_ih", [])):  # `_ih` is IPython's list of the cells run
        is_heeded = name == "gpu" and namespace.get(name) == os.environ.get("GPULIB_GPU")
        if name not in allowed and not is_heeded:
            raise ParameterError(unknown_name(name, list(allowed)))
    for name, rule in allowed.items():
        if not isinstance(rule, list | tuple | range | type):
            raise ParameterError(f"{name}={rule!r}: give a list of values, a range or a type.")
        if name not in namespace:
            raise ParameterError(
                f"{name} is not set. Run the cell tagged `parameters` first, as Run All Cells "
                "does. Each parameter needs a default there."
            )
        check_value(name, namespace[name], rule)
    return {name: namespace[name] for name in allowed}


def describe(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items()) or "defaults"


def describe_range(rule: range) -> str:
    steps = f" in steps of {rule.step}" if rule.step != 1 else ""
    return f"{rule[0]} to {rule[-1]}{steps}"


def unknown_name(name: str, names: list[str]) -> str:
    known = f"It has {', '.join(names)}." if names else "It has no cell tagged `parameters`."
    return f"the notebook has no parameter {name!r:.60}. {known}{suggestion(name, names)}"


def _injected(history: list[str]) -> list[str]:
    """The names that papermill set since the last call. It only warns of unknown ones."""
    global _cells_seen
    new_cells, _cells_seen = history[_cells_seen:-1], len(history)
    for source in reversed(new_cells):
        if source.startswith(INJECTED):  # a kernel is not told a cell's tags
            names = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
            return [node.id for node in names if isinstance(node.ctx, ast.Store)]
    return []


def check_value(name: str, value: Any, rule: Allowed) -> None:
    if isinstance(rule, type):
        if _is_a(value, rule):
            return
        wanted = f"of type {rule.__name__}."
    elif isinstance(rule, range):
        if _is_a(value, int) and value in rule:
            return
        wanted = f"a whole number from {describe_range(rule)}."
    else:
        if any(_is_a(value, type(choice)) and value == choice for choice in rule):
            return
        words = [choice for choice in rule if isinstance(choice, str)]
        wanted = f"one of {', '.join(map(repr, rule))}.{suggestion(str(value), words)}"
    raise ParameterError(f"{name} is {value!r:.60}, which is not {wanted}")


def _is_a(value: Any, kind: type) -> bool:
    if isinstance(value, bool):
        return kind in (bool, object)
    return isinstance(value, {float: (int, float), tuple: (list, tuple)}.get(kind, kind))


def suggestion(typed: str, words: list[str]) -> str:
    spelling = {word.casefold(): word for word in words}
    close = get_close_matches(typed[:100].casefold(), spelling, n=1)
    return f" Did you mean {spelling[close[0]]!r}?" if close else ""
