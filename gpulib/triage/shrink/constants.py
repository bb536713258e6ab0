"""Constants in place of a program's data: noting each expression's last value, and writing it in.

That frees whatever computed the value, which in a training script is most of it.
"""

import ast
import builtins
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Place = tuple[str, int, int, int]  # a file, a line, and two columns
_LIBRARIES = ("cupy", "gpulib", "numpy", "torch")
_NOTED = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.BinOp, ast.IfExp, ast.Compare)
_LEFT_ALONE = ("annotation", "returns", "decorator_list", "pattern", "bases")


def instrumented(file: str, text: str) -> str:
    """`text`, line for line, reporting its values to `note_values`."""

    def wrap(place: Place, inner: Callable[[], ast.expr]) -> ast.expr:
        begin = ast.Call(ast.Name("__begin__"), [ast.parse(repr(place), mode="eval").body], [])
        return ast.Call(ast.Name("__note__"), [begin, inner()], [])

    return ast.unparse(_rewrite(file, ast.parse(text), wrap))


def note_values(values: dict[Place, str]) -> None:
    """Keep Python for the last value of each expression. One that is under way has none."""

    def begin(place: Place) -> Place:
        values.pop(place, None)
        return place

    def note(place: Place, value: Any) -> Any:
        if text := _python_for(value):
            values[place] = text
        return value

    vars(builtins).update(__begin__=begin, __note__=note)


def outermost(values: dict[Place, str]) -> list[Place]:
    """The places that lie within no other."""
    found: list[Place] = []
    for place in sorted(values, key=lambda place: (*place[:3], -place[3])):
        if not found or found[-1][:2] != place[:2] or found[-1][3] < place[3]:
            found.append(place)
    return found


def with_constants(file: str, text: str, values: dict[Place, str]) -> str:
    def fill(place: Place, inner: Callable[[], ast.expr]) -> ast.expr:
        return ast.parse(values[place], mode="eval").body if place in values else inner()

    tree = _rewrite(file, ast.parse(text), fill)
    written = " ".join(value for place, value in values.items() if place[0] == file)
    lines = text.split("\n")
    missing = [n for n in _LIBRARIES if f"{n}." in written and f"import {n}" not in lines]
    after = sum(line.startswith("from __future__") for line in lines)
    tree.body[after:after] = [ast.Import([ast.alias(name)]) for name in missing]
    return ast.unparse(tree)


def _rewrite(file: str, node: Any, change: Callable[..., ast.expr]) -> Any:
    """Call `change(place, a way to rewrite inside it)` for each expression whose value is used."""

    def visit(child: Any, field: str) -> Any:
        if not isinstance(child, ast.AST) or isinstance(child, ast.JoinedStr):
            return child
        used = field != "func" and not isinstance(node, ast.Expr)
        loaded = isinstance(getattr(child, "ctx", ast.Load()), ast.Load)
        if not (used and loaded and isinstance(child, _NOTED) and any(_names(child))):
            return _rewrite(file, child, change)
        place = file, child.lineno, child.col_offset, child.end_col_offset
        return change(place, lambda: _rewrite(file, child, change))

    compiled = any("jit" in ast.unparse(d) for d in getattr(node, "decorator_list", []))
    for field, value in ast.iter_fields(node):
        if not compiled and field not in _LEFT_ALONE:
            many = isinstance(value, list)
            setattr(node, field, [visit(v, field) for v in value] if many else visit(value, field))
    return node


def _names(node: ast.AST) -> Iterator[str]:
    """The variables that an expression reads. One that reads none is a constant already."""
    names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    return (name for name in names if name not in _LIBRARIES)


def _python_for(value: Any) -> str | None:
    kind = type(value)
    if kind in (bool, int, float):  # a larger number may be an address, of use to no other run
        return repr(value) if abs(value) < 2**32 else None
    if kind is str:  # such as "cuda" or "float32", but none of the user's secrets
        plain = value.isidentifier() and len(value) <= 8 and value not in os.environ.values()
        return repr(value) if plain else None
    if kind is tuple or kind.__name__ == "Size":
        items = [_python_for(item) for item in value] if 0 < len(value) <= 8 else [None]
        return f"({''.join(f'{item}, ' for item in items)})" if all(items) else None
    library = kind.__module__.partition(".")[0]
    if library in _LIBRARIES and kind.__name__ in ("ndarray", "Array", "Tensor"):
        try:
            return _python_for_array(library, value)
        except Exception:  # noting a value must not change what the program does
            return None
    return None


def _python_for_array(library: str, array: Any) -> str | None:
    """Zeros. Integers are often indices, so they get the value that reaches furthest."""
    dtype = str(array.dtype)
    if library == "torch":
        options = f"dtype={dtype}, device='{array.device.type}'"
        options += ", requires_grad=True" * array.requires_grad
        in_order, on_host = array.is_contiguous(), array.cpu
    elif library == "gpulib":
        options = f"dtype='{dtype}'"
        in_order, on_host = array.contiguous and array.memory == "device", array.get
    else:
        options = f"dtype='{dtype}'"
        in_order, on_host = array.flags.c_contiguous, getattr(array, "get", lambda: array)
    if not in_order or not any(word in dtype for word in ("int", "float", "bool")):
        return None
    furthest = 0
    if "int" in dtype and (values := np.asarray(on_host())).size:
        furthest = int(values.min() if values.min() < 0 else values.max())
    filled = f"full({tuple(array.shape)}, {furthest}" if furthest else f"zeros({tuple(array.shape)}"
    return f"{library}.{filled}, {options})" if abs(furthest) < 2**32 else None
