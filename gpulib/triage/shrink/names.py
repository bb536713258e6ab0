"""The variables that a piece of Python binds and mentions."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpulib.watch.program import syntax_problem

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Name(NamedTuple):
    """Globals go by their spelling alone, so that one is the same in each file that imports it."""

    text: str
    function: ast.AST | None = None  # whose local variable it is


Locals = dict[str, Name]  # of all the functions around a statement


def locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> Locals:
    nodes = [*ast.walk(function.args)]
    nodes += [node for statement in function.body for node in _in_scope(statement)]
    declarations = [node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)]
    outer = {text for node in declarations for text in node.names}
    # What a function imports is another file's global.
    bound = {bound_by(node) for node in nodes if not isinstance(node, ast.alias)}
    return {text: Name(text, function) for text in bound - outer if text}


def bound_by(node: ast.AST) -> str | None:
    """The variable that this one node binds, if any."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return node.name
    return None


def imported_by(node: ast.AST) -> list[str | None]:
    """The names that this one node binds to a module, or to what has that name in its own file."""
    if isinstance(node, ast.Import):
        return [bound_by(alias) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [alias.name for alias in node.names if not alias.asname]
    return []


def hinted_by(node: ast.AST) -> list[str]:
    """The globals that this one node may stand for, though it is no variable.

    `helpers.scale` and `from helpers import scale as s` may mean another file's `scale`. A string
    that is Python may be run, as by `exec` or `%%time`.
    """
    if isinstance(node, ast.Attribute):
        return [node.attr]
    if isinstance(node, ast.alias) and node.asname:
        return [node.name]
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [] if syntax_problem(node.value, "") else re.findall(r"\w+", node.value)
    return []


def header(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the statements inside it."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from header(child)


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without those that have variables of their own."""
    yield node
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _in_scope(child)
