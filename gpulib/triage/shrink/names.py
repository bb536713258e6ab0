"""The names that a piece of Python binds and reads."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
IMPORTS = (ast.Import, ast.ImportFrom)

# Two scopes that span all files. No types are known, so `a.size` and `b.size` are one name.
ATTRIBUTE = "any attribute"
OF_SELF = "an attribute of self"

_STAPLES = ("cupy", "gpulib", "math", "numpy", "torch")


class Name(NamedTuple):
    scope: object  # a file's name, a function's node, ATTRIBUTE or OF_SELF
    text: str


class FunctionScope(NamedTuple):
    """A function, and its local variables."""

    function: ast.AST
    variables: frozenset[str]


def scope_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> FunctionScope:
    bound, outer = set(), set()
    for node in (node for root in (function.args, *function.body) for node in ast.walk(root)):
        if isinstance(node, ast.Global | ast.Nonlocal):
            outer.update(node.names)
        elif name := bound_by(node):
            bound.add(name)
    return FunctionScope(function, frozenset(bound - outer))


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


def is_staple(node: ast.AST) -> bool:
    """Whether it imports a library that a patch may well use, as in `np.float32(2)`."""
    return isinstance(node, ast.alias) and node.name in _STAPLES


def header(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the statements inside it."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from header(child)


def root_name(expression: ast.AST) -> str | None:
    """The variable that an expression starts from: `log` in `log.getChild("a").info(x)[0]`."""
    while isinstance(expression, ast.Attribute | ast.Subscript | ast.Call):
        expression = expression.func if isinstance(expression, ast.Call) else expression.value
    return expression.id if isinstance(expression, ast.Name) else None
